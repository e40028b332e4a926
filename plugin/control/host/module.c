#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "control/host/control.h"
#include "control/options.h"
#include "delivery/host/delivery.h"
#include "status/host/status.h"

#define TOPIC "$CONTROL/lanes/v1"
#define REFUSAL                                         \
    "{\"responses\":[{\"command\":\"Unknown command\"," \
    "\"error\":\"Not authorised. Only a user that plugin_opt_control_user names may send commands.\"}]}"
#define REFUSAL_LOG_INTERVAL (10 * SECOND)

static bool has_client(void *context, const char *clientid)
{
    (void)context;
    return session_by_id(clientid) != NULL;
}

static struct snapshot *take_snapshot(void *lanes, const char *clientid)
{
    return survey_now(lanes, session_by_id(clientid));
}

static uint64_t release_one(struct session *session)
{
    uint64_t held = dispatch_is_holding(session) ? session->sched->queue.load[LANE_LARGE].messages : 0;

    /* One that waits for the socket or a slot now could be held next. */
    if (session->sched->queue.large)
        dispatch_release(session);
    return held;
}

static uint64_t release(void *context, const char *clientid)
{
    struct lanes *lanes = context;
    uint64_t released = clientid ? release_one(session_by_id(clientid)) : 0;

    for (struct session *each = lanes->sessions; each && !clientid; each = each->next)
        released += release_one(each);
    lanes_log(MOSQ_LOG_NOTICE, "User %s released %" PRIu64 " held messages%s%s.", lanes->control->user, released,
              clientid ? " for client " : "", clientid ? clientid : "");
    return released;
}

static bool may_control(const struct control *control)
{
    const struct text_list *users = &control->users;

    for (size_t i = 0; control->user && i < users->count; i++) {
        if (strcmp(users->items[i], control->user) == 0)
            return true;
    }
    return false;
}

/* Mosquitto's own helper for control plugins sends the response to every subscriber of its topic. */
int control_reply(const char *clientid, const char *response)
{
    return mosquitto_broker_publish_copy(clientid, TOPIC "/response", (int)strlen(response), response, 0, false, NULL);
}

static int refuse(struct control *control, const char *clientid, instant_t now)
{
    if (now >= control->log_refusal_at) {
        control->log_refusal_at = now + REFUSAL_LOG_INTERVAL;
        lanes_log(MOSQ_LOG_NOTICE, "Refused a command from client %s, whose user is not a control_user.", clientid);
    }
    return control_reply(clientid, REFUSAL);
}

static int on_request(int event, void *event_data, void *userdata)
{
    (void)event;
    const struct mosquitto_evt_control *request = event_data;
    struct lanes *lanes = userdata;
    struct control *control = lanes->control;
    const struct command_target target = {lanes,           has_client, take_snapshot, settings_write,
                                          settings_change, release,    backup_begin,  bridges_command};
    const char *clientid = mosquitto_client_id(request->client);

    /* A reply with no client id would go to everyone. */
    if (!clientid)
        return MOSQ_ERR_SUCCESS;
    lanes_read_clock(lanes);
    control->clientid = clientid;
    control->user = mosquitto_client_username(request->client);
    if (!may_control(control))
        return refuse(control, clientid, lanes->now);

    char *response = command_run(&target, request->payload, request->payloadlen);
    int error = !response ? MOSQ_ERR_NOMEM : *response ? control_reply(clientid, response) : MOSQ_ERR_SUCCESS;
    free(response);
    return error;
}

static int start(struct lanes *lanes)
{
    int error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_CONTROL, on_request, TOPIC, lanes);
    /* A broker that was built without $CONTROL still runs, if nobody is meant to use it. */
    return error == MOSQ_ERR_NOT_SUPPORTED && !lanes->control->users.count ? MOSQ_ERR_SUCCESS : error;
}

const struct module control_module = {.state = SLOT(lanes, control), .options = control_options, .start = start};
