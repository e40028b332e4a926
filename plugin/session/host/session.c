#include "session/host/session.h"

#include <inttypes.h>
#include <stdalign.h>
#include <strings.h>
#include <utlist.h>

#include "session/host/socket.h"

/* A session's first discard is logged at once, and further ones are summed over this long. */
#define LOG_INTERVAL (10 * SECOND)

static bool log_new_discards(struct session *session)
{
    bool any = false;
    for (enum discard_reason reason = 0; reason < DISCARD_REASON_COUNT; reason++) {
        uint64_t total = session->counters.discarded[reason];
        uint64_t count = total - session->logged_discards[reason];
        if (count == 0)
            continue;
        session->logged_discards[reason] = total;
        any = true;
        lanes_log(MOSQ_LOG_NOTICE, "Discarded %" PRIu64 " message(s) for client %s: %s; %" PRIu64 " so far.", count,
                  session_id(session), discard_reason_text(reason), total);
    }
    return any;
}

static void log_due(struct timer *timer)
{
    struct session *session = container_of(timer, struct session, discard_timer);
    if (log_new_discards(session))
        timer_set(&session->lanes->timers, timer, session->lanes->now + LOG_INTERVAL);
}

static void count_discards(struct session *session, enum discard_reason reason, uint64_t count, const char *topic)
{
    struct lanes *lanes = session->lanes;
    struct mosquitto_client_terms terms = {0};
    if (session->outlet)
        mosquitto_client_terms(session->client, &terms);
    const char *name = terms.bridge_name ? terms.bridge_name : session_id(session);
    discards_note(&lanes->discards, &(struct discard){session, name, topic, session->outlet, reason, count},
                  lanes->now);
    session->counters.discarded[reason] += count;
    lanes->counters.discarded[reason] += count;
    if (!timer_is_set(&lanes->timers, &session->discard_timer))
        timer_set(&lanes->timers, &session->discard_timer, lanes->now);
}

void session_count_discards(struct session *session, enum discard_reason reason, uint64_t count)
{
    count_discards(session, reason, count, NULL);
}

void session_count_discard(struct session *session, enum discard_reason reason, const char *topic)
{
    count_discards(session, reason, 1, topic);
}

static size_t aligned(size_t bytes)
{
    return (bytes + alignof(uint64_t) - 1) / alignof(uint64_t) * alignof(uint64_t);
}

/* The parts follow the session in one allocation. */
void *session_new(void *userdata, struct mosquitto *client)
{
    struct lanes *lanes = userdata;
    size_t bytes = sizeof(struct session);
    for (size_t i = 0; i < lanes->all.count; i++)
        bytes += aligned(lanes->all.modules[i]->part.bytes);
    struct session *session = mosquitto_calloc(1, bytes);
    if (!session)
        return NULL;
    *session = (struct session){.lanes = lanes, .client = client, .discard_timer.fire = log_due};
    char *part = (char *)(session + 1);
    for (size_t i = 0; i < lanes->all.count; i++) {
        struct slot slot = lanes->all.modules[i]->part;
        if (slot.bytes) {
            *(void **)(void *)((char *)session + slot.offset) = part;
            *(struct session **)(void *)part = session;
            part += aligned(slot.bytes);
        }
    }
    DL_APPEND(lanes->sessions, session);
    lanes->session_count++;
    TELL(lanes->started, began, session);
    return session;
}

void session_moved(void *session, struct mosquitto *client)
{
    ((struct session *)session)->client = client;
}

void session_free(void *context)
{
    struct session *session = context;
    struct lanes *lanes = session->lanes;
    TELL_IN_REVERSE(lanes->started, ended, session);
    log_new_discards(session);
    timer_cancel(&lanes->timers, &session->discard_timer);
    DL_DELETE(lanes->sessions, session);
    lanes->session_count--;
    mosquitto_free(session);
}

void session_connected(void *context, const mosquitto_property *properties)
{
    struct session *session = context;
    lanes_read_clock(session->lanes);
    session->online = true;
    session->lanes->online_count++;
    socket_prepare(mosquitto_client_socket(session->client));
    TELL(session->lanes->started, connected, session, properties);
}

void session_disconnected(void *context)
{
    struct session *session = context;
    TELL_IN_REVERSE(session->lanes->started, disconnected, session);
    session->online = false;
    session->lanes->online_count--;
}

int session_subscribes(int event, void *event_data, void *lanes)
{
    const struct mosquitto_evt_subscribe *adding = event_data;
    const struct mosquitto_evt_unsubscribe *removing = event_data;
    bool added = event == MOSQ_EVT_SUBSCRIBE;
    struct session *session = mosquitto_client_session(added ? adding->client : removing->client);
    if (session)
        TELL(((struct lanes *)lanes)->started, subscribes, session, added ? &adding->data : &removing->data, added);
    return MOSQ_ERR_SUCCESS;
}

struct session *session_by_id(const char *client_id)
{
    struct mosquitto *client = client_id ? mosquitto_client(client_id) : NULL;
    return client ? mosquitto_client_session(client) : NULL;
}

const char *session_id(const struct session *session)
{
    const char *id = mosquitto_client_id(session->client);
    return id ? id : "";
}

struct session_limits session_limits(const struct session *session)
{
    struct mosquitto_queue_limits limits;
    mosquitto_client_limits(session->client, &limits);
    return (struct session_limits){
        .queued_messages = (uint64_t)limits.max_queued_messages,
        .queued_bytes = limits.max_queued_bytes,
        /* With no limit set, the packet ids are one. */
        .window_messages = limits.max_inflight_messages ? (uint64_t)limits.max_inflight_messages : UINT16_MAX,
        .window_is_unset = limits.max_inflight_messages == 0,
        .window_bytes = limits.max_inflight_bytes,
        .socket_bytes = session->lanes->stock_socket_bytes,
        /* As in stock, a client's own Will still finds it connected. */
        .online = session->online || mosquitto_client_socket(session->client) >= 0,
    };
}

char *next_user_property(const mosquitto_property **properties, const char *wanted)
{
    char *name, *value;
    while ((*properties =
                mosquitto_property_read_string_pair(*properties, MQTT_PROP_USER_PROPERTY, &name, &value, false))) {
        bool found = name && strcasecmp(name, wanted) == 0;
        *properties = mosquitto_property_next(*properties);
        mosquitto_free(name);
        if (found)
            return value ? value : mosquitto_strdup("");
        mosquitto_free(value);
    }
    return NULL;
}
