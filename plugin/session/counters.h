/* What became of messages. For any subscriber, and in all: offered == delivered + discarded + still in the session. */
#pragma once

#include "base/tally.h"
#include "base/time.h"

enum lane {
    LANE_SMALL,
    LANE_LARGE,
    LANE_COUNT,
};

enum discard_reason {
    DISCARD_QUEUE_FULL,
    DISCARD_SUPERSEDED,
    DISCARD_EXPIRED,
    DISCARD_DENIED,
    DISCARD_OVERSIZE,
    DISCARD_SESSION_ENDED,
    DISCARD_NO_MEMORY,
    DISCARD_OVERFLOW,
    DISCARD_DAMAGED,
    DISCARD_REFUSED,
    DISCARD_PURGED,
    DISCARD_REASON_COUNT,
};

/* For topics and metric labels, such as "queue_full". */
const char *discard_reason_name(enum discard_reason reason);
/* For the log. */
const char *discard_reason_text(enum discard_reason reason);

struct counters {
    uint64_t offered;
    uint64_t delivered;
    uint64_t discarded[DISCARD_REASON_COUNT];
    struct tally sent[LANE_COUNT]; /* first transmissions */
    uint64_t probes;
};

#define WAIT_BUCKET_COUNT 12

/* Upper bounds; the last is NEVER. */
extern const duration_t wait_bucket_bounds[WAIT_BUCKET_COUNT];

/* From queueing to the start of sending. Buckets are not cumulative. */
struct wait_histogram {
    uint64_t buckets[WAIT_BUCKET_COUNT];
    duration_t total;
};

void wait_histogram_add(struct wait_histogram *histogram, duration_t wait);
