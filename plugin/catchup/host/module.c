/* Joins a device's connection to its protocol: opting in, what it sends, what it is told, and the log. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "catchup/host/catchup.h"
#include "catchup/options.h"

/* Eight devices at the largest window. More share it, and it is at most this part of the memory budget. */
#define WINDOWS_BYTES (8 * CATCHUP_WINDOW_MAX_BYTES)
#define WINDOWS_PART 8
/* What a PUBLISH adds to its topic and payload: 12 bytes at most, and some room for properties. */
#define PUBLISH_OVERHEAD_BYTES 64
#define WARNING_INTERVAL (10 * SECOND)

static void log_progress(struct device *device)
{
    struct catchup_part *part = device->part;
    instant_t now = device->catchup->lanes->now;
    bool is_current = device->protocol.phase == CATCHUP_CURRENT;
    if (!part->behind_since && !is_current && device->protocol.records_left) {
        part->behind_since = now;
        part->recovered = part->missing = 0;
        lanes_log(MOSQ_LOG_NOTICE, "Device %s is catching up on at most %" PRIu64 " records.", device->client_id,
                  device->protocol.records_left);
    } else if (part->behind_since && is_current) {
        lanes_log(MOSQ_LOG_NOTICE, "Device %s has caught up: %" PRIu64 " records in %.1f s, and %" PRIu64 " missing.",
                  device->client_id, part->recovered, to_seconds(now - part->behind_since), part->missing);
        part->behind_since = 0;
    }
}

void catchup_device_changed(struct device *device)
{
    timer_set(&device->catchup->lanes->timers, &device->part->device_timer, device->protocol.deadline);
    catchup_unpack_update(device);
    log_progress(device);
}

static bool may_warn(struct catchup_part *part)
{
    instant_t now = part->session->lanes->now;
    if (now < part->next_warning)
        return false;
    part->next_warning = now + WARNING_INTERVAL;
    return true;
}

static void on_request(struct catchup_device *protocol, const struct catchup_request *request)
{
    (void)request;
    struct catchup_part *part = device_of(protocol)->part;
    /* Each request says everything, so only the latest is sent. */
    part->request_unsent = true;
    mosquitto_client_wake(part->session->client);
}

static void on_refusal(struct catchup_device *protocol, const struct catchup_refusal *refusal,
                       const struct catchup_header *header)
{
    struct device *device = device_of(protocol);
    struct catchup_part *part = device->part;
    if (may_warn(part))
        lanes_log(MOSQ_LOG_WARNING, "Refused data from device %s as %s, at record %" PRIu64 ": %s.", device->client_id,
                  catchup_reason_name(refusal->reason), refusal->record, refusal->detail);
    if (!part->unsent_refusals)
        part->unsent_refusals = calloc(CATCHUP_UNSENT_REFUSALS, sizeof(*part->unsent_refusals));
    if (part->unsent_refusals && part->unsent_refusal_count < CATCHUP_UNSENT_REFUSALS)
        part->unsent_refusals[part->unsent_refusal_count++] = (struct catchup_refused){*refusal, *header};
    mosquitto_client_wake(part->session->client);
}

static void on_missing(struct catchup_device *protocol, uint64_t count, uint64_t through)
{
    struct device *device = device_of(protocol);
    device->part->missing += count;
    if (may_warn(device->part))
        lanes_log(MOSQ_LOG_WARNING, "Device %s no longer has %" PRIu64 " of its records up to number %" PRIu64 ".",
                  device->client_id, count, through);
}

static void on_history_ends(struct catchup_device *protocol)
{
    struct device *device = device_of(protocol);
    if (protocol->history && may_warn(device->part))
        lanes_log(MOSQ_LOG_NOTICE, "Device %s has started a new history.", device->client_id);
    catchup_pace_forget(&device->source);
}

static void send_notice(const struct catchup_part *part, const char *text, size_t length)
{
    /* If this fails, the request is made again when it goes unanswered. */
    mosquitto_client_send(part->session->client, part->request_topic, text, (uint32_t)length, 0, NULL);
}

static bool send_notices(struct session *session)
{
    struct catchup_part *part = session->catchup;
    if (!part)
        return false;
    char text[CATCHUP_NOTICE_BYTES];
    for (size_t i = 0; i < part->unsent_refusal_count; i++) {
        const struct catchup_refused *refused = &part->unsent_refusals[i];
        send_notice(part, text, catchup_write_refusal(text, &refused->refusal, &refused->header));
    }
    part->unsent_refusal_count = 0;
    if (part->request_unsent)
        send_notice(part, text, catchup_write_request(text, &part->device->protocol.request));
    part->request_unsent = false;
    return false;
}

