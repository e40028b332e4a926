/*
 * The queue that our own data keeps in the network. TCP fills a bottleneck's buffer, and nothing can overtake there.
 * Starting the next large message only when that queue is nearly gone costs no rate, and spares small messages its
 * length.
 */
#pragma once

#include "base/time.h"

/* All zero on a new connection. */
struct own_queue {
    double top_bytes_per_s;
};

struct own_queue_reading {
    uint64_t bytes_on_their_way;
    double bytes_per_s; /* TCP's latest delivery rate */
    duration_t round_trip;
    duration_t least_round_trip;
};

/* How long the link stays busy with what it has, if nothing is added. */
duration_t own_queue_length(struct own_queue *queue, const struct own_queue_reading *reading);
