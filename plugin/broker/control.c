#include "broker/control.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "broker/settings.h"
#include "broker/survey.h"

#define TOPIC "$CONTROL/lanes/v1"
#define REFUSAL                                         \
    "{\"responses\":[{\"command\":\"Unknown command\"," \
    "\"error\":\"Not authorised. Only a user that plugin_opt_control_user names may send commands.\"}]}"
#define REFUSAL_LOG_INTERVAL (10 * SECOND)

struct control {
    struct lanes *lanes;
    const struct mosquitto_opt *given;
    int given_count;
    const char *user; /* Of the request that is running */
    instant_t log_refusal_at;
};

static struct subscriber *find_subscriber(const char *clientid)
{
    struct mosquitto *client = clientid ? mosquitto_client(clientid) : NULL;

    return client ? mosquitto_client_session(client) : NULL;
}

static bool has_client(void *context, const char *clientid)
{
    (void)context;
    return find_subscriber(clientid) != NULL;
}

static struct snapshot *take_snapshot(void *context, const char *clientid)
{
    struct control *control = context;

    return survey_now(control->lanes, find_subscriber(clientid));
}

static void write_settings(void *context, const char *clientid, struct json *json)
{
    struct control *control = context;

    if (clientid)
        settings_write_own(json, find_subscriber(clientid));
    else
        settings_write_all(json, &control->lanes->options, control->given, control->given_count);
}

static bool change_settings(void *context, const char *clientid, const struct setting *settings, size_t count,
                            char error[COMMAND_ERROR_BYTES])
{
    struct control *control = context;
    struct subscriber *subscriber = find_subscriber(clientid);
    char text[UNIT_TEXT_SIZE];

    if (!settings_change(control->lanes, subscriber, settings, count, error))
        return false;
    struct options now = control->lanes->options;
    if (subscriber)
        now.policy = subscriber_settings(subscriber);
    for (size_t i = 0; i < count; i++) {
        const struct option *option = option_by_name(settings[i].name);
        lanes_log(MOSQ_LOG_NOTICE, "User %s set %s to %s%s%s.", control->user, option->name,
                  options_get(&now, option, text), clientid ? " for client " : "", clientid ? clientid : "");
    }
    return true;
}

static uint64_t release_one(struct subscriber *subscriber)
{
    uint64_t held = survey_is_held(subscriber) ? subscriber->queue.load[LANE_LARGE].messages : 0;

    /* One that waits for the socket or a slot now could be held next. */
    if (subscriber->queue.large)
        subscriber_release(subscriber);
    return held;
}

static uint64_t release(void *context, const char *clientid)
{
    struct control *control = context;
    uint64_t released = clientid ? release_one(find_subscriber(clientid)) : 0;

    for (struct subscriber *each = control->lanes->subscribers; each && !clientid; each = each->next)
        released += release_one(each);
    lanes_log(MOSQ_LOG_NOTICE, "User %s released %" PRIu64 " held messages%s%s.", control->user, released,
              clientid ? " for client " : "", clientid ? clientid : "");
    return released;
}

static bool may_control(const struct control *control)
{
    const struct filter_list *users = &control->lanes->options.status.control_users;

    for (size_t i = 0; control->user && i < users->count; i++) {
        if (strcmp(users->filters[i], control->user) == 0)
            return true;
    }
    return false;
}

/* Mosquitto's own helper for control plugins sends the response to every subscriber of its topic. */
static int reply(const char *clientid, const char *response)
{
    return mosquitto_broker_publish_copy(clientid, TOPIC "/response", (int)strlen(response), response, 0, false, NULL);
}

static int refuse(struct control *control, const char *clientid)
{
    if (control->lanes->now >= control->log_refusal_at) {
        control->log_refusal_at = control->lanes->now + REFUSAL_LOG_INTERVAL;
        lanes_log(MOSQ_LOG_NOTICE, "Refused a command from client %s, whose user is not a control_user.", clientid);
    }
    return reply(clientid, REFUSAL);
}

static int on_request(int event, void *event_data, void *userdata)
{
    (void)event;
    const struct mosquitto_evt_control *request = event_data;
    struct control *control = userdata;
    const struct command_target target = {control, has_client, take_snapshot, write_settings, change_settings, release};
    const char *clientid = mosquitto_client_id(request->client);

    /* A reply with no client id would go to everyone. */
    if (!clientid)
        return MOSQ_ERR_SUCCESS;
    lanes_read_clock(control->lanes);
    control->user = mosquitto_client_username(request->client);
    if (!may_control(control))
        return refuse(control, clientid);

    char *response = command_run(&target, request->payload, request->payloadlen);
    int error = response ? reply(clientid, response) : MOSQ_ERR_NOMEM;
    free(response);
    return error;
}

int control_start(struct lanes *lanes, const struct mosquitto_opt *given, int count)
{
    lanes->control = malloc(sizeof(*lanes->control));
    if (!lanes->control)
        return MOSQ_ERR_NOMEM;
    *lanes->control = (struct control){.lanes = lanes, .given = given, .given_count = count};
    int error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_CONTROL, on_request, TOPIC, lanes->control);
    /* A broker that was built without $CONTROL still runs, if nobody is meant to use it. */
    return error == MOSQ_ERR_NOT_SUPPORTED && !lanes->options.status.control_users.count ? MOSQ_ERR_SUCCESS : error;
}

void control_stop(struct lanes *lanes)
{
    free(lanes->control);
    lanes->control = NULL;
}
