/* Private to the estimate: what samples.c, which feeds it, shares with estimate.c, which reads it. */
#pragma once

#include "link/estimate.h"

#include <math.h>

#define MARGIN_S to_seconds(LINK_MARGIN)
/* What stands for a round trip before any is known (RFC 6298, section 5.7). */
#define UNKNOWN_ROUND_TRIP_S 3.0
/* How long the latest ack speaks for the link, beyond its own round trip: as long as TCP would wait for a first one. */
#define ACK_LIFETIME (3 * SECOND)
/* One slow window may be a lost packet: believing it gave `satellite` at 3% loss four spells in place of one. */
#define SLOW_WINDOWS_TO_BELIEVE 2
/* Linux's first window, ten segments (RFC 6928). A message that fits says little about the rate. */
#define FIRST_WINDOW_BYTES 14480.0
/* Keeps every product of a size and a pace inside duration_t. */
#define LONGEST_S 1e9

static inline duration_t bounded(double seconds)
{
    return (duration_t)llround(fmin(seconds, LONGEST_S) * (double)SECOND);
}

static inline bool probing(const struct link_estimate *link)
{
    return link->probes.latest_s > 0 || link->probes.sent_at != NEVER;
}

static inline double pace_s_per_byte(const struct link_estimate *link)
{
    return link->transfers.calm_s_per_byte.mean;
}

/* b: the calm round trip of an empty message. 0 when only probes, or nothing, have been seen. */
static inline double base_s(const struct link_estimate *link)
{
    return calm_known(&link->acks.calm_s) ? link->acks.calm_s.mean : link->path_s;
}

static inline double limit_s(const struct calm *calm)
{
    return calm_known(calm) ? fmax(calm_limit(calm), calm->mean + MARGIN_S) : UNKNOWN_ROUND_TRIP_S;
}

/* The round trip above which a sample of this kind belongs to a spell. */
static inline double slow_above_s(const struct link_estimate *link, const struct calm *calm, double configured_s)
{
    if (configured_s == 0)
        return limit_s(calm);
    return link->slow_is_normal ? fmax(configured_s, limit_s(calm)) : configured_s;
}

/* How many probes' round trips a message takes. The paper measured ten for 100 times the size. */
static inline double probe_round_trips(const struct link_estimate *link, uint64_t bytes)
{
    return sqrt((double)bytes / link->probes.bytes);
}

static inline instant_t acks_stale_at(const struct link_estimate *link)
{
    return link->acks.latest_at + ACK_LIFETIME + bounded(link->acks.standing_s);
}

static inline bool acks_fresh(const struct link_estimate *link, instant_t now)
{
    return link->acks.window_began != NEVER && now < acks_stale_at(link);
}

static inline bool acks_slow(const struct link_estimate *link, instant_t now)
{
    return link->acks.slow_run >= SLOW_WINDOWS_TO_BELIEVE && acks_fresh(link, now);
}

static inline bool transfers_slow(const struct link_estimate *link, instant_t now)
{
    return link->transfers.slow && now < link->transfers.slow_until;
}
