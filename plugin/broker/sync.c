/* Joins a device's connection to its protocol: opting in, what it sends, what it is told, and the log. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "broker/memory.h"
#include "broker/sync_state.h"

/* Eight devices at the largest window. More share it, and it is at most this part of the memory budget. */
#define WINDOWS_BYTES (8 * CATCHUP_WINDOW_MAX_BYTES)
#define WINDOWS_PART 8
/* What a PUBLISH adds to its topic and payload: 12 bytes at most, and some room for properties. */
#define PUBLISH_OVERHEAD_BYTES 64
#define WARNING_INTERVAL (10 * SECOND)

static uint64_t wall_clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static void log_progress(struct device *device)
{
    struct catchup_session *session = device->session;
    instant_t now = device->catchup->lanes->now;
    bool is_current = device->protocol.phase == CATCHUP_CURRENT;
    if (!session->behind_since && !is_current && device->protocol.records_left) {
        session->behind_since = now;
        session->recovered = session->missing = 0;
        lanes_log(MOSQ_LOG_NOTICE, "Device %s is catching up on at most %" PRIu64 " records.", device->client_id,
                  device->protocol.records_left);
    } else if (session->behind_since && is_current) {
        lanes_log(MOSQ_LOG_NOTICE, "Device %s has caught up: %" PRIu64 " records in %.1f s, and %" PRIu64 " missing.",
                  device->client_id, session->recovered, to_seconds(now - session->behind_since), session->missing);
        session->behind_since = 0;
    }
}

void catchup_device_changed(struct device *device)
{
    timer_set(&device->catchup->lanes->timers, &device->session->device_timer, device->protocol.deadline);
    catchup_unpack_update(device);
    log_progress(device);
}

static bool may_warn(struct catchup_session *session)
{
    instant_t now = session->subscriber->lanes->now;
    if (now < session->next_warning)
        return false;
    session->next_warning = now + WARNING_INTERVAL;
    return true;
}

static void on_request(struct catchup_device *protocol, const struct catchup_request *request)
{
    (void)request;
    struct catchup_session *session = device_of(protocol)->session;
    /* Each request says everything, so only the latest is sent. */
    session->request_unsent = true;
    mosquitto_client_wake(session->subscriber->client);
}

static void on_refusal(struct catchup_device *protocol, const struct catchup_refusal *refusal,
                       const struct catchup_header *header)
{
    struct device *device = device_of(protocol);
    struct catchup_session *session = device->session;
    if (may_warn(session))
        lanes_log(MOSQ_LOG_WARNING, "Refused data from device %s as %s, at record %" PRIu64 ": %s.", device->client_id,
                  catchup_reason_name(refusal->reason), refusal->record, refusal->detail);
    if (!session->unsent_refusals)
        session->unsent_refusals = calloc(CATCHUP_UNSENT_REFUSALS, sizeof(*session->unsent_refusals));
    if (session->unsent_refusals && session->unsent_refusal_count < CATCHUP_UNSENT_REFUSALS)
        session->unsent_refusals[session->unsent_refusal_count++] = (struct catchup_refused){*refusal, *header};
    mosquitto_client_wake(session->subscriber->client);
}

static void on_missing(struct catchup_device *protocol, uint64_t count, uint64_t through)
{
    struct device *device = device_of(protocol);
    device->session->missing += count;
    if (may_warn(device->session))
        lanes_log(MOSQ_LOG_WARNING, "Device %s no longer has %" PRIu64 " of its records up to number %" PRIu64 ".",
                  device->client_id, count, through);
}

static void on_history_ends(struct catchup_device *protocol)
{
    struct device *device = device_of(protocol);
    if (protocol->history && may_warn(device->session))
        lanes_log(MOSQ_LOG_NOTICE, "Device %s has started a new history.", device->client_id);
    catchup_pace_forget(&device->source);
}

static void send_notice(const struct catchup_session *session, const char *text, size_t length)
{
    /* If this fails, the request is made again when it goes unanswered. */
    mosquitto_client_send(session->subscriber->client, session->request_topic, text, (uint32_t)length, 0, NULL);
}

