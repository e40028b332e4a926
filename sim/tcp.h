/*
 * One TCP connection over one bottleneck, packet by packet: slow start, also after a pause, CUBIC (RFC 9438), and
 * selective resending. The link has a rate, a delay, a drop-tail buffer and chance loss, and dips as the setting says.
 * Acks are never lost or queued.
 */
#ifndef LANES_SIM_TCP_H
#define LANES_SIM_TCP_H

#include "link/meter.h"
#include "sim/setting.h"

/* The receive window in segments: about Linux's limit of 6 MB. */
#define TCP_WINDOW 4096

struct segment {
    uint32_t bytes;
    bool delivered;
};

/* One packet on its way, and when the sender will learn what became of it. */
struct flight {
    uint64_t segment;
    instant_t sent_at;
    instant_t known_at;
    bool lost;
};

struct tcp {
    const struct setting *setting;
    uint64_t random;
    struct tcp_reading reading;
    uint64_t unsent_bytes;
    instant_t now, last_sent_at;
    double link_free_at_s;

    /* Three rings, each indexed by a count modulo TCP_WINDOW. */
    struct segment segments[TCP_WINDOW];
    uint64_t first_segment, next_segment;
    struct flight flights[TCP_WINDOW];
    uint64_t first_flight, next_flight;
    uint64_t resends[TCP_WINDOW];
    uint64_t first_resend, next_resend;

    double window, slow_start_limit, window_at_loss; /* in segments */
    instant_t reduced_at;
};

void tcp_init(struct tcp *tcp, const struct setting *setting, uint64_t seed, instant_t now);

/* Writes to the socket, at the time of the last tcp_advance(). */
void tcp_write(struct tcp *tcp, uint64_t bytes);

/* When the next ack or loss becomes known, or NEVER. */
instant_t tcp_next_event(const struct tcp *tcp);

/* Moves on to `now`, which is not after the next event. */
void tcp_advance(struct tcp *tcp, instant_t now);

#endif
