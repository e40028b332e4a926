/* bridge_quota: what a bridge has used in this day or month, by a calendar that may be wrong.
 *
 * A new period begins when the calendar enters a later one. A calendar that is set back begins none, for a machine with
 * no clock of its own is in 1970 at every boot. So that neither that nor a date far ahead can hold a site for good, a
 * period also ends when a calendar that is behind passes into its own next one, and when the broker has run for longer
 * than the period lasts. */
#pragma once

#include <stdbool.h>

#include "base/time.h"
#include "session/clearance.h"

enum quota_span {
    QUOTA_DAY,
    QUOTA_MONTH,
};

struct quota_limit {
    uint64_t bytes; /* 0 for none */
    enum quota_span span;
};

struct quota {
    struct quota_limit limit;
    uint64_t used_bytes;
    int64_t period, seen_period; /* Days or months since 1970: the one that is counted, and the calendar's latest */
    duration_t ran;              /* In this period */
};

const char *quota_span_name(enum quota_span span);

/* What has been used stays, unless it was counted over a longer span. */
void quota_set_limit(struct quota *quota, struct quota_limit limit, int64_t calendar_s);
/* The broker has run for `elapsed` more. Returns true if a new period has begun. */
bool quota_advance(struct quota *quota, duration_t elapsed, int64_t calendar_s);
/* With `coming_bytes` that are about to be used. */
enum clearance quota_clearance(const struct quota *quota, uint64_t coming_bytes);
