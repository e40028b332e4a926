#include "link/calm.h"

#include <math.h>

/* RFC 6298 smooths the deviation by a quarter. That forgets a lossy link's spread between two losses. */
#define GAIN (1.0 / 8)
/* One fast sample may be luck. This many show that the mean was learned during congestion. */
#define FAR_BELOW_TO_RESTART 3

void calm_restart(struct calm *calm, double sample)
{
    *calm = (struct calm){.mean = (float)sample, .deviation = (float)(sample / 4), .samples = 1};
}

void calm_add(struct calm *calm, double sample, double weight)
{
    calm->far_below = sample < calm->mean / 2 ? calm->far_below + 1 : 0;
    if (!calm_known(calm) || calm->far_below >= FAR_BELOW_TO_RESTART) {
        calm_restart(calm, sample);
        return;
    }
    if (calm->samples < UINT8_MAX)
        calm->samples++;
    /* Early samples count for more, so that the first one's guessed deviation fades quickly. */
    double error = sample - calm->mean;
    calm->deviation += (float)(weight * fmax(GAIN, 2.0 / (calm->samples + 1)) * (fabs(error) - calm->deviation));
    calm->mean += (float)(weight * fmax(GAIN, 1.0 / calm->samples) * error);
}
