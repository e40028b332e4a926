#include "sched/options.h"

#include <stdio.h>

#define AT(member) offsetof(struct sched_options, member)
#define OWN .live = true, .per_session = true

static bool parse_policy(const struct option *option, const char *text, void *field)
{
    (void)option;
    const struct policy *policy = policy_by_name(text);
    if (policy)
        *(const struct policy **)field = policy;
    return policy != NULL;
}

static void describe_policy(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    int used = snprintf(allowed, OPTION_ALLOWED_SIZE, "one of");
    for (const struct policy *const *policy = policies; *policy && used < OPTION_ALLOWED_SIZE; policy++)
        used += snprintf(allowed + used, (size_t)(OPTION_ALLOWED_SIZE - used), " %s%s", (*policy)->name,
                         policy[1] ? "," : "");
}

static void format_policy(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    (void)option;
    snprintf(text, UNIT_TEXT_SIZE, "%s", (*(const struct policy *const *)field)->name);
}

static const struct option_type option_policy = {parse_policy, .describe = describe_policy, .format = format_policy,
                                                 .bytes = sizeof(const struct policy *)};

static const char *const always_in_order[] = {SPARKPLUG_LEVEL "/#", HOMIE_LEVEL "/#", NULL};

const struct option sched_options[] = {
    {"threshold_s", &option_size, AT(rules.threshold_bytes), "10KB", .most = 256 * MEGABYTE, .live = true},
    {"policy", &option_policy, AT(policy.policy), "adaptive", OWN},
    {"threshold_l", &option_time, AT(policy.threshold_l), "auto", MILLISECOND, DAY, .takes_auto = true, OWN},
    {"probe_interval", &option_time, AT(policy.probe_interval), "1s", MILLISECOND, DAY, OWN},
    {"max_hold", &option_time, AT(policy.max_hold), "20s", 0, DAY, OWN},
    {"congestion_duration", &option_time, AT(policy.congestion_duration), "17.5s", MILLISECOND, DAY, OWN},
    {"urgent", &option_filters, AT(rules.urgent), .fallback = NULL},
    {"bulk", &option_filters, AT(rules.bulk), .fallback = NULL},
    {"keep_order", &option_filters, AT(rules.keep_order), .words = always_in_order},
    {"latest_only", &option_filters, AT(rules.latest_only), .fallback = NULL},
    {"keep_newest", &option_filters, AT(rules.keep_newest), .fallback = NULL},
    {.name = NULL},
};
