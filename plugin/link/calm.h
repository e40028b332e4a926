/* What one measured quantity looks like on a calm link: its smoothed mean and mean deviation, as in RFC 6298. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zero means that nothing is known. */
struct calm {
    float mean;
    float deviation;
    uint8_t samples;   /* stops counting at UINT8_MAX */
    uint8_t far_below; /* consecutive samples under half of the mean */
};

/* Forgets the past: this is the new normal. */
void calm_restart(struct calm *calm, double sample);

/* A weight of 1 is an ordinary sample; a less telling one has less. */
void calm_add(struct calm *calm, double sample, double weight);

static inline bool calm_known(const struct calm *calm)
{
    return calm->samples > 0;
}

/* The mean plus four deviations. */
static inline double calm_limit(const struct calm *calm)
{
    return calm->mean + 4.0 * calm->deviation;
}
