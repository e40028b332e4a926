#include "broker/dispatch.h"

#include <time.h>

#include "broker/admission.h"
#include "broker/discards.h"

bool dispatch_socket_clear(struct subscriber *subscriber)
{
    if (subscriber->large_in_socket)
        mosquitto_client_await_drain(subscriber->client);
    return !subscriber->large_in_socket;
}

static struct entry *entry_of(struct queue_entry *queued)
{
    return container_of(queued, struct entry, queued);
}

/* When a message expires, on our clock. Mosquitto counts it in whole seconds of the calendar. */
static instant_t expires_at(struct queue_entry *queued, instant_t now)
{
    int64_t expiry_time = mosquitto_entry_message(entry_of(queued))->expiry_time;
    return expiry_time ? now + (expiry_time + 1 - time(NULL)) * SECOND : NEVER;
}

/* Why we choose to keep a large message back, and until when at the latest. */
static enum wait_reason hold_reason(struct subscriber *subscriber, const struct queue_entry *large,
                                    const struct policy_settings *settings, instant_t *until)
{
    instant_t now = subscriber->lanes->now;
    instant_t awaited = measure_awaited_until(subscriber, settings);
    if (awaited > now && settings->policy != &policy_none) {
        *until = earlier(*until, awaited);
        return WAIT_PROBE;
    }
    measure_check_probe(subscriber);
    struct policy_question question = {
        .bytes = large->bytes,
        .waiting_since = large->queued_at,
        .small_per_s = admission_small_per_s(subscriber),
        .large_waiting = (uint32_t)subscriber->queue.load[LANE_LARGE].messages,
    };
    struct policy_decision decision = policy_decide(settings, &subscriber->link, &question, now);
    if (!decision.hold)
        return WAIT_NONE;
    *until = earlier(*until, decision.until);
    return WAIT_CONGESTION;
}

static enum wait_reason large_wait_reason(struct subscriber *subscriber, const struct queue_entry *small,
                                          int free_slots, instant_t *until)
{
    const struct queue_entry *large = queue_next_large(&subscriber->queue);
    if (!large)
        return WAIT_ORDER;
    struct policy_settings settings = subscriber_settings(subscriber);
    instant_t overdue_at = large->queued_at + settings.max_hold + 1;
    bool overdue = subscriber->lanes->now >= overdue_at;
    if (small && !queue_large_has_turn(&subscriber->queue, large, small, overdue))
        return WAIT_ORDER;
    if (!dispatch_socket_clear(subscriber))
        return WAIT_SOCKET;

    struct allowance_limits limits = subscriber_limits(subscriber);
    if (!overdue)
        *until = earlier(*until, overdue_at);
    int reserved_slots = !overdue && limits.window_messages > 1;
    if (large->needs_slot && free_slots <= reserved_slots)
        return WAIT_WINDOW;
    if (large->sequence <= subscriber->released_through || allowance_running_out(&subscriber->allowance, &limits))
        return WAIT_NONE;

    enum wait_reason reason = overdue ? WAIT_NONE : hold_reason(subscriber, large, &settings, until);
    /* Turns are not bounded by max_hold: the link is full meanwhile, and starting all at once would not help. */
    if (reason == WAIT_NONE && !pacing_request(subscriber, large->bytes, large->queued_at))
        reason = WAIT_SITE;
    if (reason != WAIT_NONE)
        allowance_excuse_held(&subscriber->allowance);
    return reason;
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

struct entry *dispatch_next(struct subscriber *subscriber, int free_slots)
{
    instant_t until = discard_expired_large(subscriber);
    struct queue_entry *chosen = queue_next_small(&subscriber->queue, free_slots > 0);
    if (measure_send_probe(subscriber, free_slots, chosen != NULL))
        return NULL;

    if (subscriber->queue.large) {
        subscriber->wait_reason = large_wait_reason(subscriber, chosen, free_slots, &until);
        if (subscriber->wait_reason == WAIT_NONE) {
            chosen = subscriber->queue.large;
            subscriber->large_in_socket = true;
            pacing_start(subscriber, chosen->bytes);
            until = NEVER;
        } else if (subscriber->wait_reason != WAIT_SITE && subscriber->wait_reason != WAIT_ORDER) {
            pacing_withdraw(subscriber);
        }
        timer_set(&subscriber->lanes->timers, &subscriber->decision_timer, until);
    }
    if (!chosen)
        return NULL;
    admission_start_sending(subscriber, entry_of(chosen));
    measure_sent(subscriber, entry_of(chosen));
    return entry_of(chosen);
}
