/* Time as the clock-free code sees it: the caller supplies it. */
#pragma once

#include <stdint.h>

/* Microseconds on a monotonic clock, and a span of them. */
typedef int64_t instant_t;
typedef int64_t duration_t;

#define MILLISECOND ((duration_t)1000)
#define SECOND ((duration_t)1000000)
#define DAY (86400 * SECOND)
#define NEVER INT64_MAX

static inline double to_seconds(duration_t duration)
{
    return (double)duration / (double)SECOND;
}

static inline duration_t from_seconds(double seconds)
{
    return (duration_t)(seconds * (double)SECOND);
}

static inline instant_t earlier(instant_t a, instant_t b)
{
    return a < b ? a : b;
}

static inline instant_t later(instant_t a, instant_t b)
{
    return a > b ? a : b;
}
