#include "carriage/feed.h"

#include "base/numbers.h"

#define BYTES_PER_BYTE_BELOW 3
/* A burst of this size, and of three batches more, passes at once. */
#define PASSING_BYTES (16 << 10)
#define UNSENT_MIN_BYTES 3000 /* Two packets */

static size_t unsent_below(const struct feed *feed, enum flow_lane lane)
{
    return (lane == FLOW_URGENT ? feed->unsent_bytes[FLOW_LIVE] : 0) +
           (lane == FLOW_BULK ? 0 : feed->unsent_bytes[FLOW_BULK]);
}

void feed_written(struct feed *feed, enum flow_lane lane, size_t bytes)
{
    feed->unsent_bytes[lane] += bytes;
    feed->passed_bytes[lane] = unsent_below(feed, lane) ? feed->passed_bytes[lane] + bytes : 0;
}

static void forgive(struct feed *feed, enum flow_lane lane, size_t sent_below_bytes)
{
    feed->passed_bytes[lane] -= least(feed->passed_bytes[lane], (uint64_t)BYTES_PER_BYTE_BELOW * sent_below_bytes);
}

void feed_drained(struct feed *feed, enum flow_lane lane, size_t unsent_bytes)
{
    size_t sent_bytes = feed->unsent_bytes[lane] - least(unsent_bytes, feed->unsent_bytes[lane]);
    feed->unsent_bytes[lane] = unsent_bytes;
    if (lane != FLOW_URGENT)
        forgive(feed, FLOW_URGENT, sent_bytes);
    if (lane == FLOW_BULK)
        forgive(feed, FLOW_LIVE, sent_bytes);
}

bool feed_has_room(const struct feed *feed, enum flow_lane lane, size_t batch_bytes)
{
    return feed->unsent_bytes[lane] < most(batch_bytes, UNSENT_MIN_BYTES) &&
           (!unsent_below(feed, lane) || feed->passed_bytes[lane] < PASSING_BYTES + BYTES_PER_BYTE_BELOW * batch_bytes);
}
