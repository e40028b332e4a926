#include "broker/subscriber.h"

#include <stdlib.h>
#include <strings.h>
#include <utlist.h>

#include "broker/bridges.h"
#include "broker/discards.h"
#include "broker/memory.h"
#include "broker/socket.h"
#include "broker/status.h"
#include "broker/sync.h"

static void decision_due(struct timer *timer)
{
    subscriber_reconsider(container_of(timer, struct subscriber, decision_timer));
}

struct subscriber *subscriber_new(struct lanes *lanes, struct mosquitto *client)
{
    struct subscriber *subscriber = mosquitto_calloc(1, sizeof *subscriber);
    if (!subscriber)
        return NULL;
    subscriber->lanes = lanes;
    subscriber->client = client;
    subscriber->decision_timer.fire = decision_due;
    link_init(&subscriber->link);
    discards_start(subscriber);
    DL_APPEND(lanes->subscribers, subscriber);
    lanes->subscriber_count++;
    bridges_session_new(subscriber);
    return subscriber;
}

void subscriber_free(struct subscriber *subscriber)
{
    struct lanes *lanes = subscriber->lanes;
    catchup_session_free(subscriber);
    bridges_session_free(subscriber);
    discards_stop(subscriber);
    status_forget(subscriber);
    memory_session_ended(subscriber);
    DL_DELETE(lanes->subscribers, subscriber);
    lanes->subscriber_count--;
    mosquitto_free(subscriber);
}

static duration_t requested_threshold(const struct subscriber *subscriber, const mosquitto_property *properties)
{
    struct options parsed = {0};
    char *name, *value, error[OPTION_ERROR_SIZE];
    for (bool skip = false;
         (properties = mosquitto_property_read_string_pair(properties, MQTT_PROP_USER_PROPERTY, &name, &value, skip));
         skip = true) {
        if (name && strcasecmp(name, "threshold_l") == 0 && !options_set(&parsed, name, value ? value : "", error))
            lanes_log(MOSQ_LOG_WARNING, "Ignoring a CONNECT property of client %s. %s", subscriber_id(subscriber),
                      error);
        mosquitto_free(name);
        mosquitto_free(value);
    }
    return parsed.policy.threshold_l;
}

void subscriber_connected(struct subscriber *subscriber, const mosquitto_property *properties)
{
    lanes_read_clock(subscriber->lanes);
    subscriber->own_threshold_l = requested_threshold(subscriber, properties);
    subscriber->online = true;
    subscriber->lanes->online_count++;
    subscriber->large_in_socket = false;
    subscriber->own_queue = (struct own_queue){0};
    subscriber->link_clear_at = 0;
    subscriber->wait_reason = WAIT_NONE;
    socket_prepare(mosquitto_client_socket(subscriber->client));
    measure_start(subscriber);
    pacing_join(subscriber);
    memory_connected(subscriber);
    catchup_connected(subscriber);
    bridges_connected(subscriber, properties);
}

void subscriber_disconnected(struct subscriber *subscriber)
{
    struct lanes *lanes = subscriber->lanes;
    catchup_disconnected(subscriber);
    measure_stop(subscriber);
    pacing_leave(subscriber);
    memory_disconnected(subscriber);
    if (subscriber->peer)
        bridges_disconnected(subscriber);
    timer_cancel(&lanes->timers, &subscriber->decision_timer);
    lanes->congested_count -= subscriber->congested;
    subscriber->congested = false;
    subscriber->online = false;
    lanes->online_count--;
}

const char *subscriber_id(const struct subscriber *subscriber)
{
    const char *id = mosquitto_client_id(subscriber->client);
    return id ? id : "";
}

struct policy_settings subscriber_settings(const struct subscriber *subscriber)
{
    const struct overrides *own = &subscriber->overrides;
    struct policy_settings settings = subscriber->lanes->options.policy;
    if (subscriber->own_threshold_l)
        settings.threshold_l = subscriber->own_threshold_l;
    if (own->policy)
        settings.policy = own->values.policy;
    if (own->threshold_l)
        settings.threshold_l = own->values.threshold_l;
    if (own->probe_interval)
        settings.probe_interval = own->values.probe_interval;
    if (own->max_hold)
        settings.max_hold = own->values.max_hold;
    if (own->congestion_duration)
        settings.congestion_duration = own->values.congestion_duration;
    return settings;
}

struct session_limits subscriber_limits(const struct subscriber *subscriber)
{
    struct mosquitto_queue_limits limits;
    mosquitto_client_limits(subscriber->client, &limits);
    return (struct session_limits){
        .queued_messages = (uint64_t)limits.max_queued_messages,
        .queued_bytes = limits.max_queued_bytes,
        /* With no limit set, the packet ids are one. */
        .window_messages = limits.max_inflight_messages ? (uint64_t)limits.max_inflight_messages : UINT16_MAX,
        .window_bytes = limits.max_inflight_bytes,
        .socket_bytes = subscriber->lanes->stock_socket_bytes,
        .online = subscriber->online,
    };
}

enum wait_reason subscriber_wait_reason(const struct subscriber *subscriber)
{
    if (!subscriber->queue.large)
        return WAIT_NONE;
    if (!subscriber->online)
        return WAIT_OFFLINE;
    /* Mosquitto does not ask for a decision while the socket is full. */
    return subscriber->wait_reason == WAIT_NONE ? WAIT_SOCKET : subscriber->wait_reason;
}

static void log_onset(const struct subscriber *subscriber, duration_t configured)
{
    const struct link_estimate *link = &subscriber->link;
    duration_t latest = link_latest(link, subscriber->lanes->now), threshold = link_threshold(link, configured);
    if (link->transfers.slow && !link->probes.slow)
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is congested (%.0f bytes/s, normally %.0f).", subscriber_id(subscriber),
                  1.0 / link->transfers.latest_s_per_byte, link_rate_bytes_per_s(link));
    else
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is congested (round trip %.3f s, threshold %.3f s).",
                  subscriber_id(subscriber), to_seconds(latest), to_seconds(threshold));
}

static void note_congestion(struct subscriber *subscriber)
{
    struct lanes *lanes = subscriber->lanes;
    duration_t configured = subscriber_settings(subscriber).threshold_l;
    link_set_threshold(&subscriber->link, configured);
    measure_check_probe(subscriber);
    if (link_congested(&subscriber->link, configured, lanes->now) == subscriber->congested)
        return;

    subscriber->congested = !subscriber->congested;
    if (subscriber->congested) {
        lanes->congested_count++;
        subscriber->congested_at = lanes->now;
        log_onset(subscriber, configured);
    } else {
        lanes->congested_count--;
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is no longer congested (after %.1f s).", subscriber_id(subscriber),
                  to_seconds(lanes->now - subscriber->congested_at));
    }
}

void subscriber_reconsider(struct subscriber *subscriber)
{
    if (!subscriber->online)
        return;
    note_congestion(subscriber);
    mosquitto_client_wake(subscriber->client);
}

void subscriber_release(struct subscriber *subscriber)
{
    subscriber->released_through = subscriber->queue.last_sequence;
    subscriber_reconsider(subscriber);
}
