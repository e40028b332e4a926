#include "link/own_queue.h"

#include <math.h>

/* Leaves room for a rate that has risen to show itself; BBR probes with the same gain. */
#define PATH_GAIN 1.25

/* By the best rate seen, so that a queue of other people's traffic, which lowers our rate, is not waited for. */
duration_t own_queue_length(struct own_queue *queue, const struct own_queue_reading *reading)
{
    queue->top_bytes_per_s = fmax(queue->top_bytes_per_s, reading->bytes_per_s);
    if (queue->top_bytes_per_s <= 0)
        return 0;
    double beyond_path_s = (double)reading->bytes_on_their_way / queue->top_bytes_per_s -
                           PATH_GAIN * to_seconds(reading->least_round_trip);
    return later(0, earlier(from_seconds(beyond_path_s), reading->round_trip - reading->least_round_trip));
}
