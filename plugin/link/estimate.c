#include "link/estimate.h"

#include <math.h>

/* The paper's probe, which stands in for the real one until that has been seen. */
#define USUAL_PROBE_BYTES 10240
/* Linux's first window, ten segments (RFC 6928). A message that fits says little about the rate. */
#define FIRST_WINDOW_BYTES 14480.0
/* A transfer of this size is mostly out of slow start, and counts as a full sample. */
#define TELLING_TRANSFER_BYTES 262144.0
#define MARGIN_S to_seconds(LINK_MARGIN)
/* What stands for a round trip before any is known (RFC 6298, section 5.7). */
#define UNKNOWN_ROUND_TRIP_S 3.0
/* Longer than TCP takes to repair one loss (its timer is at least 200 ms), so each window has an undelayed ack. */
#define ACK_WINDOW (500 * MILLISECOND)
/* How long the latest ack speaks for the link, beyond its own round trip. */
#define ACK_LIFETIME (3 * SECOND)
/* One slow window may be a pause in the subscriber's program. */
#define SLOW_WINDOWS_TO_BELIEVE 2
/* A lone probe within this many times the threshold is jitter, which the threshold should learn to cover. */
#define HICCUP_FACTOR 2
/* Slow probes that lost a packet count from this many in a row. */
#define LOSSY_PROBES_TO_BELIEVE 4
/* A transfer's pace swings by about a factor of two with TCP's window, so congestion is well beyond that. */
#define SLOW_TRANSFER_FACTOR 3.0
/* How long a slow transfer speaks for the link, as a share of the spell so far. More spares small messages in a long
 * spell, and delays large ones after a short one. */
#define UNSEEN_SHARE 0.75
/* Acks that take this many times TCP's round trip, on a calm link, come from further away than TCP's peer. */
#define PROXY_FACTOR 4
/* Keeps every product of a size and a pace inside duration_t. */
#define LONGEST_S 1e9

static duration_t bounded(double seconds)
{
    return (duration_t)llround(fmin(seconds, LONGEST_S) * (double)SECOND);
}

static bool probing(const struct link_estimate *link)
{
    return link->probes.latest_s > 0 || link->probes.sent_at != NEVER;
}

static double pace_s_per_byte(const struct link_estimate *link)
{
    return link->transfers.calm_s_per_byte.mean;
}

/* b: the calm round trip of an empty message. 0 when only probes, or nothing, have been seen. */
static double base_s(const struct link_estimate *link)
{
    return calm_known(&link->acks.calm_s) ? link->acks.calm_s.mean : link->path_s;
}

static double calm_probe_s(const struct link_estimate *link)
{
    if (calm_known(&link->probes.calm_s))
        return link->probes.calm_s.mean;
    return base_s(link) + pace_s_per_byte(link) * link->probes.bytes;
}

