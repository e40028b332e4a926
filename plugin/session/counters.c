#include "session/counters.h"

static const struct {
    const char *name;
    const char *text;
} reasons[DISCARD_REASON_COUNT] = {
    [DISCARD_QUEUE_FULL] = {"queue_full", "queue full (max_queued_messages or max_queued_bytes)"},
    [DISCARD_SUPERSEDED] = {"superseded", "superseded by a newer one (latest_only)"},
    [DISCARD_EXPIRED] = {"expired", "expired"},
    [DISCARD_DENIED] = {"denied", "denied by an ACL or another plugin"},
    [DISCARD_OVERSIZE] = {"oversize", "oversize for the client's Maximum Packet Size"},
    [DISCARD_SESSION_ENDED] = {"session_ended", "session ended"},
    [DISCARD_NO_MEMORY] = {"no_memory", "out of memory"},
    [DISCARD_OVERFLOW] = {"overflow", "overflow of memory_budget and spool_limit"},
    [DISCARD_DAMAGED] = {"damaged", "damaged in the spool"},
    [DISCARD_REFUSED] = {"refused", "refused by the far end of a bridge"},
    [DISCARD_PURGED] = {"purged", "purged from a bridge's backlog by the operator"},
};

const duration_t wait_bucket_bounds[WAIT_BUCKET_COUNT] = {
    MILLISECOND, 10 * MILLISECOND, 50 * MILLISECOND, 100 * MILLISECOND, 250 * MILLISECOND, 500 * MILLISECOND,
    SECOND,      5 * SECOND,       10 * SECOND,      30 * SECOND,       300 * SECOND,      NEVER,
};

const char *discard_reason_name(enum discard_reason reason)
{
    return reasons[reason].name;
}

const char *discard_reason_text(enum discard_reason reason)
{
    return reasons[reason].text;
}

void wait_histogram_add(struct wait_histogram *histogram, duration_t wait)
{
    int bucket = 0;
    while (wait > wait_bucket_bounds[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->total += wait;
}
