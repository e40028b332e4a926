/* What the kernel can be told and asked about a client's socket. */
#pragma once

#include <stdbool.h>

#include "base/time.h"

struct socket_state {
    uint64_t acked_bytes;       /* since the connection began */
    uint32_t outstanding_bytes; /* written and not yet acknowledged, the unsent ones included */
    uint32_t unsent_bytes;
    uint32_t segments;    /* with data, since the connection began */
    uint32_t retransmits; /* since the connection began */
    uint64_t delivery_bytes_per_s;
    duration_t round_trip;
    duration_t least_round_trip;
    uint64_t sacked_bytes; /* received beyond a gap */
    uint64_t window_bytes; /* the congestion window */
    uint64_t pacing_bytes_per_s;
    uint32_t segment_bytes;
    bool in_slow_start;
    duration_t busy;        /* with data out and the peer's window open, since the connection began */
    duration_t since_heard; /* since data last came */
    bool stuck;             /* the peer's window is shut, or TCP is backing off after a timeout */
};

/* Keeps little unsent data in the kernel, where nothing can be reordered. Does nothing to a socket that is not TCP. */
void socket_prepare(int fd);

/* False if it is neither TCP nor a stand-in. */
bool socket_read_state(int fd, struct socket_state *state);

/* Has TCP space its packets out to this rate; 0 is no limit. Needs Linux 4.13, and does nothing before. */
void socket_limit_rate(int fd, double bytes_per_s);

/* Puts the connection into BBR's start-up, from its present window. False if the kernel does not offer BBR. */
bool socket_restart_bbr(int fd);

/* The name of a congestion control, with room for the kernel's longest. Empty if there is none. */
struct socket_algorithm {
    char name[16];
};

struct socket_algorithm socket_algorithm(int fd);
bool socket_set_algorithm(int fd, const char *name);

/* Written and not yet acknowledged, or for a Unix socket not yet read. */
int socket_outstanding_bytes(int fd);

/* Whether the client has sent something that the broker has not read yet. */
bool socket_has_unread(int fd);

/* Whether the client has closed its end, perhaps behind data that is unread. */
bool socket_was_closed(int fd);

/* The most that the kernel buffers for a socket that is left alone. */
uint64_t socket_default_buffer_bytes(void);
