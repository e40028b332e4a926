#include "broker/scheduler.h"

#include "broker/admission.h"
#include "broker/bridges.h"
#include "broker/dispatch.h"
#include "broker/memory.h"
#include "broker/progress.h"
#include "broker/status.h"
#include "broker/sync.h"

static void *on_session_new(void *lanes, struct mosquitto *client)
{
    return subscriber_new(lanes, client);
}

static void on_session_moved(void *session, struct mosquitto *client)
{
    struct subscriber *subscriber = session;
    subscriber->client = client;
}

static void on_session_free(void *session)
{
    subscriber_free(session);
}

static void on_connected(void *session, const mosquitto_property *properties)
{
    subscriber_connected(session, properties);
}

static void on_disconnected(void *session)
{
    subscriber_disconnected(session);
}

static bool on_admit(void *session, void *entry, const struct mosquitto_entry_info *info)
{
    return admission_offer(session, entry, info);
}

static void *on_next(void *session, int free_slots)
{
    progress_watch(session);
    if (((struct subscriber *)session)->peer && bridges_send(session))
        return NULL;
    return dispatch_next(session, free_slots);
}

static void on_acked(void *session, void *entry)
{
    measure_acked(session, entry);
}

static void on_removed(void *session, void *entry, enum mosquitto_entry_end end)
{
    admission_removed(session, entry, end);
}

static void on_drained(void *session)
{
    dispatch_drained(session);
}

static int64_t on_turn(void *userdata)
{
    struct lanes *lanes = userdata;
    instant_t now = lanes_read_clock(lanes);
    memory_turn(lanes);
    instant_t next = timers_run(&lanes->timers, now);
    bool status_has_more = status_turn(lanes);
    lanes->may_have_slept = true;
    if (status_has_more)
        return 0;
    return next == NEVER ? -1 : next - now;
}

static int on_subscription(int event, void *event_data, void *userdata)
{
    (void)userdata;
    struct mosquitto *client = event == MOSQ_EVT_SUBSCRIBE ? ((struct mosquitto_evt_subscribe *)event_data)->client
                                                           : ((struct mosquitto_evt_unsubscribe *)event_data)->client;
    struct subscriber *subscriber = mosquitto_client_session(client);
    if (!subscriber)
        return MOSQ_ERR_SUCCESS;
    measure_subscriptions_changed(subscriber);
    const struct mosquitto_subscription *subscription = event == MOSQ_EVT_SUBSCRIBE
                                                            ? &((struct mosquitto_evt_subscribe *)event_data)->data
                                                            : &((struct mosquitto_evt_unsubscribe *)event_data)->data;
    catchup_subscription_changes(subscriber, subscription->topic_filter);
    bridges_subscription_changes(subscriber, subscription, event == MOSQ_EVT_SUBSCRIBE);
    return MOSQ_ERR_SUCCESS;
}

static const struct mosquitto_scheduler scheduler = {
    .version = MOSQ_SCHEDULER_VERSION,
    .entry_size = sizeof(struct entry),
    .session_new = on_session_new,
    .session_moved = on_session_moved,
    .session_free = on_session_free,
    .connected = on_connected,
    .disconnected = on_disconnected,
    .admit = on_admit,
    .next = on_next,
    .acked = on_acked,
    .removed = on_removed,
    .drained = on_drained,
    .turn = on_turn,
};

int scheduler_register(struct lanes *lanes)
{
    int error = mosquitto_scheduler_register(lanes->identifier, &scheduler, lanes);
    if (!error)
        error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_SUBSCRIBE, on_subscription, NULL, lanes);
    if (!error)
        error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_UNSUBSCRIBE, on_subscription, NULL, lanes);
    return error;
}
