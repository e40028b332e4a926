/* Tseng et al., equation 6: deliver if L_now < T_Q + threshold_l / 2 + sojourn. */
#include "sched/policy.h"

static struct policy_decision decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now)
{
    struct policy_latencies latency = policy_latencies(settings, link, question->bytes, now);
    instant_t last_held = question->waiting_since + latency.now - settings->probe_interval - latency.calm;

    return now > last_held ? POLICY_SEND : POLICY_HOLD_UNTIL(last_held + 1);
}

const struct policy policy_historic = {.name = "historic", .decide = decide};
