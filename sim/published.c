#include "sim/published.h"

#include "sim/fail.h"
#include "sim/random.h"

#include <math.h>
#include <stdlib.h>

#define PROBE_BYTES 10000
/* Round trips are drawn for this long after the last arrival, for messages that are still held. */
#define AFTERMATH_S 600
/* Stands for the paper's `historic`, which has no D. */
#define NO_LIMIT (NEVER / 2)

struct round_trips published_draw(const struct setting *setting, uint64_t seed)
{
    struct round_trips drawn = {.seconds = (size_t)setting->duration_s + AFTERMATH_S};
    size_t burst_left_s = 0;
    double height_s = 0;

    drawn.rtt_s = resize(NULL, drawn.seconds, sizeof *drawn.rtt_s);
    for (size_t second = 0; second < drawn.seconds; second++) {
        if (burst_left_s == 0 && random_unit(&seed) < setting->burst_probability) {
            height_s = -log1p(-random_unit(&seed)) / setting->burst_height_rate;
            burst_left_s = (size_t)random_between(&seed, setting->burst_min_s, setting->burst_max_s + 1);
        }
        drawn.rtt_s[second] = random_between(&seed, setting->calm_min_s, setting->calm_max_s);
        if (burst_left_s > 0) {
            drawn.rtt_s[second] += height_s;
            burst_left_s--;
        }
    }
    return drawn;
}

static double rtt_at_s(const struct round_trips *round_trips, size_t second)
{
    return round_trips->rtt_s[second < round_trips->seconds ? second : round_trips->seconds - 1];
}

static double transfer_s(const struct setting *setting, const struct round_trips *round_trips, size_t second)
{
    return setting->scale * rtt_at_s(round_trips, second) / 2 + setting->overhead_s;
}

/* Going backwards, the best latency from a second is that of sending then, or one more than the next second's. */
static struct outcome run_clairvoyant(const struct setting *setting, const struct round_trips *round_trips,
                                      size_t duration_s)
{
    struct outcome outcome = {0};
    double best_s = INFINITY;
    size_t held = 0;

    for (size_t second = round_trips->seconds - 1; second > 0; second--) {
        double at_once_s = transfer_s(setting, round_trips, second);
        best_s = fmin(at_once_s, best_s + 1);
        if (second < duration_s && (second - 1) % (size_t)setting->large_interval_s == 0) {
            moments_add(&outcome.large_s, best_s);
            held += best_s < at_once_s;
        }
    }
    outcome.held_share = (double)held / (double)outcome.large_s.count;
    return outcome;
}

/* As in the paper, each probe reports at once on the second that has just passed. */
static void probe_instantly(struct link_estimate *link, const struct round_trips *round_trips, size_t second)
{
    link_probe_acked(link, (instant_t)second * SECOND, PROBE_BYTES, from_seconds(rtt_at_s(round_trips, second - 1)));
}

/* One probe is outstanding at a time, and counts as a round trip of its age until it is answered. */
static void probe_with_lag(struct link_estimate *link, const struct round_trips *round_trips, size_t second, bool due)
{
    instant_t now = (instant_t)second * SECOND;
    instant_t sent_at = link->probes.sent_at;

    if (sent_at != NEVER) {
        duration_t round_trip = from_seconds(rtt_at_s(round_trips, (size_t)(sent_at / SECOND)));
        if (sent_at + round_trip > now)
            return;
        link_probe_acked(link, sent_at + round_trip, PROBE_BYTES, round_trip);
    }
    if (due)
        link_probe_sent(link, now);
}

struct outcome published_run(const struct setting *setting, const struct round_trips *round_trips, size_t duration_s)
{
    if (setting->policy == &clairvoyant)
        return run_clairvoyant(setting, round_trips, duration_s);

    struct policy_settings settings = policy_settings_of(setting);
    if (setting->policy == &policy_historic && !setting->max_hold_given)
        settings.max_hold = NO_LIMIT;
    struct link_estimate link;
    link_init(&link);
    link_set_threshold(&link, settings.threshold_l);
    /* Knowing no rate, the estimate scales a probe by the square root of the sizes' ratio. */
    struct policy_question question = {.bytes = (uint32_t)(PROBE_BYTES * setting->scale * setting->scale)};
    size_t interval_s = (size_t)setting->large_interval_s;
    size_t *arrivals = resize(NULL, duration_s / interval_s + 1, sizeof *arrivals);
    size_t waiting = 0, held = 0;
    struct outcome outcome = {0};

    for (size_t second = 1; second < duration_s || waiting > 0; second++) {
        bool probe_due = (second - 1) % (size_t)setting->probe_interval_s == 0;
        if (setting->probe_lag > 0)
            probe_with_lag(&link, round_trips, second, probe_due);
        else if (probe_due)
            probe_instantly(&link, round_trips, second);
        if (second < duration_s && (second - 1) % interval_s == 0)
            arrivals[waiting++] = second;

        size_t kept = 0;
        for (size_t i = 0; i < waiting; i++) {
            question.waiting_since = (instant_t)arrivals[i] * SECOND;
            if (policy_decide(&settings, &link, &question, (instant_t)second * SECOND).hold) {
                arrivals[kept++] = arrivals[i];
                continue;
            }
            moments_add(&outcome.large_s, (double)(second - arrivals[i]) + transfer_s(setting, round_trips, second));
            held += second > arrivals[i];
        }
        waiting = kept;
    }
    free(arrivals);
    outcome.held_share = (double)held / (double)outcome.large_s.count;
    return outcome;
}
