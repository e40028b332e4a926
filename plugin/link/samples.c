/* How each kind of sample changes the estimate. */
#include "link/signals.h"

/* The paper's probe, which stands in for the real one until that has been seen. */
#define USUAL_PROBE_BYTES 10240
/* Linux's first window, ten segments (RFC 6928). A message that fits says little about the rate. */
#define FIRST_WINDOW_BYTES 14480.0
/* A transfer of this size is mostly out of slow start, and counts as a full sample. */
#define TELLING_TRANSFER_BYTES 262144.0
/* Longer than TCP takes to repair one loss (its timer is at least 200 ms), so each window has an undelayed ack. */
#define ACK_WINDOW (500 * MILLISECOND)
/* Below this many, the deviation is still mostly the first guess. */
#define FEW_SAMPLES 4
/* A lone probe within this many times the threshold is jitter, which the threshold should learn to cover. */
#define HICCUP_FACTOR 2
/* Slow probes that lost a packet count from this many in a row. */
#define LOSSY_PROBES_TO_BELIEVE 4
/* After this many of them in a row, a spell that began otherwise is put down to chance loss too. */
#define LOSSY_PROBES_TO_DOUBT 2
/* A transfer's pace swings by about a factor of two with TCP's window, so congestion is well beyond that. */
#define SLOW_TRANSFER_FACTOR 3.0
/* Samples further apart than this are of different transfers. */
#define TRANSFER_BREAK SECOND
/* How long a slow transfer speaks for the link, as a share of the time that it took. More spares small messages in a
 * long spell, and delays large ones after a short one. */
#define UNSEEN_SHARE 0.75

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

static void accept_new_normal(struct link_estimate *link, instant_t now)
{
    if (link->probes.slow) {
        if (link->probes.proven && !calm_known(&link->probes.former_calm_s))
            link->probes.former_calm_s = link->probes.calm_s;
        calm_restart(&link->probes.calm_s, link->probes.latest_s);
    }
    if (acks_slow(link, now))
        calm_restart(&link->acks.calm_s, link->acks.standing_s);
    if (link->transfers.slow)
        calm_restart(&link->transfers.calm_s_per_byte, link->transfers.latest_s_per_byte);
    link->probes.slow = link->probes.proven = false;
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

static bool is_slow(const struct link_estimate *link, const struct calm *calm, double round_trip_s)
{
    return (calm_known(calm) || link->threshold_s > 0) && round_trip_s > slow_above_s(link, calm, link->threshold_s);
}

static void close_ack_window(struct link_estimate *link, instant_t now)
{
    struct link_acks *acks = &link->acks;

    acks->standing_s = acks->shortest_s;
    if (is_slow(link, &acks->calm_s, acks->standing_s)) {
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
    bool relieved = acks->slow_run > 0 && !is_slow(link, &acks->calm_s, empty_s);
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
    link->probes.chance_loss = false;
}

void link_probe_behind(struct link_estimate *link, uint64_t bytes)
{
    /* A few small messages ahead of it are lost in the noise. */
    if (bytes <= link->probes.bytes / 2)
        return;
    const struct calm *pace = &link->transfers.calm_s_per_byte;
    double queue_s = calm_known(pace) ? fmax(calm_limit(pace), SLOW_TRANSFER_FACTOR * pace->mean) * (double)bytes
                                      : limit_s(&link->probes.calm_s) * probe_round_trips(link, bytes);
    link->probes.excused_s += (float)fmax(queue_s, MARGIN_S);
}

void link_probe_excuse(struct link_estimate *link, duration_t unwatched)
{
    link->probes.excused_s += (float)to_seconds(unwatched);
}

void link_probe_chance_loss(struct link_estimate *link, bool likely)
{
    link->probes.chance_loss = likely;
}

static void take_slow_probe(struct link_estimate *link, instant_t now, double round_trip_s)
{
    struct link_probes *probes = &link->probes;

    probes->latest_s = (float)round_trip_s;
    if (probes->slow_run == 0)
        probes->calm_before_run_s = probes->calm_s;
    if (probes->slow_run < UINT8_MAX)
        probes->slow_run++;
    probes->doubted_run = probes->chance_loss ? probes->doubted_run + 1 : 0;
    probes->proven = !probes->chance_loss || (probes->proven && probes->doubted_run < LOSSY_PROBES_TO_DOUBT);
    if (probes->chance_loss && !probes->slow && probes->slow_run < LOSSY_PROBES_TO_BELIEVE) {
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
    if (calm_known(&probes->former_calm_s) && round_trip_s < limit_s(&probes->former_calm_s)) {
        probes->calm_s = probes->former_calm_s;
        probes->former_calm_s = (struct calm){0};
    }
    /* A link that is never clear of our traffic has to learn from what it gets. */
    if (probes->excused_s == 0 || probes->calm_s.samples < FEW_SAMPLES)
        calm_add(&probes->calm_s, round_trip_s, 1);
    probes->latest_s = (float)round_trip_s;
    probes->slow = link->transfers.slow = false;
    probes->proven = false;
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
    if (is_slow(link, &probes->calm_s, at_least_s))
        take_slow_probe(link, now, at_least_s);
    else if (!is_slow(link, &probes->calm_s, round_trip_s))
        take_calm_probe(link, now, round_trip_s);
    else if (!probes->slow) /* It proves nothing either way. */
        probes->latest_s = (float)fmax(at_least_s, probes->calm_s.mean);
    probes->sent_at = NEVER;
    probes->excused_s = 0;
    probes->chance_loss = false;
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

void link_transferred_as_usual(struct link_estimate *link, uint64_t bytes, duration_t elapsed)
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
        if (!transfers->slow || now - elapsed - link->spells.last_slow > TRANSFER_BREAK)
            transfers->slow_since = now - elapsed;
        transfers->latest_s_per_byte = (float)(to_seconds(elapsed) / (double)bytes);
        transfers->slow = true;
        transfers->slow_until = now + bounded(UNSEEN_SHARE * to_seconds(now - transfers->slow_since));
        saw_slow(link, now - elapsed, now);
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

void link_transfer_continues(struct link_estimate *link, instant_t until)
{
    link->transfers.slow_until = later(link->transfers.slow_until, until);
}

void link_spell_losses(struct link_estimate *link, uint32_t resent, uint32_t sent)
{
    /* One loss among a few packets could be any rate. */
    link->spell_loss = resent > 1 && sent > 0 ? (float)(resent - 1) / (float)sent : 0;
}
