/* What the estimate says about a link. */
#include "link/estimate.h"

#include "link/signals.h"

/* Acks that take this many times TCP's round trip, on a calm link, come from further away than TCP's peer. QoS 2 takes
 * two round trips by itself. */
#define PROXY_FACTOR 4
/* With a share p of packets lost, TCP moves this many bytes, over the root of p, per round trip (Mathis et al. 1997).
 */
#define MATHIS_BYTES (1.22 * 1448)
/* Other TCP flows lose up to this much in sharing a link, and a transfer still gets its part. Counting it held large
 * messages for 16 s in `cross`, where they cross in under 2 s. */
#define SHARING_LOSS 0.03

static double calm_probe_s(const struct link_estimate *link)
{
    if (calm_known(&link->probes.calm_s))
        return link->probes.calm_s.mean;
    return base_s(link) + pace_s_per_byte(link) * link->probes.bytes;
}

static double learned_threshold_s(const struct link_estimate *link)
{
    if (probing(link) || calm_known(&link->probes.calm_s))
        return limit_s(&link->probes.calm_s);
    double base_limit_s = calm_known(&link->acks.calm_s) ? limit_s(&link->acks.calm_s)
                          : link->path_s > 0             ? link->path_s + MARGIN_S
                                                         : UNKNOWN_ROUND_TRIP_S;
    return base_limit_s + calm_limit(&link->transfers.calm_s_per_byte) * link->probes.bytes;
}

static double calm_round_trip_s(const struct link_estimate *link, uint64_t bytes)
{
    if (calm_known(&link->transfers.calm_s_per_byte)) {
        double serial_s = pace_s_per_byte(link) * link->probes.bytes;
        double empty_s = base_s(link) > 0 ? base_s(link) : fmax(calm_probe_s(link) - serial_s, 0);
        return empty_s + pace_s_per_byte(link) * (double)bytes;
    }
    return fmax(base_s(link), calm_probe_s(link) * probe_round_trips(link, bytes));
}

bool link_beyond_tcp(const struct link_estimate *link)
{
    return link->path_s == 0 || link->acks.calm_s.mean > PROXY_FACTOR * link->path_s + MARGIN_S;
}

duration_t link_round_trip(const struct link_estimate *link, uint64_t bytes)
{
    return bounded(calm_round_trip_s(link, bytes));
}

duration_t link_timeout(const struct link_estimate *link, uint64_t bytes)
{
    const struct calm *pace = &link->transfers.calm_s_per_byte;
    double probe_s = fmax(learned_threshold_s(link), fmax(link->probes.latest_s, link->acks.standing_s));

    if (!calm_known(pace))
        return bounded(probe_s * fmax(probe_round_trips(link, bytes), 1));
    return bounded(probe_s + fmax(calm_limit(pace), 2.0 * link->transfers.latest_s_per_byte) * (double)bytes);
}

double link_rate_bytes_per_s(const struct link_estimate *link)
{
    return pace_s_per_byte(link) > 0 ? 1 / pace_s_per_byte(link) : 0;
}

struct link_speed link_speed(const struct link_estimate *link, double tcp_bytes_per_s)
{
    double first_window_bytes_per_s = base_s(link) > 0 ? FIRST_WINDOW_BYTES / base_s(link) : INFINITY;
    double bytes_per_s = link_beyond_tcp(link) ? link_rate_bytes_per_s(link) : tcp_bytes_per_s;

    return (struct link_speed){bytes_per_s > 0 ? bytes_per_s : first_window_bytes_per_s,
                               bounded(link_beyond_tcp(link) ? base_s(link) : link->path_s)};
}

duration_t link_threshold(const struct link_estimate *link, duration_t configured)
{
    return configured > 0 ? configured : bounded(learned_threshold_s(link));
}

/* What the outstanding probe has taken so far, beyond the wait behind our own data. */
static double unanswered_s(const struct link_estimate *link, instant_t now)
{
    if (link->probes.sent_at == NEVER)
        return 0;
    return fmax(to_seconds(now - link->probes.sent_at) - link->probes.excused_s, 0);
}

