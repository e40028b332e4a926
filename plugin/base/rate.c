#include "base/rate.h"

#include <math.h>

struct rate_sample rate_between(struct rate_mark from, struct rate_mark to)
{
    return (struct rate_sample){to.bytes > from.bytes ? to.bytes - from.bytes : 0, to.at - from.at};
}

void rate_add(struct rate *rate, struct rate_sample sample)
{
    if (sample.elapsed <= 0)
        return;
    rate->current = fmax(rate->current, (double)sample.bytes / to_seconds(sample.elapsed));
    rate->top = fmax(rate->top, rate->current);
}

void rate_begin_period(struct rate *rate)
{
    rate->previous = rate->current;
    rate->current = 0;
}

double rate_recent(const struct rate *rate)
{
    return fmax(rate->current, rate->previous);
}

void rate_forget(struct rate *rate)
{
    rate->top = rate_recent(rate);
}