void catchup_send_notices(struct subscriber *subscriber)
{
    struct catchup_session *session = subscriber->catchup;
    char text[CATCHUP_NOTICE_BYTES];
    for (size_t i = 0; i < session->unsent_refusal_count; i++) {
        const struct catchup_refused *refused = &session->unsent_refusals[i];
        send_notice(session, text, catchup_write_refusal(text, &refused->refusal, &refused->header));
    }
    session->unsent_refusal_count = 0;
    if (session->request_unsent)
        send_notice(session, text, catchup_write_request(text, &session->device->protocol.request));
    session->request_unsent = false;
}

static void detach(struct catchup_session *session)
{
    struct device *device = session->device;
    if (!device)
        return;
    timer_cancel(&session->subscriber->lanes->timers, &session->device_timer);
    session->device = NULL;
    session->request_unsent = false;
    session->unsent_refusal_count = 0;
    session->behind_since = 0;

    catchup_device_close(&device->protocol);
    catchup_unpack_update(device);
    device->session = NULL;
    catchup_cursors_give_back(device);
}

static size_t max_batch_bytes(const struct catchup_session *session)
{
    size_t packet_bytes = mosquitto_max_packet_size();
    size_t overhead_bytes = strlen(session->request_topic) + PUBLISH_OVERHEAD_BYTES;
    if (packet_bytes == 0)
        return CATCHUP_BATCH_MAX_BYTES;
    return packet_bytes > overhead_bytes ? packet_bytes - overhead_bytes : 0;
}

static struct device *take_device(const struct subscriber *subscriber)
{
    /* With the user name in the key, someone who takes over a client id cannot spoil its owner's cursor. */
    const char *username = mosquitto_client_username(subscriber->client);
    struct device *device;
    /* A connection that was taken over may not have been closed yet. Detaching it can free the device. */
    while ((device = catchup_cursors_take(subscriber->lanes->catchup, username ? username : "",
                                          subscriber_id(subscriber))) &&
           device->session)
        detach(device->session);
    return device;
}

static void open_device(struct catchup_session *session)
{
    struct subscriber *subscriber = session->subscriber;
    if (!session->device) {
        session->device = take_device(subscriber);
        if (!session->device) {
            lanes_log(MOSQ_LOG_ERR, "Out of memory: device %s is not asked for its records.",
                      subscriber_id(subscriber));
            return;
        }
        session->device->session = session;
    }
    catchup_device_open(&session->device->protocol, max_batch_bytes(session), lanes_read_clock(subscriber->lanes));
    catchup_device_changed(session->device);
}

/* Returns the subscriber's request topic if it is subscribed to it, for the caller to free. */
static char *subscribed_request_topic(const struct subscriber *subscriber)
{
    const char *id = subscriber_id(subscriber);
    char *topic;
    if (mosquitto_client_sub_count(subscriber->client) == 0 || strpbrk(id, "+#") ||
        asprintf(&topic, CATCHUP_PREFIX "%s/req", id) < 0)
        return NULL;
    if (mosquitto_client_subscription_qos(subscriber->client, topic) >= 0)
        return topic;
    free(topic);
    return NULL;
}

static void follow_subscription(struct subscriber *subscriber)
{
    char *topic = subscribed_request_topic(subscriber);
    struct catchup_session *session = topic ? catchup_session_of(subscriber) : subscriber->catchup;
    if (!session) {
        free(topic);
        return;
    }
    timer_cancel(&subscriber->lanes->timers, &session->subscription_timer);
    free(session->request_topic);
    session->request_topic = topic;
    if (topic)
        open_device(session);
    else
        detach(session);
}

static void subscription_changed(struct timer *timer)
{
    follow_subscription(container_of(timer, struct catchup_session, subscription_timer)->subscriber);
}

static void device_due(struct timer *timer)
{
    struct device *device = container_of(timer, struct catchup_session, device_timer)->device;
    catchup_device_expire(&device->protocol, device->catchup->lanes->now);
    catchup_device_changed(device);
}

struct catchup_session *catchup_session_of(struct subscriber *subscriber)
{
    if (!subscriber->catchup && (subscriber->catchup = calloc(1, sizeof(*subscriber->catchup)))) {
        subscriber->catchup->subscriber = subscriber;
        subscriber->catchup->subscription_timer.fire = subscription_changed;
        subscriber->catchup->device_timer.fire = device_due;
    }
    return subscriber->catchup;
}

void catchup_connected(struct subscriber *subscriber)
{
    follow_subscription(subscriber);
}

