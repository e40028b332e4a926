/* How each kind of sample changes the estimate. */
#include "link/signals.h"

/* The paper's probe, which stands in for the real one until that has been seen. */
#define USUAL_PROBE_BYTES 10240
/* Longer than TCP takes to repair one loss (its timer is at least 200 ms), so each window has an undelayed ack. */
#define ACK_WINDOW (500 * MILLISECOND)
/* Slow probes that lost a packet count from this many in a row. At 5% loss, three in ten lose one, and so one run in a
 * hundred is this long by chance. */
#define LOSSY_PROBES_TO_BELIEVE 4
/* A transfer's pace swings by about a factor of two with TCP's window, so congestion is well beyond that. */
#define SLOW_TRANSFER_FACTOR 3.0
/* A slow sample speaks until the transfer's next is overdue: a second, and the pause until the meter's next reading. */
#define TRANSFER_BREAK (1500 * MILLISECOND)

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
    if (link->probes.slow)
        calm_restart(&link->probes.calm_s, link->probes.latest_s);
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
    calm_add(&acks->calm_s, acks->standing_s);
    acks->slow_run = 0;
}

void link_acked(struct link_estimate *link, instant_t now, uint32_t bytes, duration_t round_trip)
{
    struct link_acks *acks = &link->acks;

    if (bytes > FIRST_WINDOW_BYTES) {
        duration_t elapsed = round_trip - earlier(bounded(base_s(link)), round_trip / 2);
        link_transferred(link, now, (struct rate_sample){bytes, elapsed});
        return;
    }
    float round_trip_s = (float)to_seconds(later(round_trip, 1));
    if (round_trip_s < acks->shortest_s || acks->shortest_s == 0)
        acks->shortest_s = round_trip_s;
    acks->latest_at = now;
    bool relieved = acks->slow_run > 0 && !is_slow(link, &acks->calm_s, round_trip_s);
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

/* The slowest that a transfer goes on the calm link, in seconds a byte; 0 when unknown. */
static double slow_pace(const struct link_estimate *link)
{
    return fmax(calm_limit(&link->transfers.calm_s_per_byte), SLOW_TRANSFER_FACTOR * pace_s_per_byte(link));
}

void link_probe_behind(struct link_estimate *link, uint64_t bytes)
{
    /* A few small messages ahead of it are lost in the noise. */
    if (bytes <= link->probes.bytes / 2)
        return;
    double queue_s = slow_pace(link) > 0 ? slow_pace(link) * (double)bytes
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
    if (probes->slow_run < LOSSY_PROBES_TO_BELIEVE)
        probes->slow_run++;
    probes->proven |= !probes->chance_loss;
    probes->slow = probes->proven || probes->slow_run == LOSSY_PROBES_TO_BELIEVE;
    if (probes->slow)
        saw_slow(link, now, now);
}

static void take_calm_probe(struct link_estimate *link, instant_t now, double round_trip_s)
{
    struct link_probes *probes = &link->probes;

    spells_saw_calm(&link->spells, now);
    calm_add(&probes->calm_s, round_trip_s);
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

static float pace_of(struct rate_sample sample)
{
    return (float)(to_seconds(sample.elapsed) / (double)sample.bytes);
}

void link_transferred_as_usual(struct link_estimate *link, struct rate_sample sample)
{
    if ((double)sample.bytes <= FIRST_WINDOW_BYTES || sample.elapsed <= 0 || link->transfers.slow)
        return;
    link->transfers.latest_s_per_byte = pace_of(sample);
    calm_add(&link->transfers.calm_s_per_byte, pace_of(sample));
}

static bool transfer_is_slow(const struct link_estimate *link, struct rate_sample sample)
{
    double bytes = (double)sample.bytes;
    /* After a pause TCP starts slowly, and doubles its window each round trip. */
    double slow_start_s = fmax(base_s(link), MARGIN_S) * log2(1 + bytes / FIRST_WINDOW_BYTES);

    return calm_known(&link->transfers.calm_s_per_byte) &&
           to_seconds(sample.elapsed) > base_s(link) + MARGIN_S + slow_start_s + slow_pace(link) * bytes;
}

void link_transferred(struct link_estimate *link, instant_t now, struct rate_sample sample)
{
    struct link_transfers *transfers = &link->transfers;
    instant_t began = now - sample.elapsed;

    if (sample.bytes == 0 || sample.elapsed <= 0)
        return;
    if (transfer_is_slow(link, sample)) {
        transfers->latest_s_per_byte = pace_of(sample);
        transfers->slow = true;
        transfers->slow_until = now + TRANSFER_BREAK;
        saw_slow(link, began, now);
    } else if ((double)sample.bytes > FIRST_WINDOW_BYTES) {
        if (transfers->slow && !link->probes.slow)
            spells_saw_calm(&link->spells, began);
        transfers->slow = false;
        link_transferred_as_usual(link, sample);
    }
}

void link_spell_losses(struct link_estimate *link, uint32_t resent, uint32_t sent)
{
    /* One loss among a few packets could be any rate. */
    link->spell_loss = resent > 1 && sent > 0 ? (float)(resent - 1) / (float)sent : 0;
}
