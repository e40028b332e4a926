#include "broker/measure.h"

#include <stdlib.h>

#include "broker/dispatch.h"
#include "broker/socket.h"

/* More samples than this add cost and no knowledge. */
#define SAMPLE_INTERVAL (20 * MILLISECOND)

static void schedule(struct subscriber *subscriber)
{
    struct measure *measure = &subscriber->measure;
    struct policy_settings settings = subscriber_settings(subscriber);
    instant_t now = subscriber->lanes->now;
    instant_t next = prober_due(&measure->prober, &subscriber->link, settings.probe_interval);
    if (measure->probe_outstanding && !subscriber->congested)
        next = later(measure->probe_sent_at + link_threshold(&subscriber->link, settings.threshold_l) + 1,
                     now + later(SAMPLE_INTERVAL, (now - measure->probe_sent_at) / 4));
    else if (next <= now)
        next = NEVER;
    timer_set(&subscriber->lanes->timers, &measure->timer, next);
}

static void timer_due(struct timer *timer)
{
    struct subscriber *subscriber = container_of(timer, struct subscriber, measure.timer);
    subscriber_reconsider(subscriber);
    schedule(subscriber);
}

void measure_start(struct subscriber *subscriber)
{
    subscriber->measure = (struct measure){.timer.fire = timer_due, .subscriptions_changed = true};
    /* A new connection may well be on another link. */
    link_init(&subscriber->link);
    link_set_threshold(&subscriber->link, subscriber_settings(subscriber).threshold_l);
    struct socket_state socket;
    if (socket_read_state(mosquitto_client_socket(subscriber->client), &socket))
        link_path_rtt(&subscriber->link, socket.least_round_trip);
}

void measure_stop(struct subscriber *subscriber)
{
    timer_cancel(&subscriber->lanes->timers, &subscriber->measure.timer);
    subscriber->measure = (struct measure){0};
}

void measure_subscriptions_changed(struct subscriber *subscriber)
{
    subscriber->measure.subscriptions_changed = true;
}

void measure_saw_large(struct subscriber *subscriber)
{
    if (!subscriber->measure.prober.started)
        return;
    prober_saw_large(&subscriber->measure.prober, subscriber->lanes->now);
    schedule(subscriber);
}

static void start_or_stop_probing(struct subscriber *subscriber)
{
    struct lanes *lanes = subscriber->lanes;
    struct prober *prober = &subscriber->measure.prober;
    bool wanted = mosquitto_client_subscription_qos(subscriber->client, lanes->options.latency_topic) >= 1 &&
                  subscriber_limits(subscriber).window_messages > 1;
    if (wanted && !prober->started) {
        prober_start(prober, lanes->now);
        if (subscriber->queue.large)
            prober_saw_large(prober, lanes->now);
    } else if (!wanted && prober->started) {
        prober_stop(prober);
        link_probes_ended(&subscriber->link);
        subscriber_reconsider(subscriber);
    }
}

bool measure_send_probe(struct subscriber *subscriber, int free_slots, bool small_waiting)
{
    struct lanes *lanes = subscriber->lanes;
    struct measure *measure = &subscriber->measure;
    if (measure->subscriptions_changed) {
        measure->subscriptions_changed = false;
        start_or_stop_probing(subscriber);
    }
    /* The last slot is for small messages. */
    if (!measure->prober.started || measure->probe_outstanding || free_slots < 2)
        return false;
    duration_t interval = subscriber_settings(subscriber).probe_interval;
    instant_t due = prober_due(&measure->prober, &subscriber->link, interval);
    if (due > lanes->now || (small_waiting && lanes->now - due < interval) || !dispatch_socket_clear(subscriber))
        return false;

    uint32_t bytes = (uint32_t)lanes->options.probe_bytes;
    void *payload = calloc(1, bytes + 1);
    int error = payload
                    ? mosquitto_client_send(subscriber->client, lanes->options.latency_topic, payload, bytes, 1, NULL)
                    : MOSQ_ERR_NOMEM;
    free(payload);
    if (error) {
        prober_stop(&measure->prober);
        link_probes_ended(&subscriber->link);
        return false;
    }

    instant_t now = lanes_read_clock(lanes);
    measure->probe_outstanding = true;
    measure->probe_bytes = bytes;
    measure->probe_sent_at = now;
    subscriber->counters.probes++;
    lanes->counters.probes++;
    prober_sent(&measure->prober, now);
    link_probe_sent(&subscriber->link, now);
    struct socket_state socket;
    if (socket_read_state(mosquitto_client_socket(subscriber->client), &socket))
        link_probe_behind(&subscriber->link, socket.outstanding_bytes);
    schedule(subscriber);
    return true;
}

instant_t measure_awaited_until(const struct subscriber *subscriber, const struct policy_settings *settings)
{
    return prober_awaited_until(&subscriber->measure.prober, link_threshold(&subscriber->link, settings->threshold_l));
}

/* A round trip that includes our own queue says nothing about the link. */
static bool link_is_ours_alone(struct subscriber *subscriber)
{
    struct measure *measure = &subscriber->measure;
    struct socket_state socket;
    if (measure->large_may_be_ahead && !subscriber->large_in_socket)
        measure->large_may_be_ahead = socket_read_state(mosquitto_client_socket(subscriber->client), &socket) &&
                                      socket.outstanding_bytes > subscriber->lanes->options.rules.threshold_bytes;
    return !measure->large_may_be_ahead && !measure->probe_outstanding;
}

void measure_sent(struct subscriber *subscriber, const struct entry *entry)
{
    struct measure *measure = &subscriber->measure;
    if (entry->queued.needs_slot && !measure->timed && subscriber->lanes->now - measure->timed_at >= SAMPLE_INTERVAL) {
        measure->timed_at = lanes_read_clock(subscriber->lanes);
        if (link_is_ours_alone(subscriber))
            measure->timed = entry;
    }
    if (entry->queued.lane == LANE_LARGE)
        measure->large_may_be_ahead = true;
}

void measure_acked(struct subscriber *subscriber, const struct entry *entry)
{
    struct measure *measure = &subscriber->measure;
    if (entry && entry != measure->timed)
        return;
    instant_t now = lanes_read_clock(subscriber->lanes);
    if (entry) {
        link_acked(&subscriber->link, now, entry->queued.bytes, now - measure->timed_at);
    } else {
        measure->probe_outstanding = false;
        if (measure->prober.started) {
            prober_acked(&measure->prober);
            link_probe_acked(&subscriber->link, now, measure->probe_bytes, now - measure->probe_sent_at);
            if (subscriber->queue.large)
                prober_saw_large(&measure->prober, now);
        }
    }
    subscriber_reconsider(subscriber);
    schedule(subscriber);
}

void measure_forget(struct subscriber *subscriber, const struct entry *entry)
{
    if (subscriber->measure.timed == entry)
        subscriber->measure.timed = NULL;
}