static void detach(struct catchup_part *part)
{
    struct device *device = part->device;
    if (!device)
        return;
    timer_cancel(&part->session->lanes->timers, &part->device_timer);
    part->device = NULL;
    part->request_unsent = false;
    part->unsent_refusal_count = 0;
    part->behind_since = 0;

    catchup_device_close(&device->protocol);
    catchup_unpack_update(device);
    device->part = NULL;
    devices_give_back(device);
}

static size_t max_batch_bytes(const struct catchup_part *part)
{
    size_t packet_bytes = mosquitto_max_packet_size();
    size_t overhead_bytes = strlen(part->request_topic) + PUBLISH_OVERHEAD_BYTES;
    if (packet_bytes == 0)
        return CATCHUP_BATCH_MAX_BYTES;
    return packet_bytes > overhead_bytes ? packet_bytes - overhead_bytes : 0;
}

static struct device *take_device(const struct session *session)
{
    /* With the user name in the key, someone who takes over a client id cannot spoil its owner's cursor. */
    const char *username = mosquitto_client_username(session->client);
    struct device *device;
    /* A connection that was taken over may not have been closed yet. Detaching it can free the device. */
    while ((device = devices_take(session->lanes->catchup, username ? username : "", session_id(session))) &&
           device->part)
        detach(device->part);
    return device;
}

static void open_device(struct catchup_part *part)
{
    struct session *session = part->session;
    if (!part->device) {
        part->device = take_device(session);
        if (!part->device) {
            lanes_log(MOSQ_LOG_ERR, "Out of memory: device %s is not asked for its records.", session_id(session));
            return;
        }
        part->device->part = part;
    }
    catchup_device_open(&part->device->protocol, max_batch_bytes(part), lanes_read_clock(session->lanes));
    catchup_device_changed(part->device);
}

/* Returns the subscriber's request topic if it is subscribed to it, for the caller to free. */
static char *subscribed_request_topic(const struct session *session)
{
    const char *id = session_id(session);
    char *topic;
    if (mosquitto_client_sub_count(session->client) == 0 || strpbrk(id, "+#") ||
        asprintf(&topic, CATCHUP_PREFIX "%s/req", id) < 0)
        return NULL;
    if (mosquitto_client_subscription_qos(session->client, topic) >= 0)
        return topic;
    free(topic);
    return NULL;
}

static void follow_subscription(struct session *session)
{
    char *topic = subscribed_request_topic(session);
    struct catchup_part *part = topic ? catchup_part_of(session) : session->catchup;
    if (!part) {
        free(topic);
        return;
    }
    timer_cancel(&session->lanes->timers, &part->subscription_timer);
    free(part->request_topic);
    part->request_topic = topic;
    if (topic)
        open_device(part);
    else
        detach(part);
}

static void subscription_changed(struct timer *timer)
{
    follow_subscription(container_of(timer, struct catchup_part, subscription_timer)->session);
}

static void device_due(struct timer *timer)
{
    struct device *device = container_of(timer, struct catchup_part, device_timer)->device;
    catchup_device_expire(&device->protocol, device->catchup->lanes->now);
    catchup_device_changed(device);
}

struct catchup_part *catchup_part_of(struct session *session)
{
    if (!session->catchup && (session->catchup = calloc(1, sizeof(*session->catchup)))) {
        session->catchup->session = session;
        session->catchup->subscription_timer.fire = subscription_changed;
        session->catchup->device_timer.fire = device_due;
    }
    return session->catchup;
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    follow_subscription(session);
}

static void on_subscribes(struct session *session, const struct mosquitto_subscription *subscription, bool added)
{
    (void)added;
    /* Not a prefix test, since a mount point may come first. */
    if (strstr(subscription->topic_filter, CATCHUP_PREFIX) && catchup_part_of(session))
        timer_set(&session->lanes->timers, &session->catchup->subscription_timer, session->lanes->now);
}

static void on_disconnected(struct session *session)
{
    if (!session->catchup)
        return;
    timer_cancel(&session->lanes->timers, &session->catchup->subscription_timer);
    detach(session->catchup);
}

static void on_ended(struct session *session)
{
    struct catchup_part *part = session->catchup;
    if (!part)
        return;
    on_disconnected(session);
    catchup_unpack_stop_following(part);
    free(part->unsent_refusals);
    free(part->request_topic);
    free(part);
    session->catchup = NULL;
}