duration_t link_latest(const struct link_estimate *link, instant_t now)
{
    if (probing(link))
        return bounded(fmax(link->probes.latest_s, unanswered_s(link, now)));
    double empty_s = acks_fresh(link, now) ? link->acks.standing_s : 0;
    if (!transfers_slow(link, now))
        return bounded(empty_s);
    return bounded(fmax(empty_s, base_s(link)) + (double)link->transfers.latest_s_per_byte * link->probes.bytes);
}

instant_t link_stale_at(const struct link_estimate *link, instant_t now)
{
    instant_t at = transfers_slow(link, now) ? link->transfers.slow_until : NEVER;

    return !probing(link) && acks_fresh(link, now) ? earlier(at, acks_stale_at(link)) : at;
}

duration_t link_scale(const struct link_estimate *link, duration_t probe, uint64_t bytes)
{
    double added_s = (to_seconds(probe) - calm_probe_s(link)) * probe_round_trips(link, bytes);

    return bounded(fmax(calm_round_trip_s(link, bytes) + added_s, 0));
}

/* The round trip if the link is short of rate, which every byte pays for; 0 if nothing says that it is. */
static duration_t starved_round_trip(const struct link_estimate *link, uint64_t bytes, instant_t now)
{
    double latest_s = to_seconds(link_latest(link, now));
    double empty_s = fmax(acks_fresh(link, now) ? link->acks.standing_s : 0, base_s(link));
    double pace = transfers_slow(link, now) ? link->transfers.latest_s_per_byte : 0;

    /* Behind a queue, a probe that needs one more round trip would pass for a lack of rate. */
    if (probing(link) && !link_others_queue(link, now) && empty_s > 0 &&
        latest_s > slow_above_s(link, &link->probes.calm_s, link->threshold_s))
        pace = fmax(pace, (latest_s - empty_s) / link->probes.bytes);
    if (link->probes.slow && (link->spell_loss > SHARING_LOSS || !link_others_queue(link, now)))
        pace = fmax(pace, empty_s * sqrt(link->spell_loss) / MATHIS_BYTES);
    return pace > 0 ? bounded(empty_s + pace * (double)bytes) : 0;
}

static duration_t delayed_round_trip(const struct link_estimate *link, uint64_t bytes, instant_t now)
{
    duration_t latest = link_latest(link, now);

    return latest > 0 ? link_scale(link, latest, bytes) : link_round_trip(link, bytes);
}

duration_t link_round_trip_now(const struct link_estimate *link, uint64_t bytes, instant_t now)
{
    return later(delayed_round_trip(link, bytes, now), starved_round_trip(link, bytes, now));
}

duration_t link_extra_latency(const struct link_estimate *link, uint64_t bytes, instant_t now)
{
    duration_t calm = link_round_trip(link, bytes);

    /* Half of a delay falls on the way back, but all of a lack of rate on the way there. */
    return later(later((delayed_round_trip(link, bytes, now) - calm) / 2, starved_round_trip(link, bytes, now) - calm),
                 0);
}

/* A lost packet costs a probe about one more round trip, so an unanswered one is given twice the threshold. */
static bool probe_overdue(const struct link_estimate *link, double configured_s, instant_t now)
{
    double limit = slow_above_s(link, &link->probes.calm_s, configured_s);

    return !link->probes.chance_loss && unanswered_s(link, now) > 2 * limit;
}

bool link_congested(const struct link_estimate *link, duration_t configured_threshold, instant_t now)
{
    double configured_s = to_seconds(configured_threshold);

    if (transfers_slow(link, now))
        return true;
    if (!probing(link))
        return acks_slow(link, now) && link->acks.standing_s > configured_s;
    return (link->probes.slow && link->probes.latest_s > configured_s) || probe_overdue(link, configured_s, now);
}

bool link_merely_lossy(const struct link_estimate *link, instant_t now)
{
    return link->probes.slow && !link->probes.proven && !transfers_slow(link, now);
}

bool link_others_queue(const struct link_estimate *link, instant_t now)
{
    return link->acks.slow_run > 0 && acks_fresh(link, now);
}

duration_t link_congested_for(const struct link_estimate *link, instant_t now)
{
    instant_t since = earlier(link->spells.since, link->probes.sent_at);

    return since == NEVER ? 0 : later(now - since, 0);
}
