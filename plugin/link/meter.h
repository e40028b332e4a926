/*
 * Turns TCP's counters into samples of the rate, while a large message is crossing the link.
 *
 * Time is the kernel's own count of how long it had data out and a window to send it in. So an idle sender, a stall
 * in the broker and a subscriber that has stopped reading all leave the estimate alone.
 */
#pragma once

#include "link/estimate.h"

/* One reading of a connection. The counts are since it began. */
struct tcp_reading {
    uint64_t written_bytes;
    uint64_t acked_bytes;
    uint64_t delivered_bytes; /* acknowledged, or received beyond a gap */
    uint64_t window_bytes;    /* the congestion window */
    uint64_t bytes_per_s;     /* TCP's latest sample of its delivery rate */
    duration_t busy;
    duration_t rtt;
    duration_t min_rtt;
    uint32_t segments; /* sent, the resent ones included */
    uint32_t resent;
};

struct meter_mark {
    struct rate_mark delivered;
    duration_t busy;
    uint32_t resent;
};

/* All zero is a meter with nothing to measure. */
struct meter {
    uint64_t large_ends_at_byte; /* 0 when every large message has been acknowledged */
    struct meter_mark sampled;   /* where the last sample ended */
    struct rate_mark progressed; /* the latest reading that showed more delivered */
    instant_t read_at;
    struct rate rate;
    uint32_t resent_before_probe;
    uint32_t segments_before_spell;
    uint32_t resent_before_spell;
    bool probe_cramped; /* earlier losses had left TCP's window too small for it */
    bool queue_seen;    /* since the last sample */
};

/* Whether a large message is still on its way, so that whatever is sent now waits behind it. */
static inline bool meter_running(const struct meter *meter)
{
    return meter->large_ends_at_byte != 0;
}

/* A large message is about to be written. Returns when to call meter_read(). */
instant_t meter_start(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, uint32_t bytes,
                      instant_t now);

/* Another large message follows the one on its way, too soon for a new reading to be worth its cost. */
static inline void meter_extend(struct meter *meter, uint32_t bytes)
{
    meter->large_ends_at_byte += bytes;
}

/* Whether TCP would send so many more bytes at once. */
bool meter_has_room(const struct tcp_reading *tcp, uint32_t bytes);

/* A probe is about to be written. */
void meter_probe_sent(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, uint32_t bytes,
                      instant_t now);

/* May be called at any time, and should be before a probe's ack is reported. Returns when to call it again, or NEVER.
 */
instant_t meter_read(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, instant_t now);

/*
 * How long our own data keeps the link busy, if nothing is added. TCP fills a bottleneck's buffer, and nothing can
 * overtake there. Starting the next large message only when that queue is nearly gone costs no rate, and spares small
 * messages its length: their mean in `burst` is 0.14 s, and 0.20 s without.
 */
duration_t meter_own_queue(struct meter *meter, const struct tcp_reading *tcp);
