/* Tseng et al., equation 2: deliver if L_now < threshold_l / 2. */
#include "sched/policy.h"

static struct policy_decision decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now)
{
    (void)question;
    /* Both sides scale alike with the size, so the round trips of probes can be compared as they are. */
    if (link_latest(link, now) < link_threshold(link, settings->threshold_l))
        return POLICY_SEND;
    return POLICY_HOLD_UNTIL(NEVER);
}

const struct policy policy_conservative = {.name = "conservative", .decide = decide};
