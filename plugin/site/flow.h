/*
 * A site's transfers as one flow: one estimate of rate and round trip, which outlives them, and one limit on the rate
 * at which they send together.
 *
 *     limit = rate * (round trip + wanted queue) / (round trip + queue)
 *
 * The queue is the least that any transfer meets. On a shared link all meet the same. On separate links the youngest,
 * which gets the smallest share, meets none, so the limit rises until every link is full.
 */
#pragma once

#include <stdbool.h>

#include "base/rate.h"

/* Ethernet's, with timestamps. Linux's first window is ten of them (RFC 6928). */
#define SEGMENT_BYTES 1448

/* One look at all of a site's transfers. */
struct flow_look {
    uint64_t delivered_bytes, resent_bytes; /* since the last look */
    duration_t least_round_trip;            /* 0 if no transfer has had an ack, and then there is no `queue` either */
    duration_t queue;
    bool waiting;  /* someone is, for a turn */
    bool separate; /* members are known to have links of their own */
};

/* About one round trip. */
struct flow_round {
    struct rate_mark began; /* at 0 until the first ack */
    uint64_t resent_bytes;
    duration_t least_queue, queue_sum;
    uint32_t looks;
};

struct site_flow {
    struct rate rate;       /* a round is a period */
    double earlier_tops[2]; /* one and two rounds ago */
    double headroom;        /* how far above the rate it looks for more, as a share of the rate */
    uint64_t delivered_bytes;
    duration_t least_round_trip;
    duration_t queue;         /* at the latest look */
    duration_t ambient;       /* the part of that which is jitter, or other people's traffic */
    duration_t earlier_queue; /* the last round's mean */
    uint8_t stubborn_rounds;  /* in which a full link's queue has not fallen */
    bool was_full;            /* ever */
    bool queue_stood;         /* before every transfer, throughout the last round */
    struct flow_round round;
    struct rate_mark burst_began;
    instant_t heard_at;
};

void flow_init(struct site_flow *flow);

/* Returns the length of the round that has just ended, or else 0. */
duration_t flow_look(struct site_flow *flow, const struct flow_look *look, instant_t now);

/* A member met this queue before its transfer. It counts only while the site wakes. */
void flow_queue_before(struct site_flow *flow, duration_t queue);

/* The site has nothing to send. */
void flow_rest(struct site_flow *flow);

/* In bytes per second; 0 until a rate is known. */
double flow_limit(const struct site_flow *flow);

/* False while the rate may double, which is all that TCP does by itself. */
bool flow_is_paced(const struct site_flow *flow);

/* The part of a transfer's queue that the site has caused. */
duration_t flow_own_queue(const struct site_flow *flow, duration_t queue);
/* Whether that much shows a full link. */
bool flow_is_full(const struct site_flow *flow, duration_t own_queue);

/* How much longer a transfer that started `age` ago needs to reach the site's rate. */
duration_t flow_horizon(const struct site_flow *flow, duration_t age);

/* What crosses in a round trip; 0 until a rate is known. A customary buffer holds that much, and a turn or a limit
 * would only delay it. */
double flow_brief_bytes(const struct site_flow *flow);
