#include "broker/dispatch.h"

#include <time.h>

#include "broker/admission.h"
#include "broker/discards.h"
#include "broker/payloads.h"
#include "broker/socket.h"
#include "broker/sync.h"

bool dispatch_socket_clear(struct subscriber *subscriber)
{
    if (subscriber->large_in_socket)
        mosquitto_client_await_drain(subscriber->client);
    return !subscriber->large_in_socket;
}

void dispatch_drained(struct subscriber *subscriber)
{
    struct socket_state socket;
    subscriber->large_in_socket = false;
    /* With no small messages there is nobody to spare the queue. */
    if (!subscriber->queue.large || admission_small_per_s(subscriber) == 0 ||
        !socket_read_state(mosquitto_client_socket(subscriber->client), &socket))
        return;
    struct own_queue_reading reading = {
        .bytes_on_their_way = (uint64_t)later(0, (int64_t)socket.outstanding_bytes - socket.sacked_bytes),
        .bytes_per_s = (double)socket.delivery_bytes_per_s,
        .round_trip = socket.round_trip,
        .least_round_trip = socket.least_round_trip,
    };
    /* The loop may sleep this much too long. */
    duration_t wait = own_queue_length(&subscriber->own_queue, &reading) - 2 * MILLISECOND;
    if (wait > 0)
        subscriber->link_clear_at = lanes_read_clock(subscriber->lanes) + wait;
}

static struct entry *entry_of(struct queue_entry *queued)
{
    return container_of(queued, struct entry, queued);
}

/* A damaged payload is not waited for: Mosquitto discards it instead of sending it. */
static bool is_being_fetched(struct subscriber *subscriber, const struct queue_entry *queued)
{
    const struct mosquitto_base_msg *message = mosquitto_entry_message(container_of(queued, struct entry, queued));
    return message->paged && payloads_prepare(subscriber, message) == CACHE_NOT_YET;
}

static struct message_names names_of(struct queue_entry *queued)
{
    const struct mosquitto_base_msg *msg = mosquitto_entry_message(entry_of(queued));
    return (struct message_names){msg->topic, msg->source_id};
}

/* When a message expires, on our clock. Mosquitto counts it in whole seconds of the calendar. */
static instant_t expires_at(struct queue_entry *queued, instant_t now)
{
    int64_t expiry_time = mosquitto_entry_message(entry_of(queued))->expiry_time;
    return expiry_time ? now + (expiry_time + 1 - time(NULL)) * SECOND : NEVER;
}

/* Messages tied to an expired one should not have to wait until it would have been sent. */
static instant_t discard_expired_large(struct subscriber *subscriber)
{
    instant_t now = subscriber->lanes->now;
    while (subscriber->queue.large) {
        instant_t expiry = expires_at(subscriber->queue.large, now);
        if (expiry > now)
            return expiry;
        subscriber_discard(subscriber, entry_of(subscriber->queue.large), DISCARD_EXPIRED);
    }
    return NEVER;
}

static struct queue_entry *choose_between_lanes(struct subscriber *subscriber, int free_slots, instant_t expiry)
{
    struct queue_entry *large = subscriber->queue.large;
    measure_check_probe(subscriber);
    bool queueing = subscriber->lanes->now < subscriber->link_clear_at;
    struct situation situation = {
        .queue = &subscriber->queue,
        .allowance = &subscriber->allowance,
        .limits = subscriber_limits(subscriber),
        .link = &subscriber->link,
        .settings = subscriber_settings(subscriber),
        .small_per_s = admission_small_per_s(subscriber),
        .free_slots = free_slots,
        .large_bytes_in_flight = subscriber->large_bytes_in_flight,
        .large_in_socket = !dispatch_socket_clear(subscriber) || queueing,
        /* Holding must not be what fills memory. */
        .released_through = memory_is_full(subscriber->lanes->memory) ? INT64_MAX : subscriber->released_through,
        .now = subscriber->lanes->now,
    };
    situation.probe_awaited_until = measure_awaited_until(subscriber, &situation.settings);
    struct choice choice = choose(&situation);
    if (queueing)
        choice.until = earlier(choice.until, subscriber->link_clear_at);

    enum wait_reason reason = choice.large_waits;
    if (reason == WAIT_NONE && is_being_fetched(subscriber, large))
        reason = WAIT_SPOOL;
    /* Turns are not bounded by max_hold: the link is full meanwhile, and starting all at once would not help. */
    if (reason == WAIT_NONE && !choice.pressing && !pacing_request(subscriber, large->bytes, large->queued_at))
        reason = WAIT_SITE;
    subscriber->wait_reason = reason;
    timer_set(&subscriber->lanes->timers, &subscriber->decision_timer,
              reason == WAIT_NONE ? NEVER : earlier(choice.until, expiry));

    if (reason == WAIT_NONE) {
        subscriber->large_in_socket = true;
        pacing_start(subscriber, large->bytes);
        return large;
    }
    if (reason == WAIT_CONGESTION || reason == WAIT_PROBE || reason == WAIT_SITE)
        allowance_excuse_held(&subscriber->allowance);
    if (reason != WAIT_SITE && reason != WAIT_ORDER && reason != WAIT_SPOOL)
        pacing_withdraw(subscriber);
    return choice.small;
}

struct entry *dispatch_next(struct subscriber *subscriber, int free_slots)
{
    if (subscriber->catchup)
        catchup_send_notices(subscriber);
    instant_t expiry = discard_expired_large(subscriber);
    if (free_slots == 0)
        queue_let_qos0_pass(&subscriber->queue, names_of);
    struct queue_entry *chosen = queue_next_small(&subscriber->queue, free_slots > 0);
    if (measure_send_probe(subscriber, free_slots, chosen != NULL))
        return NULL;
    if (subscriber->queue.large)
        chosen = choose_between_lanes(subscriber, free_slots, expiry);
    if (!chosen || (chosen->lane == LANE_SMALL && is_being_fetched(subscriber, chosen)))
        return NULL;
    admission_start_sending(subscriber, entry_of(chosen));
    measure_sent(subscriber, entry_of(chosen));
    return entry_of(chosen);
}
