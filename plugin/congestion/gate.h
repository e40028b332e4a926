/* For a TCP connection: says when its losses look like chance, so that BBR would do better, and then how much it may
 * have in flight. Left alone, BBR keeps up to a round trip of data in the link's queue. */
#pragma once

#include <stdbool.h>

#include "base/rate.h"

/* What the kernel says. */
struct gate_reading {
    uint32_t segments, retransmits; /* Since the connection began */
    uint64_t flight_bytes;          /* Written, and not known to have arrived */
    uint64_t delivery_bytes_per_s;
    duration_t round_trip, least_round_trip;
};

/* All zero is a new connection. */
struct gate {
    uint32_t seen_segments, seen_retransmits;
    double segments, unqueued_losses; /* Of late */
    struct rate rate;
    duration_t shortest[2]; /* In this period and the one before */
    instant_t rate_began, shortest_began, judged_at;
    double chance;  /* About the least share of segments that it has had to send again */
    double caution; /* From 0 to 1: how much of the allowed queue the buffer has no room for */
};

bool gate_sees_chance_loss(struct gate *gate, const struct gate_reading *reading);
/* Returns 0 if more may be written, and otherwise how long to wait. */
duration_t gate_wait(struct gate *gate, const struct gate_reading *reading, instant_t now);
/* How fast the socket may send, or 0 for as fast as BBR likes. */
double gate_pace_bytes_per_s(const struct gate *gate);
