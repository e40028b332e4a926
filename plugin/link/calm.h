/* What one measured quantity looks like on a calm link: its smoothed mean and mean deviation, as in RFC 6298. */
#pragma once

#include <math.h>
#include <stdbool.h>

/* RFC 6298's gain for the mean. Its quarter for the deviation would forget a lossy link's spread between two losses. */
#define CALM_GAIN (1.0 / 8)

/* All zero means that nothing is known. Samples are above zero. */
struct calm {
    float mean;
    float deviation;
};

static inline bool calm_known(const struct calm *calm)
{
    return calm->mean > 0;
}

/* Forgets the past: this is the new normal. */
static inline void calm_restart(struct calm *calm, double sample)
{
    *calm = (struct calm){.mean = (float)sample, .deviation = (float)(sample / 4)};
}

static inline void calm_add(struct calm *calm, double sample)
{
    if (!calm_known(calm)) {
        calm_restart(calm, sample);
        return;
    }
    calm->deviation += (float)(CALM_GAIN * (fabs(sample - calm->mean) - calm->deviation));
    calm->mean += (float)(CALM_GAIN * (sample - calm->mean));
}

static inline double calm_limit(const struct calm *calm)
{
    return calm->mean + 4.0 * calm->deviation;
}
