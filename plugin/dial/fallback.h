/* Chooses between QUIC and TCP for one address of a bridge.
 *
 * QUIC is tried first. When it fails the next attempt is TCP, and for as long as TCP works QUIC is tried beside it,
 * ever more seldom. When TCP fails too it is the link that is down, so the two take turns. */
#pragma once

#include <stdbool.h>

#include "base/time.h"

enum fallback_state {
    FALLBACK_QUIC,
    FALLBACK_TCP_NEXT,
    FALLBACK_TCP_TRIED,
    FALLBACK_TCP_WORKS,
};

/* All zero is a fresh start. */
struct fallback {
    enum fallback_state state;
    duration_t pause; /* Before the next probe */
};

/* An attempt begins. Returns whether it is to use TCP. */
bool fallback_dial(struct fallback *fallback);
void fallback_tcp_connected(struct fallback *fallback);
/* A handshake has failed, or a connection that worked for so long has gone silent. */
void fallback_quic_failed(struct fallback *fallback, duration_t worked);
void fallback_probe_failed(struct fallback *fallback);
void fallback_quic_works(struct fallback *fallback);
