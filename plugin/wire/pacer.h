/* Decides how much a bridge keeps in flight, and how big its slices and batches are.
 *
 * It measures the best recent delivery rate and the shortest round trip from the bridge's own acks, as BBR does
 * (Cardwell et al., 2016). The window is their product and half as much again: enough to fill the link, and so
 * little more that a live message finds only a short queue. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/rate.h"

#define PACER_WINDOW_MAX_BYTES (8 << 20)

/* What was known when a frame left. */
struct pacer_stamp {
    instant_t sent_at;
    struct rate_mark delivered;
    instant_t delivered_sent_at;
    uint32_t bytes;
    bool window_limited;
    bool busy;     /* There was more to send for a whole round trip, be it the window or the socket that held it back */
    bool unqueued; /* So little was ahead of it that it measures the bare round trip */
};

struct pacer {
    uint64_t window_bytes;
    uint64_t in_flight_bytes;
    struct rate_mark delivered; /* With the last frame acknowledged */
    instant_t delivered_sent_at;
    uint64_t limited_until_bytes; /* The window counts as full until so much is delivered */
    struct rate rate;
    instant_t period_began;
    instant_t idle_at;   /* When a frame last left with nothing waiting behind it */
    duration_t shortest; /* 0 until measured */
    duration_t latest;
    instant_t shortest_at;
    bool draining; /* To measure `shortest` again */
};

/* A new connection starts slowly, as its TCP does, but remembers the link. */
void pacer_connect(struct pacer *pacer);
bool pacer_has_room(const struct pacer *pacer, bool live);
/* There was more to send than the window let through. */
void pacer_blocked(struct pacer *pacer);
struct pacer_stamp pacer_sent(struct pacer *pacer, size_t bytes, bool busy, instant_t now);
void pacer_acked(struct pacer *pacer, const struct pacer_stamp *stamp, instant_t now);

double pacer_rate_bytes_per_s(const struct pacer *pacer);
size_t pacer_batch_bytes(const struct pacer *pacer);
/* How long silence may last, with this much in flight, before the far end counts as hung. */
duration_t pacer_timeout(const struct pacer *pacer);
