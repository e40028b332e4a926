/*
 * Tseng et al., equations 3 to 5: deliver if L_now < T_Q + L_next, where
 * L_next = p * L_now + (1 - p) * threshold_l / 2 and p = exp(-lambda * (sojourn + T_Q)).
 */
#include "sched/policy.h"

#include <math.h>

static struct policy_decision decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now)
{
    struct policy_latencies latency = policy_latencies(settings, link, question->bytes, now);
    duration_t horizon = now - question->waiting_since + settings->probe_interval;
    double persists = exp(-to_seconds(horizon) / to_seconds(settings->congestion_duration));
    double next_s = persists * to_seconds(latency.now) + (1 - persists) * to_seconds(latency.calm);

    if (to_seconds(latency.now) < to_seconds(settings->probe_interval) + next_s)
        return POLICY_SEND;
    /* Waiting only lowers L_next, so nothing but a new sample ends the hold. */
    return POLICY_HOLD_UNTIL(NEVER);
}

const struct policy policy_probabilistic = {.name = "probabilistic", .decide = decide};
