/* Reads and changes options while the broker runs, for one session or, where that is NULL, for the broker. */
#include "control/host/control.h"
#include "sched/host/sched.h"

_Static_assert(COMMAND_ERROR_BYTES >= OPTION_ERROR_SIZE, "option_set() writes a command's error");

static void *value_for(const struct option_field *field, struct session *session)
{
    return session ? (char *)&session->sched->settings + field->option->offset : field->value;
}

/* An option that no command can change is shown as its lines gave it. */
static void write_configured(struct json *json, const struct option_field *field)
{
    const struct option *option = field->option;
    if (!option->type->repeatable) {
        json_string(json, option->name,
                    field->given.count ? option_shown(option, field->given.items[0]) : option->fallback);
        return;
    }
    json_open_array(json, option->name);
    for (size_t i = 0; i < field->given.count; i++)
        json_string(json, NULL, option_shown(option, field->given.items[i]));
    json_close_array(json);
}

void settings_write(void *context, const char *clientid, struct json *json)
{
    const struct lanes *lanes = context;
    const struct option_field *fields = lanes->options.fields, *end = fields + lanes->options.count;
    struct session *session = session_by_id(clientid);
    char text[UNIT_TEXT_SIZE];

    json_open_object(json, "settings");
    for (const struct option_field *field = fields; field < end; field++) {
        if (session ? field->option->per_session : field->option->live)
            json_string(json, field->option->name, option_get(field->option, value_for(field, session), text));
        else if (!session)
            write_configured(json, field);
    }
    json_close_object(json);
    json_open_array(json, session ? "overridden" : "changeable");
    for (const struct option_field *field = fields; field < end; field++)
        if (session ? field->option->per_session && session->sched->overridden & override_bit(field->option)
                    : field->option->live)
            json_string(json, NULL, field->option->name);
    json_close_array(json);
    if (session)
        return;
    json_open_array(json, "needRestart");
    for (const struct option_field *field = fields; field < end; field++)
        if (!option_reloads(field->option))
            json_string(json, NULL, field->option->name);
    json_close_array(json);
}

static bool is_allowed(const struct option_field *field, const struct setting *setting, bool for_one,
                       char error[COMMAND_ERROR_BYTES])
{
    uint64_t scratch;
    if (for_one && (!field || !field->option->per_session))
        snprintf(error, COMMAND_ERROR_BYTES,
                 "\"%s\" cannot be set for one client. Those that can are policy, threshold_l, probe_interval, "
                 "max_hold and congestion_duration.",
                 setting->name);
    else if (field && !field->option->live)
        snprintf(error, COMMAND_ERROR_BYTES, "Option %s changes only in the configuration, at a %s.",
                 field->option->name, option_reloads(field->option) ? "reload or a restart" : "restart");
    else if (field && !for_one && !setting->value)
        snprintf(error, COMMAND_ERROR_BYTES, "Option %s can be unset only for one client.", field->option->name);
    else
        return field && (!setting->value || option_set(field->option, &scratch, setting->value, error));
    return false;
}

bool settings_change(void *context, const char *clientid, const struct setting *settings, size_t count,
                     char error[COMMAND_ERROR_BYTES])
{
    struct lanes *lanes = context;
    struct session *session = session_by_id(clientid);
    struct option_field *fields[COMMAND_MAX_SETTINGS];
    char text[UNIT_TEXT_SIZE];
    for (size_t i = 0; i < count; i++) {
        fields[i] = options_find(&lanes->options, settings[i].name, settings[i].value ? settings[i].value : "", error);
        if (!is_allowed(fields[i], &settings[i], session != NULL, error))
            return false;
    }
    for (size_t i = 0; i < lanes->options.count; i++)
        lanes->options.fields[i].changed = false;
    for (size_t i = 0; i < count; i++) {
        const struct option *option = fields[i]->option;
        if (settings[i].value)
            option_set(option, value_for(fields[i], session), settings[i].value, error);
        if (session) {
            session->sched->overridden &= ~override_bit(option);
            session->sched->overridden |= settings[i].value ? override_bit(option) : 0;
            sched_update_settings(session);
        } else {
            fields[i]->commanded = fields[i]->changed = true;
        }
        lanes_log(MOSQ_LOG_NOTICE, "User %s set %s to %s%s%s.", lanes->control->user, option->name,
                  option_get(option, value_for(fields[i], session), text), session ? " for client " : "",
                  session ? clientid : "");
    }
    if (!session)
        TELL(lanes->started, reconfigured, lanes);
    return true;
}
