#include "broker/option_types.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "broker/mosquitto_api.h"
#include "sched/classify.h"
#include "sched/policy.h"

static bool is_auto(const struct option *option, const char *text)
{
    return option->takes_auto && strcasecmp(text, "auto") == 0;
}

static bool in_range(const struct option *option, uint64_t value)
{
    return value >= option->least && value <= option->most;
}

static bool parse_size_option(const struct option *option, const char *text, void *field)
{
    uint64_t bytes = 0;
    if (!is_auto(option, text) && !(parse_size(text, &bytes) && in_range(option, bytes)))
        return false;
    *(uint64_t *)field = bytes;
    return true;
}

static void describe_size(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    char least[UNIT_TEXT_SIZE], most[UNIT_TEXT_SIZE];
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE, "%sa size from %s to %s, written like 10240, 10KB or 1.5MB",
                   option->takes_auto ? "auto, or " : "", format_size(least, option->least),
                   format_size(most, option->most));
}

static void format_size_option(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    uint64_t bytes = *(const uint64_t *)field;
    if (option->takes_auto && bytes == 0)
        (void)snprintf(text, UNIT_TEXT_SIZE, "auto");
    else
        format_size(text, bytes);
}

const struct option_type option_size = {parse_size_option, describe_size, .format = format_size_option};

static bool parse_time(const struct option *option, const char *text, void *field)
{
    duration_t duration = 0;
    if (!is_auto(option, text) && !(parse_duration(text, &duration) && in_range(option, (uint64_t)duration)))
        return false;
    *(duration_t *)field = duration;
    return true;
}

static void describe_time(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    char least[UNIT_TEXT_SIZE], most[UNIT_TEXT_SIZE];
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE, "%sa time from %s to %s, written like 500ms, 0.5s or 1m",
                   option->takes_auto ? "auto, or " : "", format_duration(least, (duration_t)option->least),
                   format_duration(most, (duration_t)option->most));
}

static void format_time(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    duration_t duration = *(const duration_t *)field;
    if (option->takes_auto && duration == 0)
        (void)snprintf(text, UNIT_TEXT_SIZE, "auto");
    else
        format_duration(text, duration);
}

const struct option_type option_time = {parse_time, describe_time, .format = format_time};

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
    (void)snprintf(text, UNIT_TEXT_SIZE, "%s", (*(const struct policy *const *)field)->name);
}

const struct option_type option_policy = {parse_policy, describe_policy, .format = format_policy};

bool option_store_text(const char *text, void *field)
{
    char *copy = strdup(text);
    if (copy) {
        option_release_text(field);
        *(char **)field = copy;
    }
    return copy != NULL;
}

void option_release_text(void *field)
{
    free(*(char **)field);
    *(char **)field = NULL;
}

bool option_append_text(const char *text, void *field)
{
    struct filter_list *list = field;
    char **longer = reallocarray(list->filters, list->count + 1, sizeof *longer);
    if (!longer)
        return false;
    list->filters = longer;
    longer[list->count] = strdup(text);
    if (!longer[list->count])
        return false;
    list->count++;
    return true;
}

void option_release_list(void *field)
{
    struct filter_list *list = field;
    for (size_t i = 0; i < list->count; i++)
        free(list->filters[i]);
    free(list->filters);
    *list = (struct filter_list){0};
}

/* MQTT allows quotes in a topic, but whoever types them here means them as quoting, and would match nothing. */
static bool is_topic_text(const char *text)
{
    return *text && !strchr("\"'", *text) && mosquitto_validate_utf8(text, (int)strlen(text)) == MOSQ_ERR_SUCCESS;
}

static bool parse_topic(const struct option *option, const char *text, void *field)
{
    (void)option;
    return is_topic_text(text) && mosquitto_pub_topic_check(text) == MOSQ_ERR_SUCCESS && option_store_text(text, field);
}

static void describe_topic(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE, "a topic with no wildcards or quotes, such as %s", option->fallback);
}

const struct option_type option_topic = {parse_topic, describe_topic, .release = option_release_text};

static bool parse_filter(const struct option *option, const char *text, void *field)
{
    (void)option;
    return is_topic_text(text) && mosquitto_sub_topic_check(text) == MOSQ_ERR_SUCCESS &&
           option_append_text(text, field);
}

static void describe_filter(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE,
                   "one topic filter with no quotes, such as alarms/# (repeat the option for more)");
}

const struct option_type option_filters = {parse_filter, describe_filter, .release = option_release_list,
                                           .repeatable = true};

static bool take_prefix(const char **text, unsigned most_bits, unsigned *bits)
{
    const char *digits = *text + (**text == '/');
    if (!isdigit((unsigned char)*digits))
        return false;
    char *end;
    unsigned long value = strtoul(digits, &end, 10);
    *text = end + strspn(end, " \t,");
    *bits = (unsigned)value;
    return value <= most_bits;
}

static bool parse_site_prefix(const struct option *option, const char *text, void *field)
{
    (void)option;
    struct site_prefix prefix = *(struct site_prefix *)field;
    prefix.enabled = strcasecmp(text, "off") != 0;
    if (prefix.enabled &&
        (!take_prefix(&text, 32, &prefix.ipv4_bits) || (*text && !take_prefix(&text, 128, &prefix.ipv6_bits)) || *text))
        return false;
    *(struct site_prefix *)field = prefix;
    return true;
}

static void describe_site_prefix(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE,
                   "off, or an IPv4 prefix length and perhaps an IPv6 one, such as /24 or /24 /56");
}

const struct option_type option_site_prefix = {parse_site_prefix, describe_site_prefix, .repeatable = false};
