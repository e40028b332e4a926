#include "broker/settings.h"

#include <assert.h>
#include <stdio.h>
#include <strings.h>

static_assert(COMMAND_ERROR_BYTES >= OPTION_ERROR_SIZE, "options_set() writes a command's error");

/* The options that one client can have to itself. */
static const struct own_option {
    const char *name;
    size_t flag_offset; /* In struct overrides */
} own_options[] = {
    {"policy", offsetof(struct overrides, policy)},
    {"threshold_l", offsetof(struct overrides, threshold_l)},
    {"probe_interval", offsetof(struct overrides, probe_interval)},
    {"max_hold", offsetof(struct overrides, max_hold)},
    {"congestion_duration", offsetof(struct overrides, congestion_duration)},
    {NULL, 0},
};

static bool *flag_of(struct overrides *overrides, const struct own_option *own)
{
    return (bool *)((char *)overrides + own->flag_offset);
}

void settings_write_own(struct json *json, const struct subscriber *subscriber)
{
    struct options effective = {.policy = subscriber_settings(subscriber)};
    struct overrides overrides = subscriber->overrides;
    char text[UNIT_TEXT_SIZE];

    json_open_object(json, "settings");
    for (const struct own_option *own = own_options; own->name; own++)
        json_string(json, own->name, options_get(&effective, option_by_name(own->name), text));
    json_close_object(json);
    json_open_array(json, "overridden");
    for (const struct own_option *own = own_options; own->name; own++) {
        if (*flag_of(&overrides, own))
            json_string(json, NULL, own->name);
    }
    json_close_array(json);
}

static void write_configured(struct json *json, const struct option *option, const struct mosquitto_opt *given,
                             int count)
{
    const char *value = option->fallback;
    bool repeatable = option->type->repeatable;

    if (repeatable)
        json_open_array(json, option->name);
    for (int i = 0; i < count; i++) {
        if (option_by_name(given[i].key) != option)
            continue;
        value = option_shown(option, given[i].value);
        if (repeatable)
            json_string(json, NULL, value);
    }
    if (repeatable)
        json_close_array(json);
    else
        json_string(json, option->name, value);
}

void settings_write_all(struct json *json, const struct options *options, const struct mosquitto_opt *given, int count)
{
    char text[UNIT_TEXT_SIZE];

    json_open_object(json, "settings");
    for (const struct option *option = option_table; option->name; option++) {
        if (option->live)
            json_string(json, option->name, options_get(options, option, text));
        else
            write_configured(json, option, given, count);
    }
    json_close_object(json);
    json_open_array(json, "changeable");
    for (const struct option *option = option_table; option->name; option++) {
        if (option->live)
            json_string(json, NULL, option->name);
    }
    json_close_array(json);
}

static bool try_for_all(struct options *trial, const struct setting *setting, char error[COMMAND_ERROR_BYTES])
{
    const struct option *option = option_by_name(setting->name);

    if (option && !option->live)
        snprintf(error, COMMAND_ERROR_BYTES, "Option %s changes only in the configuration, at a restart.",
                 option->name);
    else if (option && !setting->value)
        snprintf(error, COMMAND_ERROR_BYTES, "Option %s can be unset only for one client.", option->name);
    else
        return options_set(trial, setting->name, setting->value ? setting->value : "", error);
    return false;
}

static bool try_for_one(struct overrides *trial, const struct setting *setting, char error[COMMAND_ERROR_BYTES])
{
    const struct own_option *own = own_options;
    struct options parsed = {.policy = trial->values};

    while (own->name && strcasecmp(own->name, setting->name) != 0)
        own++;
    if (!own->name) {
        snprintf(error, COMMAND_ERROR_BYTES,
                 "\"%s\" cannot be set for one client. Those that can are policy, threshold_l, probe_interval, "
                 "max_hold and congestion_duration.",
                 setting->name);
        return false;
    }
    if (setting->value && !options_set(&parsed, own->name, setting->value, error))
        return false;
    trial->values = parsed.policy;
    *flag_of(trial, own) = setting->value != NULL;
    return true;
}

static bool change_for_one(struct subscriber *subscriber, const struct setting *settings, size_t count,
                           char error[COMMAND_ERROR_BYTES])
{
    struct overrides trial = subscriber->overrides;

    for (size_t i = 0; i < count; i++) {
        if (!try_for_one(&trial, &settings[i], error))
            return false;
    }
    subscriber->overrides = trial;
    subscriber_reconsider(subscriber);
    return true;
}

bool settings_change(struct lanes *lanes, struct subscriber *subscriber, const struct setting *settings, size_t count,
                     char error[COMMAND_ERROR_BYTES])
{
    if (subscriber)
        return change_for_one(subscriber, settings, count, error);

    struct options trial = lanes->options;
    for (size_t i = 0; i < count; i++) {
        if (!try_for_all(&trial, &settings[i], error))
            return false;
    }
    lanes->options = trial;
    for (struct subscriber *each = lanes->subscribers; each; each = each->next)
        subscriber_reconsider(each);
    return true;
}