void catchup_subscription_changes(struct subscriber *subscriber, const char *topic_filter)
{
    /* Not a prefix test, since a mount point may come first. */
    if (strstr(topic_filter, CATCHUP_PREFIX) && catchup_session_of(subscriber))
        timer_set(&subscriber->lanes->timers, &subscriber->catchup->subscription_timer, subscriber->lanes->now);
}

void catchup_disconnected(struct subscriber *subscriber)
{
    if (!subscriber->catchup)
        return;
    timer_cancel(&subscriber->lanes->timers, &subscriber->catchup->subscription_timer);
    detach(subscriber->catchup);
}

void catchup_session_free(struct subscriber *subscriber)
{
    struct catchup_session *session = subscriber->catchup;
    if (!session)
        return;
    catchup_disconnected(subscriber);
    catchup_unpack_stop_following(session);
    free(session->unsent_refusals);
    free(session->request_topic);
    free(session);
    subscriber->catchup = NULL;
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
    struct subscriber *subscriber = mosquitto_client_session(client);
    instant_t now = lanes_read_clock(catchup->lanes);
    /* The SUBSCRIBE may have come in this same loop turn. */
    if (subscriber && subscriber->catchup &&
        timer_is_set(&catchup->lanes->timers, &subscriber->catchup->subscription_timer))
        follow_subscription(subscriber);

    struct catchup_session *session = subscriber ? catchup_session_of(subscriber) : NULL;
    struct device *device = session ? session->device : NULL;
    enum catchup_kind kind;
    if (!device || !kind_of_topic(msg->topic, device->client_id, &kind)) {
        struct catchup_refusal refusal = {CATCHUP_WRONG_TOPIC, 0,
                                          "a device may use live, rep and end under its own client id"};
        catchup->host.counters.batches_refused++;
        *reason_code = MQTT_RC_NOT_AUTHORIZED;
        if (device)
            on_refusal(&device->protocol, &refusal, &(struct catchup_header){0});
        else if (session && may_warn(session))
            lanes_log(MOSQ_LOG_WARNING,
                      "Refused data from client %s, which is not subscribed to " CATCHUP_PREFIX "%s/req.",
                      subscriber_id(subscriber), subscriber_id(subscriber));
        return MOSQ_ERR_SUCCESS;
    }

    struct catchup_bytes message = {msg->payload, msg->payloadlen};
    if (!catchup_device_receive(&device->protocol, kind, message, wall_clock_ms(), now))
        *reason_code = MQTT_RC_PAYLOAD_FORMAT_INVALID;
    if (kind == CATCHUP_LIVE)
        catchup_cursors_changed(device);
    catchup_device_changed(device);
    return MOSQ_ERR_SUCCESS;
}

int catchup_start(struct lanes *lanes)
{
    struct catchup *catchup = lanes->catchup = calloc(1, sizeof(*catchup));
    if (!catchup)
        return MOSQ_ERR_NOMEM;
    catchup->lanes = lanes;
    uint64_t part_bytes = memory_figures(lanes).budget_bytes / WINDOWS_PART;
    catchup->host = (struct catchup_host){
        .check_text = catchup_check_text,
        .publish = catchup_publish,
        .send_request = on_request,
        .send_refusal = on_refusal,
        .missing = on_missing,
        .history_ends = on_history_ends,
        .budget_bytes = part_bytes < WINDOWS_BYTES ? part_bytes : WINDOWS_BYTES,
        /* So that an answer resent across a restart is not taken for the answer to a new request. */
        .last_request_id = (uint32_t)wall_clock_ms(),
    };
    catchup_unpack_start(catchup);
    if (!catchup_cursors_start(catchup))
        return MOSQ_ERR_UNKNOWN;
    return mosquitto_intercept_register(lanes->identifier, CATCHUP_PREFIX, on_publish, catchup);
}

void catchup_stop(struct lanes *lanes)
{
    if (!lanes->catchup)
        return;
    /* The journal writes all that it has as it closes. */
    catchup_committed(lanes, UINT64_MAX);
    timer_cancel(&lanes->timers, &lanes->catchup->unpack_timer);
    catchup_cursors_stop(lanes->catchup);
    free(lanes->catchup);
    lanes->catchup = NULL;
}

void catchup_read_counters(const struct lanes *lanes, struct catchup_counters *counters)
{
    *counters = lanes->catchup->host.counters;
}
