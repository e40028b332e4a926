/* Whether a subscriber's next large message starts now or is held. Each policy is a file, policy_NAME.c. */
#pragma once

#include "link/prober.h"

struct policy_settings {
    const struct policy *policy;
    duration_t threshold_l;         /* 0: learned */
    duration_t probe_interval;      /* the paper's T_Q */
    duration_t max_hold;            /* its D */
    duration_t congestion_duration; /* its 1 / lambda */
};

struct policy_question {
    uint32_t bytes;
    instant_t waiting_since;
    double small_per_s; /* that subscriber's recent small messages */
};

struct policy_decision {
    bool hold;
    instant_t until; /* ask again then at the latest, and on each new sample */
};

struct policy {
    const char *name;
    bool spares_probes; /* it does not go by probes alone, so they may give way to messages */
    struct policy_decision (*decide)(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now);
};

extern const struct policy policy_adaptive, policy_conservative, policy_probabilistic, policy_historic, policy_none;

/* Ends with NULL. */
extern const struct policy *const policies[];

/* In any letter case; NULL if there is none. */
const struct policy *policy_by_name(const char *name);

/* Never holds a message that has waited longer than max_hold. */
struct policy_decision policy_decide(const struct policy_settings *settings, const struct link_estimate *link,
                                     const struct policy_question *question, instant_t now);

/* For the policies themselves. */

#define POLICY_SEND ((struct policy_decision){.hold = false, .until = NEVER})
#define POLICY_HOLD_UNTIL(instant) ((struct policy_decision){.hold = true, .until = (instant)})

/* The one-way latencies that Tseng et al. compare, scaled to the waiting message's size. */
struct policy_latencies {
    duration_t now;  /* L_now, equation 1 */
    duration_t calm; /* threshold_l / 2 */
};
struct policy_latencies policy_latencies(const struct policy_settings *settings, const struct link_estimate *link,
                                         uint32_t bytes, instant_t now);
