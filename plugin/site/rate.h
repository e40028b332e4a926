/*
 * How fast a site's transfers may send together: a little above the link's rate, and below it while they queue.
 *
 * Left alone, TCP's slow start overflows the link's buffer. That drops the small messages of the subscribers that
 * wait, and a connection that has lost one skips slow start, so its own turn then takes several times as long.
 */
#pragma once

#include "site/width.h"

/* All zero is a site that has not sent yet. */
struct site_rate {
    /* Slow start sends in bursts, whose acks show the link's rate some round trips before the link is full. */
    struct rate bursts;
    struct rate_mark burst_began;

    bool is_awake;
    bool met_queue;           /* so the bursts have been as fast as the link */
    duration_t ambient_queue; /* the least since the site woke: jitter, or someone else's traffic */
};

/* Call after site_width_sample(). */
void site_rate_sample(struct site_rate *rate, const struct site_width *width, const struct site_sample *sample,
                      instant_t now);

/* In bytes per second; 0 is no limit. */
double site_rate_limit(const struct site_rate *rate, const struct site_width *width);
