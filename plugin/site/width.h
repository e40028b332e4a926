/*
 * How many large transfers a site runs at once: the fewest that keep its link full.
 *
 * While subscribers wait, the site's rate and queueing delay are measured over spans of a few round trips.
 *
 *   no queue                  the link has room: widen
 *   a queue                   one shared link is full, or each subscriber's own is. Widen on trial:
 *     the rate rose with it     they are separate links: keep it, and try more
 *     the rate stayed           that rate is the capacity: go back, and narrow for as long as it holds
 *
 * A waiting subscriber's own round trip tells the same as a trial, sooner and at no cost: it shows the queue only
 * if it shares the link.
 */
#pragma once

#include <stdbool.h>

#include "base/rate.h"

/* One look at all of a site's transfers. */
struct site_sample {
    uint64_t delivered_bytes; /* since the last look */
    uint64_t window_bytes;
    uint32_t transfers; /* those that the two sums are over */
    duration_t round_trips;
    duration_t least_round_trips;
    double load;
    bool waiting;
};

struct site_span {
    struct rate_mark began; /* at 0 until the next look */
    duration_t queue_sum;
    double load_sum;
    uint32_t looks;
    bool had_spare_turns;
};

/* Thirty packets. */
#define SITE_MEASURABLE_BYTES 43800

/* Rates are in bytes per second. */
struct site_width {
    double transfers;
    uint64_t delivered_bytes;
    struct rate rate;     /* a span is a period */
    double transfer_rate; /* the best that one transfer is known to reach */
    bool shared;          /* more transfers were seen to add nothing to the top rate */
    instant_t shared_at;
    instant_t fast_at; /* when it last came near the top rate, or woke */
    instant_t cut_at;  /* when it was last narrowed with nobody waiting */

    double trial_from; /* the width to go back to; 0 outside a trial */
    double trial_rate; /* the rate at that width */
    uint8_t spans;     /* since the width last jumped, or the site woke */

    duration_t round_trip, least_round_trip;
    instant_t queued_since; /* 0 unless the transfers have seen a clear queue at every look since */
    duration_t queue;       /* at the latest look */
    uint32_t neighbours_delayed, neighbours_clear;
    bool neighbours_heard; /* since the site woke */

    struct site_span span;
};

void site_width_init(struct site_width *width);

/* How much of one transfer's place so many bytes take: less than all of it when they are soon delivered. */
double site_width_load(const struct site_width *width, uint64_t bytes);

/* Below this, a delay may be jitter or the bursts of a transfer that is still speeding up. */
duration_t site_width_clear_queue(const struct site_width *width);

void site_width_sample(struct site_width *width, const struct site_sample *sample, instant_t now);

/* A waiting subscriber's small message, sent at `sent_at`, took `delay` longer than its path's least round trip. */
void site_width_neighbour(struct site_width *width, instant_t sent_at, duration_t delay);
