/* The strands of one bridge's QUIC connection, in both directions. HELLO and ACK stay on MQTT's own stream. */
#pragma once

#include "carriage/feed.h"
#include "carriage/strand.h"
#include "transport/host/transport.h"
#include "wire/wire.h"

struct braid {
    struct session *session;
    struct quic_client *client;             /* NULL once the connection has closed */
    const struct quic_events *outer_events; /* Of whoever was the client's guest before */
    struct timer *review;                   /* The bridge's: is set when something has come */
    struct quic_account account;
    const char *error;

    struct quic_stream *out[FLOW_CLASSES];
    struct feed feed;
    size_t batch_bytes;
    unsigned refused; /* A bit for each class that has found no room */
    uint64_t urgent_count;
    struct copy *copies;
    size_t copy_count;
    struct timer copy_timer;

    struct quic_stream *in[FLOW_CLASSES];
    struct strands strands;
    uint8_t ahead[WIRE_AHEAD_MAX_FRAMES / 8]; /* For the receiver */
};

/* Returns NULL if the session is not on QUIC, or memory is out. */
struct braid *braid_new(struct session *session, struct timer *review);
void braid_free(struct braid *braid);

/* If not, the session is woken when it has. */
bool braid_has_room(struct braid *braid, enum flow_lane lane, size_t batch_bytes);
/* A failure ends the connection. */
void braid_send(struct braid *braid, enum flow_lane lane, uint64_t after, struct span frame);

/* As strands_next(), with `error` in the braid. */
size_t braid_next(struct braid *braid, uint64_t received, uint8_t *buffer);
bool braid_has_waiting(const struct braid *braid);
