/*
 * Estimates a link's rate from the bytes that it delivers, for transfers, sites, bridges and catch-up alike.
 *
 * A sample is often low by chance, because a packet was lost or the sender had little to send, and seldom high. So the
 * estimate is the best recent sample, as in BBR (Cardwell et al., 2016). The caller says what is recent, by beginning
 * a new period only when it has kept the link busy: an idle sender is not a slow link.
 */
#pragma once

#include "base/time.h"

/* So many bytes had been delivered by then. */
struct rate_mark {
    instant_t at;
    uint64_t bytes;
};

struct rate_sample {
    uint64_t bytes;
    duration_t elapsed;
};

/* The best samples, in bytes a second. All zero knows nothing. */
struct rate {
    double current;  /* of this period */
    double previous; /* of the one before */
    double top;      /* of all */
};

/* A count that went back, as TCP's can, has delivered nothing. */
struct rate_sample rate_between(struct rate_mark from, struct rate_mark to);

void rate_add(struct rate *rate, struct rate_sample sample);
void rate_begin_period(struct rate *rate);

/* The best of this period and the one before. */
double rate_recent(const struct rate *rate);

/* The link has changed, so nothing older than that counts for `top`. */
void rate_forget(struct rate *rate);