static double limit_s(const struct calm *calm)
{
    return calm_known(calm) ? fmax(calm_limit(calm), calm->mean + MARGIN_S) : UNKNOWN_ROUND_TRIP_S;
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

/* The round trip above which a sample of this kind belongs to a spell. */
static double slow_above_s(const struct link_estimate *link, const struct calm *calm, double configured_s)
{
    if (configured_s == 0)
        return limit_s(calm);
    return link->slow_is_normal ? fmax(configured_s, limit_s(calm)) : configured_s;
}

/* How many probes' round trips a message takes. The paper measured ten for 100 times the size. */
static double probe_round_trips(const struct link_estimate *link, uint64_t bytes)
{
    return sqrt((double)bytes / link->probes.bytes);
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

void link_init(struct link_estimate *link)
{
    *link = (struct link_estimate){.probes = {.bytes = USUAL_PROBE_BYTES, .sent_at = NEVER},
                                   .acks = {.window_began = NEVER}};
    spells_init(&link->spells);
}

void link_set_threshold(struct link_estimate *link, duration_t configured)
{
    link->threshold_s = (float)to_seconds(configured);
}

void link_path_rtt(struct link_estimate *link, duration_t min_rtt)
{
    link->path_s = (float)to_seconds(later(min_rtt, 0));
}

bool link_beyond_tcp(const struct link_estimate *link)
{
    return link->path_s == 0 || link->acks.calm_s.mean > PROXY_FACTOR * link->path_s + MARGIN_S;
}

static instant_t acks_stale_at(const struct link_estimate *link)
{
    return link->acks.latest_at + ACK_LIFETIME + bounded(link->acks.standing_s);
}

static bool acks_fresh(const struct link_estimate *link, instant_t now)
{
    return link->acks.window_began != NEVER && now < acks_stale_at(link);
}

static bool acks_slow(const struct link_estimate *link, instant_t now)
{
    return link->acks.slow_run >= SLOW_WINDOWS_TO_BELIEVE && acks_fresh(link, now);
}

static bool transfers_slow(const struct link_estimate *link, instant_t now)
{
    return link->transfers.slow && now < link->transfers.slow_until;
}

static void accept_new_normal(struct link_estimate *link, instant_t now)
{
    if (link->probes.slow)
        calm_restart(&link->probes.calm_s, link->probes.latest_s);
    if (acks_slow(link, now))
        calm_restart(&link->acks.calm_s, link->acks.standing_s);
    if (link->transfers.slow)
        calm_restart(&link->transfers.calm_s_per_byte, link->transfers.latest_s_per_byte);
    link->probes.slow = false;
    link->probes.slow_run = link->acks.slow_run = 0;
    link->transfers.slow = false;
    link->slow_is_normal = true;
}

static void saw_slow(struct link_estimate *link, instant_t from, instant_t now)
{
    if (spells_saw_slow(&link->spells, from, now))
        accept_new_normal(link, now);
}

/* A loss or a hiccup is part of what a calm link does, but one wild sample must not set the threshold. */
static void add_outlier(struct calm *calm, double sample_s)
{
    calm_add(calm, fmin(sample_s, HICCUP_FACTOR * limit_s(calm)), 1);
}

static bool ack_is_slow(const struct link_estimate *link, double round_trip_s)
{
    const struct calm *calm = &link->acks.calm_s;

    return calm_known(calm) && round_trip_s > slow_above_s(link, calm, link->threshold_s);
}

static void close_ack_window(struct link_estimate *link, instant_t now)
{
    struct link_acks *acks = &link->acks;

    acks->standing_s = acks->shortest_s;
    if (ack_is_slow(link, acks->standing_s)) {
        if (acks->slow_run < SLOW_WINDOWS_TO_BELIEVE)
            acks->slow_run++;
        if (!probing(link) && acks_slow(link, now))
            saw_slow(link, now, now);
        return;
    }
    if (!probing(link) && !link->transfers.slow)
        spells_saw_calm(&link->spells, now);
    if (!probing(link) && acks->standing_s < link->threshold_s)
        link->slow_is_normal = false;
    calm_add(&acks->calm_s, acks->standing_s, 1);
    acks->slow_run = 0;
}

void link_acked(struct link_estimate *link, instant_t now, uint32_t bytes, duration_t round_trip)
{
    struct link_acks *acks = &link->acks;

    if (bytes > FIRST_WINDOW_BYTES) {
        link_transferred(link, now, bytes, round_trip - earlier(bounded(base_s(link)), round_trip / 2));
        return;
    }
    double round_trip_s = to_seconds(later(round_trip, 1));
    float empty_s = (float)fmax(round_trip_s - pace_s_per_byte(link) * bytes, round_trip_s / 2);
    if (empty_s < acks->shortest_s || acks->shortest_s == 0)
        acks->shortest_s = empty_s;
    acks->latest_at = now;
    bool relieved = acks->slow_run > 0 && !ack_is_slow(link, empty_s);
    if (acks->window_began != NEVER && now - acks->window_began < ACK_WINDOW && !relieved)
        return;
    close_ack_window(link, now);
    acks->window_began = now;
    acks->shortest_s = 0;
}

void link_probe_sent(struct link_estimate *link, instant_t now)
{
    link->probes.sent_at = now;
    link->probes.excused_s = 0;
    link->probes.lost_packet = false;
}

void link_probe_behind(struct link_estimate *link, uint64_t bytes)
{
    /* A few small messages ahead of it are lost in the noise. */
    if (bytes <= link->probes.bytes / 2)
        return;
    const struct calm *pace = &link->transfers.calm_s_per_byte;
    double queue_s = calm_known(pace) ? fmax(calm_limit(pace), SLOW_TRANSFER_FACTOR * pace->mean) * (double)bytes
                                      : limit_s(&link->probes.calm_s) * probe_round_trips(link, bytes);
    link->probes.excused_s = (float)fmax(queue_s, MARGIN_S);
}

void link_probe_excuse(struct link_estimate *link, duration_t unwatched)
{
    link->probes.excused_s += (float)to_seconds(unwatched);
}

void link_probe_lost_packet(struct link_estimate *link)
{
    link->probes.lost_packet = true;
}

static bool probe_is_slow(const struct link_estimate *link, double round_trip_s)
{
    const struct calm *calm = &link->probes.calm_s;

    return (calm_known(calm) || link->threshold_s > 0) && round_trip_s > slow_above_s(link, calm, link->threshold_s);
}

static void take_slow_probe(struct link_estimate *link, instant_t now, double round_trip_s)
{
    struct link_probes *probes = &link->probes;

    probes->latest_s = (float)round_trip_s;
    if (probes->slow_run == 0)
        probes->calm_before_run_s = probes->calm_s;
    if (probes->slow_run < UINT8_MAX)
        probes->slow_run++;
    if (probes->lost_packet && !probes->slow && probes->slow_run < LOSSY_PROBES_TO_BELIEVE) {
        add_outlier(&probes->calm_s, round_trip_s);
        return;
    }
    probes->calm_s = probes->calm_before_run_s;
    probes->slow = true;
    saw_slow(link, now, now);
}

static void take_calm_probe(struct link_estimate *link, instant_t now, double round_trip_s)
{
    struct link_probes *probes = &link->probes;

    if (probes->slow && probes->slow_run == 1 && probes->latest_s < HICCUP_FACTOR * limit_s(&probes->calm_s)) {
        add_outlier(&probes->calm_s, probes->latest_s);
        spells_dismiss(&link->spells);
    }
    spells_saw_calm(&link->spells, now);
    if (probes->excused_s == 0)
        calm_add(&probes->calm_s, round_trip_s, 1);
    probes->latest_s = (float)round_trip_s;
    probes->slow = link->transfers.slow = false;
    probes->slow_run = 0;
    if (round_trip_s < link->threshold_s)
        link->slow_is_normal = false;
}

void link_probe_acked(struct link_estimate *link, instant_t now, uint32_t bytes, duration_t round_trip)
{
    struct link_probes *probes = &link->probes;
    double round_trip_s = to_seconds(later(round_trip, 1));
    double at_least_s = fmax(round_trip_s - probes->excused_s, to_seconds(1));

    probes->bytes = bytes > 0 ? bytes : 1;
    if (probe_is_slow(link, at_least_s))
        take_slow_probe(link, now, at_least_s);
    else if (!probe_is_slow(link, round_trip_s))
        take_calm_probe(link, now, round_trip_s);
    else if (!probes->slow) /* It proves nothing either way. */
        probes->latest_s = (float)fmax(at_least_s, probes->calm_s.mean);
    probes->sent_at = NEVER;
    probes->excused_s = 0;
    probes->lost_packet = false;
}

void link_probes_ended(struct link_estimate *link)
{
    if (link->probes.slow)
        spells_dismiss(&link->spells);
    link->probes = (struct link_probes){.calm_s = link->probes.calm_s, .bytes = link->probes.bytes, .sent_at = NEVER};
}

static void add_calm_transfer(struct link_estimate *link, uint64_t bytes, duration_t elapsed)
{
    double pace = to_seconds(elapsed) / (double)bytes;

    link->transfers.latest_s_per_byte = (float)pace;
    calm_add(&link->transfers.calm_s_per_byte, pace, fmin((double)bytes / TELLING_TRANSFER_BYTES, 1));
}

void link_transferred_despite_loss(struct link_estimate *link, uint64_t bytes, duration_t elapsed)
{
    if ((double)bytes > FIRST_WINDOW_BYTES && elapsed > 0 && !link->transfers.slow)
        add_calm_transfer(link, bytes, elapsed);
}

bool link_transfer_is_slow(const struct link_estimate *link, uint64_t bytes, duration_t elapsed)
{
    const struct calm *calm = &link->transfers.calm_s_per_byte;
    double slow_pace = fmax(calm_limit(calm), SLOW_TRANSFER_FACTOR * calm->mean);

    return calm_known(calm) && to_seconds(elapsed) > base_s(link) + MARGIN_S + slow_pace * (double)bytes;
}

static void judge_transfer(struct link_estimate *link, instant_t now, uint64_t bytes, duration_t elapsed,
                           duration_t excused)
{
    struct link_transfers *transfers = &link->transfers;

    if (bytes == 0 || elapsed <= 0)
        return;
    if (link_transfer_is_slow(link, bytes, elapsed - excused)) {
        transfers->latest_s_per_byte = (float)(to_seconds(elapsed) / (double)bytes);
        transfers->slow = true;
        saw_slow(link, now - elapsed, now);
        if (spells_ongoing(&link->spells))
            transfers->slow_until = now + bounded(UNSEEN_SHARE * to_seconds(now - link->spells.since));
    } else if ((double)bytes > FIRST_WINDOW_BYTES) {
        add_calm_transfer(link, bytes, elapsed);
        if (transfers->slow && !link->probes.slow)
            spells_saw_calm(&link->spells, now - elapsed);
        transfers->slow = false;
    }
}

void link_transferred(struct link_estimate *link, instant_t now, uint64_t bytes, duration_t elapsed)
{
    /* After a pause TCP starts slowly, and doubles its window each round trip. */
    double slow_start_s = fmax(base_s(link), MARGIN_S) * log2(1 + (double)bytes / FIRST_WINDOW_BYTES);

    judge_transfer(link, now, bytes, elapsed, bounded(slow_start_s));
}

void link_transferred_steadily(struct link_estimate *link, instant_t now, uint64_t bytes, duration_t elapsed)
{
    judge_transfer(link, now, bytes, elapsed, 0);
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
    double calm_s = calm_round_trip_s(link, bytes);
    double probe_s = calm_probe_s(link);
    double round_trips = probe_round_trips(link, bytes);

    /* Added delay is paid once for each window, and a link that is short of rate needs few windows. */
    if (probe_s > 0)
        round_trips = fmin(round_trips, calm_s / probe_s);
    return bounded(fmax(calm_s + (to_seconds(probe) - probe_s) * round_trips, 0));
}

/* The round trip if the link is short of rate, which every byte pays for; 0 if nothing says that it is. */
static duration_t starved_round_trip(const struct link_estimate *link, uint64_t bytes, instant_t now)
{
    double latest_s = to_seconds(link_latest(link, now));
    double empty_s = fmax(acks_fresh(link, now) ? link->acks.standing_s : 0, base_s(link));
    double pace = transfers_slow(link, now) ? link->transfers.latest_s_per_byte : 0;

    if (probing(link) && empty_s > 0 && latest_s > slow_above_s(link, &link->probes.calm_s, link->threshold_s))
        pace = fmax(pace, (latest_s - empty_s) / link->probes.bytes);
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

    return !link->probes.lost_packet && unanswered_s(link, now) > 2 * limit;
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

duration_t link_congested_for(const struct link_estimate *link, instant_t now)
{
    instant_t since = earlier(link->spells.since, link->probes.sent_at);

    return since == NEVER ? 0 : later(now - since, 0);
}

bool link_blind(const struct link_estimate *link, instant_t now)
{
    return !probing(link) && transfers_slow(link, now);
}
