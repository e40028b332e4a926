/* Topics and filters as options, checked as Mosquitto checks them. */
#include <string.h>

#include "base/host/mosquitto_api.h"
#include "options/slips.h"

static bool is_topic_text(const char *text)
{
    return option_is_bare(text) && mosquitto_validate_utf8(text, (int)strlen(text)) == MOSQ_ERR_SUCCESS;
}

static bool parse_topic(const struct option *option, const char *text, void *field)
{
    (void)option;
    return is_topic_text(text) && mosquitto_pub_topic_check(text) == MOSQ_ERR_SUCCESS && option_store_text(text, field);
}

const struct option_type option_topic = {parse_topic, "a topic with no wildcards or quotes, such as $lanes/latency",
                                         .release = option_release_text, .bytes = sizeof(char *)};

static bool parse_filter(const struct option *option, const char *text, void *field)
{
    (void)option;
    return is_topic_text(text) && mosquitto_sub_topic_check(text) == MOSQ_ERR_SUCCESS &&
           option_append_text(text, field);
}

const struct option_type option_filters = {
    parse_filter,
    "one topic filter with no quotes, such as alarms/# (repeat the option for more)",
    .release = option_release_list,
    .slip = filter_slip,
    .repeatable = true,
    .bytes = sizeof(struct text_list)};