/* False unless the topic is one on which this very client may speak. */
static bool kind_of_topic(const char *topic, const char *client_id, enum catchup_kind *kind)
{
    static const char *const endings[] = {[CATCHUP_LIVE] = "/live", [CATCHUP_REP] = "/rep", [CATCHUP_END] = "/end"};
    const char *rest = topic + strlen(CATCHUP_PREFIX);
    size_t id_length = strlen(client_id);
    if (strncmp(rest, client_id, id_length) != 0)
        return false;
    for (*kind = CATCHUP_LIVE; *kind <= CATCHUP_END; (*kind)++) {
        if (strcmp(rest + id_length, endings[*kind]) == 0)
            return true;
    }
    return false;
}

static int on_publish(void *userdata, struct mosquitto *client, const struct mosquitto_base_msg *msg,
                      uint8_t *reason_code)
{
    struct catchup *catchup = userdata;
    struct session *session = mosquitto_client_session(client);
    instant_t now = lanes_read_clock(catchup->lanes);
    /* The SUBSCRIBE may have come in this same loop turn. */
    if (session && session->catchup && timer_is_set(&catchup->lanes->timers, &session->catchup->subscription_timer))
        follow_subscription(session);

    struct catchup_part *part = session ? catchup_part_of(session) : NULL;
    struct device *device = part ? part->device : NULL;
    enum catchup_kind kind;
    if (!device || !kind_of_topic(msg->topic, device->client_id, &kind)) {
        struct catchup_refusal refusal = {CATCHUP_WRONG_TOPIC, 0,
                                          "a device may use live, rep and end under its own client id"};
        catchup->host.counters.batches_refused++;
        *reason_code = MQTT_RC_NOT_AUTHORIZED;
        if (device)
            on_refusal(&device->protocol, &refusal, &(struct catchup_header){0});
        else if (part && may_warn(part))
            lanes_log(MOSQ_LOG_WARNING,
                      "Refused data from client %s, which is not subscribed to " CATCHUP_PREFIX "%s/req.",
                      session_id(session), session_id(session));
        return MOSQ_ERR_SUCCESS;
    }

    struct catchup_bytes message = {msg->payload, msg->payloadlen};
    if (!catchup_device_receive(&device->protocol, kind, message, (uint64_t)calendar_ms(), now))
        *reason_code = MQTT_RC_PAYLOAD_FORMAT_INVALID;
    if (kind == CATCHUP_LIVE)
        devices_changed(device);
    catchup_device_changed(device);
    return MOSQ_ERR_SUCCESS;
}

static void apply_options(struct lanes *lanes)
{
    lanes->catchup->host.budget_bytes = least(lanes->memory->budget.budget_bytes / WINDOWS_PART, WINDOWS_BYTES);
    lanes->catchup->pace.patience = lanes->catchup->patience;
}

static int start(struct lanes *lanes)
{
    struct catchup *catchup = lanes->catchup;
    catchup->lanes = lanes;
    catchup->host = (struct catchup_host){
        .check_text = catchup_check_text,
        .publish = catchup_publish,
        .send_request = on_request,
        .send_refusal = on_refusal,
        .missing = on_missing,
        .history_ends = on_history_ends,
        .total_bytes = &lanes->memory->bridge_bytes,
        /* So that an answer resent across a restart is not taken for the answer to a new request. */
        .last_request_id = (uint32_t)calendar_ms(),
    };
    catchup_unpack_start(catchup);
    apply_options(lanes);
    if (!devices_start(catchup))
        return MOSQ_ERR_UNKNOWN;
    return mosquitto_intercept_register(lanes->identifier, CATCHUP_PREFIX, on_publish, catchup);
}

static void stop(struct lanes *lanes)
{
    catchup_unpack_stop(lanes->catchup);
    devices_stop(lanes->catchup);
}

/* Only the broker speaks under the prefix. A PUBLISH there is intercepted, but a Will or a remapped topic is not. */
static bool is_forged(const struct mosquitto_entry_info *info)
{
    const char *topic = info->msg->topic;
    return (topic[0] == '$' || info->is_will || info->on_subscribe) && strstr(topic, CATCHUP_PREFIX);
}

static bool has_records(const struct session *session)
{
    return session->catchup && session->catchup->follower.records > 0;
}

const struct module catchup_module = {
    .state = SLOT(lanes, catchup),
    .options = catchup_options,
    .start = start,
    .stop = stop,
    .reconfigured = apply_options,
    .committed = catchup_committed,
    .connected = on_connected,
    .subscribes = on_subscribes,
    .disconnected = on_disconnected,
    .ended = on_ended,
    .follows = has_records,
    .forbids = is_forged,
    .send = send_notices,
    .removed = catchup_removed,
};
