#include "broker/options.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "broker/mosquitto_api.h"
#include "memory/budget.h"

#define AT(member) offsetof(struct options, member)
#define LARGEST_PAYLOAD (256 * MEGABYTE)
#define LARGEST_STORE (3072 * GIGABYTE)
#define DAY (86400 * SECOND)

const struct option option_table[] = {
    {"threshold_s", &option_size, AT(rules.threshold_bytes), "10KB", .most = LARGEST_PAYLOAD, .live = true},
    {"policy", &option_policy, AT(policy.policy), "adaptive", .live = true},
    {"threshold_l", &option_time, AT(policy.threshold_l), "auto", .least = MILLISECOND, .most = DAY, .live = true,
     .takes_auto = true},
    {"latency_topic", &option_topic, AT(latency_topic), .fallback = "$lanes/latency"},
    {"probe_interval", &option_time, AT(policy.probe_interval), "1s", .least = MILLISECOND, .most = DAY, .live = true},
    {"probe_size", &option_size, AT(probe_bytes), "10KB", .most = 16 * MEGABYTE, .live = true},
    {"max_hold", &option_time, AT(policy.max_hold), "20s", .most = DAY, .live = true},
    {"congestion_duration", &option_time, AT(policy.congestion_duration), "17.5s", .least = MILLISECOND, .most = DAY,
     .live = true},
    {"urgent", &option_filters, AT(rules.urgent), .fallback = NULL},
    {"bulk", &option_filters, AT(rules.bulk), .fallback = NULL},
    {"keep_order", &option_filters, AT(rules.keep_order), .fallback = NULL},
    {"latest_only", &option_filters, AT(rules.latest_only), .fallback = NULL},
    {"site_prefix", &option_site_prefix, AT(site_prefix), .fallback = "/32 /64"},
    {"http", &option_endpoint, AT(status.http), .fallback = "off"},
    {"http_credential", &option_credential, AT(status.http_credential), .secret = true},
    {"control_user", &option_users, AT(status.control_users), .fallback = NULL},
    {"memory_budget", &option_size, AT(memory_budget_bytes), "auto", .least = SMALLEST_BUDGET_BYTES,
     .most = LARGEST_STORE, .takes_auto = true},
    {"spool_dir", &option_folder, AT(spool_dir), .fallback = NULL},
    {"spool_limit", &option_spool_limit, AT(spool_limit_bytes), "auto", .most = LARGEST_STORE, .takes_auto = true},
    {"overflow", &option_overflow, AT(overflow), "pause", .live = true},
    {"sync_patience", &option_time, AT(sync_patience), "30s", .least = MILLISECOND, .most = DAY},
    {"live_first", &option_filters, AT(live_first), .fallback = NULL},
    {"bridge_expiry", &option_time, AT(bridge_expiry), "7d", .least = SECOND, .most = 3650 * DAY},
    {"bridge_batch_size", &option_size, AT(bridge_batch_bytes), "auto", .least = 64, .most = MEGABYTE, .live = true,
     .takes_auto = true},
    {.name = NULL},
};

/* Sparkplug B and Homie announce a device in one message and rely on it in the next, on another topic. */
static const char *const always_in_order[] = {"spBv1.0/#", "homie/#"};

const struct option *option_by_name(const char *name)
{
    for (const struct option *option = option_table; option->name; option++)
        if (strcasecmp(option->name, name) == 0)
            return option;
    return NULL;
}

const char *option_shown(const struct option *option, const char *value)
{
    return option->secret ? "(hidden)" : value;
}

static void report_unknown(const char *name, const char *value, char error[OPTION_ERROR_SIZE])
{
    int used =
        snprintf(error, OPTION_ERROR_SIZE, "Unknown option \"%.60s\" (value \"%.60s\"). The options are", name, value);
    for (const struct option *option = option_table; option->name && used < OPTION_ERROR_SIZE; option++)
        used += snprintf(error + used, (size_t)(OPTION_ERROR_SIZE - used), " %s%s", option->name,
                         option[1].name ? "," : ".");
}

bool options_set(struct options *options, const char *name, const char *value, char error[OPTION_ERROR_SIZE])
{
    const struct option *option = option_by_name(name);
    if (!option) {
        report_unknown(name, value, error);
        return false;
    }
    if (option->type->parse(option, value, (char *)options + option->offset))
        return true;
    char allowed[OPTION_ALLOWED_SIZE];
    option->type->describe(option, allowed);
    (void)snprintf(error, OPTION_ERROR_SIZE, "Invalid value \"%.200s\" for option %s: it must be %s.",
                   option_shown(option, value), option->name, allowed);
    return false;
}

char *options_get(const struct options *options, const struct option *option, char text[UNIT_TEXT_SIZE])
{
    option->type->format(option, (const char *)options + option->offset, text);
    return text;
}

static bool set_once(const struct mosquitto_opt *given, int index, char error[OPTION_ERROR_SIZE])
{
    const struct option *option = option_by_name(given[index].key);
    for (int i = 0; i < index && !option->type->repeatable; i++) {
        if (option_by_name(given[i].key) == option && strcmp(given[i].value, given[index].value) != 0) {
            (void)snprintf(error, OPTION_ERROR_SIZE, "Option %s is set twice, to \"%.200s\" and to \"%.200s\".",
                           option->name, option_shown(option, given[i].value),
                           option_shown(option, given[index].value));
            return false;
        }
    }
    return true;
}

bool options_load(struct options *options, const struct mosquitto_opt *given, int count, char error[OPTION_ERROR_SIZE])
{
    *options = (struct options){0};
    bool valid = true;
    for (const struct option *option = option_table; valid && option->name; option++)
        valid = !option->fallback || options_set(options, option->name, option->fallback, error);
    for (size_t i = 0; valid && i < sizeof always_in_order / sizeof *always_in_order; i++)
        valid = options_set(options, "keep_order", always_in_order[i], error);
    for (int i = 0; valid && i < count; i++)
        valid = options_set(options, given[i].key, given[i].value, error) && set_once(given, i, error);
    valid = valid && status_options_agree(&options->status, error, OPTION_ERROR_SIZE);
    if (!valid)
        options_free(options);
    return valid;
}

void options_free(struct options *options)
{
    for (const struct option *option = option_table; option->name; option++)
        if (option->type->release)
            option->type->release((char *)options + option->offset);
}
