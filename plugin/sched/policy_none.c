/* Lanes without holding. */
#include "sched/policy.h"

static struct policy_decision decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now)
{
    (void)settings;
    (void)link;
    (void)question;
    (void)now;
    return POLICY_SEND;
}

const struct policy policy_none = {.name = "none", .decide = decide};
