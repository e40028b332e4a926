#include "tariff/quota.h"

#include <time.h>

#define BULK_SHARE 0.8
/* With a right calendar, this rule never comes first. */
#define RUN_SLACK (3600 * SECOND)
/* A longer step is a clock being set, not time passing. */
#define MOST_STEP_DAYS 62
#define MOST_STEP_MONTHS 2

const char *quota_span_name(enum quota_span span)
{
    return span == QUOTA_DAY ? "day" : "month";
}

static int64_t period_of(enum quota_span span, int64_t calendar_s)
{
    struct tm date = {0};
    if (span == QUOTA_DAY)
        return calendar_s / (DAY / SECOND);
    gmtime_r(&(time_t){(time_t)calendar_s}, &date);
    return (int64_t)(date.tm_year - 70) * 12 + date.tm_mon;
}

static void begin_period(struct quota *quota, int64_t period)
{
    *quota = (struct quota){quota->limit, .period = period, .seen_period = period};
}

void quota_set_limit(struct quota *quota, struct quota_limit limit, int64_t calendar_s)
{
    struct quota before = *quota;
    quota->limit = limit;
    if (before.limit.bytes && before.limit.span == limit.span)
        return;
    begin_period(quota, period_of(limit.span, calendar_s));
    if (before.limit.bytes && limit.span == QUOTA_MONTH)
        quota->used_bytes = before.used_bytes;
}

bool quota_advance(struct quota *quota, duration_t elapsed, int64_t calendar_s)
{
    bool daily = quota->limit.span == QUOTA_DAY;
    int64_t period = period_of(quota->limit.span, calendar_s), step = period - quota->seen_period;
    bool passed_behind = period < quota->period && step > 0 && step <= (daily ? MOST_STEP_DAYS : MOST_STEP_MONTHS);
    quota->seen_period = period;
    quota->ran += elapsed;
    if (period <= quota->period && !passed_behind && quota->ran < (daily ? 1 : 31) * DAY + RUN_SLACK)
        return false;
    begin_period(quota, period);
    return true;
}

enum clearance quota_clearance(const struct quota *quota, uint64_t coming_bytes)
{
    uint64_t bytes = quota->used_bytes + coming_bytes;
    if (quota->limit.bytes == 0 || (double)bytes < BULK_SHARE * (double)quota->limit.bytes)
        return CLEAR_ALL;
    return bytes < quota->limit.bytes ? CLEAR_LIVE : CLEAR_URGENT;
}
