/* The options of lanes, order and holding. */
#pragma once

#include "options/types.h"
#include "sched/classify.h"
#include "sched/policy.h"

struct sched_options {
    struct policy_settings policy; /* First, so that the `per_session` rows also fill a session's own */
    struct class_rules rules;
};

extern const struct option sched_options[];
