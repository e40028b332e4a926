#include "sched/policy.h"

#include <stddef.h>
#include <strings.h>

const struct policy *const policies[] = {
    &policy_adaptive, &policy_conservative, &policy_probabilistic, &policy_historic, &policy_none, NULL,
};

const struct policy *policy_by_name(const char *name)
{
    for (const struct policy *const *policy = policies; *policy; policy++) {
        if (strcasecmp((*policy)->name, name) == 0)
            return *policy;
    }
    return NULL;
}

struct policy_decision policy_decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now)
{
    if (settings->max_hold == 0 || now - question->waiting_since > settings->max_hold)
        return POLICY_SEND;
    struct policy_decision decision = settings->policy->decide(settings, link, question, now);
    if (!decision.hold)
        return POLICY_SEND;
    instant_t overdue_at = question->waiting_since + settings->max_hold + 1;
    return POLICY_HOLD_UNTIL(earlier(earlier(decision.until, overdue_at), link_stale_at(link, now)));
}

struct policy_latencies policy_latencies(const struct policy_settings *settings, const struct link_estimate *link,
                                         uint32_t bytes, instant_t now)
{
    duration_t threshold = link_threshold(link, settings->threshold_l);
    duration_t latest = link_latest(link, now);
    duration_t round_trip =
        latest > threshold ? link_round_trip_now(link, bytes, now) : link_scale(link, latest, bytes);

    return (struct policy_latencies){.now = round_trip / 2, .calm = link_scale(link, threshold, bytes) / 2};
}
