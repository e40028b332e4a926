#include "site/rate.h"

#include <math.h>

/* Half a round trip keeps the link full between turns. Buffers are seldom so small as to drop at this much. */
#define LONGEST_QUEUE (30 * MILLISECOND)
/* A queue shows a round trip late, so the limit stays near the known rate, as in BBR's cycle of 1.25 and 0.75. */
#define MOST_GAIN 1.25
#define LEAST_GAIN 0.8

static void time_burst(struct site_rate *rate, struct rate_mark now, bool paused)
{
    struct rate_sample burst = rate_between(rate->burst_began, now);
    if (!paused && burst.bytes < SITE_MEASURABLE_BYTES)
        return;
    if (rate->is_awake && !paused)
        rate_add(&rate->bursts, burst);
    rate->burst_began = now;
}

void site_rate_sample(struct site_rate *rate, const struct site_width *width, const struct site_sample *sample,
                      instant_t now)
{
    /* Acks that bunch up make a burst look faster, so the spans take over once they have found the link. */
    if (!width->shared)
        time_burst(rate, (struct rate_mark){now, width->delivered_bytes}, sample->delivered_bytes == 0);
    if (!rate->is_awake)
        rate->ambient_queue = NEVER;
    rate->is_awake = sample->load > 0 || sample->waiting;
    if (sample->transfers > 0) {
        rate->ambient_queue = earlier(rate->ambient_queue, width->queue);
        rate->met_queue |= rate->bursts.top > 0 && width->queue > site_width_clear_queue(width) / 4;
    }
    /* A site that lets everyone send may be many links. */
    rate->met_queue &= sample->waiting && !width->trial_from;
}

double site_rate_limit(const struct site_rate *rate, const struct site_width *width)
{
    if (width->trial_from || !(width->shared || rate->met_queue))
        return 0;
    /* A clear queue is what shows the width that the link is full. */
    duration_t wanted_queue =
        later(site_width_clear_queue(width) * 5 / 4, earlier(width->least_round_trip / 2, LONGEST_QUEUE));
    duration_t own_queue = rate->is_awake ? later(width->queue - rate->ambient_queue, 0) : 0;
    /* This is a window of the link's rate times a round trip and the wanted queue, so it needs no exact rate. */
    double gain = (double)(width->least_round_trip + wanted_queue) / (double)(width->least_round_trip + own_queue + 1);
    return fmax(width->rate.top, rate->bursts.top) * fmax(LEAST_GAIN, width->shared ? fmin(gain, MOST_GAIN) : gain);
}
