/*
 * Holds a large message only while sending it now would cost more than waiting. Both are counted in seconds of
 * delay, summed over the subscriber's messages.
 *
 * Sending now costs the message's own extra time, and the extra wait of the small messages that arrive behind it.
 * Waiting saves that only if the congestion ends in time, and the link's past spells say how likely that is.
 */
#include "sched/policy.h"

/* The forecast changes with the spell's age, so a hold is reconsidered as often as probes come by default. */
#define RECONSIDER SECOND

/* Near the break-even point a noisy sample would end a hold, and the wait so far would have been for nothing. */
#define HYSTERESIS 1.5
#define HYSTERESIS_AFTER (100 * MILLISECOND)

/* Small messages arrive evenly during a transfer, and each waits for the rest of it. */
static double cost_of_sending_s(double small_per_s, double transfer_s)
{
    return transfer_s + small_per_s * transfer_s * transfer_s / 2;
}

static struct policy_decision decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now)
{
    /* Waiting does not spare a message from chance loss. */
    if (!link_congested(link, settings->threshold_l, now) || link_merely_lossy(link, now))
        return POLICY_SEND;

    duration_t age = link_congested_for(link, now);
    duration_t patience = earlier(question->waiting_since + settings->max_hold - now, SPELL_LIMIT - age);
    double calm_s = to_seconds(link_round_trip(link, question->bytes));
    double slow_s = calm_s + to_seconds(link_extra_latency(link, question->bytes, now));
    /* Small messages wait in other people's queue whatever we hold, so only the message's own gain counts there. */
    double small_per_s = link_others_queue(link, now) ? 0 : question->small_per_s;
    double saving_s = cost_of_sending_s(small_per_s, slow_s) - cost_of_sending_s(small_per_s, calm_s);
    if (now - question->waiting_since > HYSTERESIS_AFTER)
        saving_s *= HYSTERESIS;

    struct spell_forecast forecast = spells_forecast(&link->spells, age, later(patience, 0));
    return forecast.chance_of_end * saving_s > forecast.mean_wait_s ? POLICY_HOLD_UNTIL(now + RECONSIDER) : POLICY_SEND;
}

const struct policy policy_adaptive = {.name = "adaptive", .spares_probes = true, .decide = decide};
