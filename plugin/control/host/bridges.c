#include "control/host/bridges.h"

#include "aside/host/aside.h"

/* Each may hold a table of topics. */
#define MOST_ERRANDS 8
#define MOST_PAUSES 100

static bool copy_text(char **copy, const char *text)
{
    return !text || (*copy = strdup(text));
}

bool errand_open(struct errand *errand, struct lanes *lanes, const struct bridge_command *command)
{
    *errand = (struct errand){lanes, .command = command->name, .offset = command->offset, .count = command->count};
    lanes->control->errands++;
    return copy_text(&errand->user, lanes->control->user) && copy_text(&errand->correlation, command->correlation) &&
           copy_text(&errand->bridge, command->bridge) && copy_text(&errand->topic, command->topic) &&
           copy_text(&errand->asker, lanes->control->clientid);
}

void errand_close(struct errand *errand, bool whole, void (*write_data)(struct json *json, void *errand))
{
    const char *error = whole ? NULL : "It was cut short: memory is out, or the bridge is gone.";
    /* A broker that is stopping has no clients left. */
    char *response = errand->asker && session_by_id(errand->asker)
                         ? command_late_response(errand->command, errand->correlation, error, write_data, errand)
                         : NULL;
    if (response)
        control_reply(errand->asker, response);
    free(response);
    errand->lanes->control->errands--;
    char *texts[] = {errand->asker, errand->user, errand->correlation, errand->bridge, errand->topic};
    for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++)
        free(texts[i]);
}

bool errand_is_about(const struct errand *errand, const char *topic)
{
    return !errand->topic || filter_matches(errand->topic, topic);
}

bool is_bridge_called(const struct bridge *bridge, const char *name)
{
    return strcmp(name, "*") == 0 || strcmp(name, bridge_name(bridge)) == 0 ||
           strcmp(name, bridge->outlet.client_id) == 0;
}

bool is_intake_called(const struct intake *intake, const char *name)
{
    return strcmp(name, "*") == 0 || strcmp(name, intake_party(intake).name) == 0 ||
           strcmp(name, intake->client_id) == 0;
}

static const char *check_pause(const struct bridge *bridge, const struct bridge_command *command)
{
    if (command->action == PAUSE_BRIDGE && bridge->pauses.count >= MOST_PAUSES)
        return "A bridge can have at most 100 topic filters paused.";
    bool is_one = strcmp(command->bridge, "*") != 0;
    if (command->action == RESUME_BRIDGE && command->topic && is_one && !bridge_has_pause(bridge, command->topic))
        return "That topic filter is not paused. Give it as it was paused, or none to resume all.";
    return NULL;
}

static const char *pause_or_resume(struct lanes *lanes, const struct bridge_command *command, struct json *json)
{
    bool pauses = command->action == PAUSE_BRIDGE;
    FOR_EACH_BRIDGE (lanes, bridge) {
        if (!is_bridge_called(bridge, command->bridge))
            continue;
        if (!pauses)
            bridge_resume(bridge, command->topic);
        else if (!bridge_pause(bridge, command->topic ? command->topic : "", false))
            return "Out of memory.";
    }
    lanes_log(MOSQ_LOG_NOTICE, "User %s %s bridge %s%s%s.", lanes->control->user, pauses ? "paused" : "resumed",
              command->bridge, command->topic ? " for " : "", command->topic ? command->topic : "");
    json_open_object(json, "data");
    json_open_array(json, "bridges");
    FOR_EACH_BRIDGE (lanes, bridge) {
        if (!is_bridge_called(bridge, command->bridge))
            continue;
        json_open_object(json, NULL);
        json_string(json, "bridge", bridge_name(bridge));
        json_literal(json, "paused", bridge_has_pause(bridge, "") ? "true" : "false");
        json_open_array(json, "pausedTopics");
        for (size_t i = 0; i < bridge->pauses.count; i++)
            if (*bridge->pauses.items[i])
                json_string(json, NULL, bridge->pauses.items[i]);
        json_close_array(json);
        json_close_object(json);
    }
    json_close_array(json);
    json_close_object(json);
    return NULL;
}

const char *bridges_command(void *context, const struct bridge_command *command, struct json *json)
{
    struct lanes *lanes = context;
    bool on_set_aside = command->action == LIST_SET_ASIDE || command->action == RETRY_SET_ASIDE;
    if (command->topic && (mosquitto_sub_topic_check(command->topic) || !*command->topic ||
                           mosquitto_validate_utf8(command->topic, (int)strlen(command->topic))))
        return "topic must be a topic filter, such as sensors/#.";
    bool found = strcmp(command->bridge, "*") == 0 || (on_set_aside && aside_drawer(lanes->aside, command->bridge));
    FOR_EACH_BRIDGE (lanes, bridge) {
        if (!is_bridge_called(bridge, command->bridge))
            continue;
        if (check_pause(bridge, command))
            return check_pause(bridge, command);
        found = true;
    }
    for (const struct intake *intake = lanes->transforms->by_key; intake; intake = intake->by_key.next)
        found |= bridge_action_is_late(command->action) && is_intake_called(intake, command->bridge);
    if (!found)
        return "Bridge not found. Give the name on its connection line, its client id, or * for all.";
    if (!bridge_action_is_late(command->action))
        return pause_or_resume(lanes, command, json);
    if (lanes->control->errands >= MOST_ERRANDS)
        return "Too many commands are reading the journal. Try again when they have been answered.";
    return (on_set_aside ? set_aside_command : backlog_command)(lanes, command) ? NULL : "Out of memory.";
}
