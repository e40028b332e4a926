/* Chooses what a session is sent next. */
#include <string.h>

#include "delivery/host/delivery.h"
#include "memory/host/memory.h"
#include "site/host/pacing.h"

void dispatch_drained(void *context)
{
    struct session *session = context;
    session->link->large_in_socket = false;
    /* With no small messages there is nobody to spare the queue. */
    if (!session->sched->queue.large || admission_small_per_s(session) == 0)
        return;
    /* The loop may sleep this much too long. */
    duration_t wait = measure_own_queue(session) - 2 * MILLISECOND;
    if (wait > 0)
        session->delivery->link_clear_at = lanes_read_clock(session->lanes) + wait;
}

void dispatch_acked(void *context, void *entry)
{
    struct session *session = context;
    measure_acked(session, entry, session->sched->queue.large != NULL);
}

/* A damaged payload is not waited for: Mosquitto discards it instead of sending it. */
static bool is_being_fetched(struct session *session, const struct queue_entry *queued)
{
    const struct mosquitto_base_msg *message = queued_message(queued);
    return message->paged && payloads_prepare(session, message) == CACHE_NOT_YET;
}

/* When a message expires, on our clock. Mosquitto counts it in whole seconds of the calendar. */
static instant_t expires_at(struct queue_entry *queued, instant_t now)
{
    int64_t expiry_time = queued_message(queued)->expiry_time;
    return expiry_time ? now + (expiry_time + 1 - time(NULL)) * SECOND : NEVER;
}

/* Messages tied to an expired one should not have to wait until it would have been sent. */
static instant_t discard_expired_large(struct session *session)
{
    instant_t now = session->lanes->now;
    while (session->sched->queue.large) {
        instant_t expiry = expires_at(session->sched->queue.large, now);
        if (expiry > now)
            return expiry;
        session_discard(session, session->sched->queue.large, DISCARD_EXPIRED);
    }
    return NEVER;
}

/* QoS 0 need not wait for a slot, nor for the oldest small messages if those have expired waiting for one. */
static void let_qos0_pass(struct session *session)
{
    struct queue *queue = &session->sched->queue;
    instant_t now = session->lanes->now;
    struct queue_entry *oldest;
    while (queue->qos0_messages && (oldest = queue_first_small(queue)) && expires_at(oldest, now) <= now)
        session_discard(session, oldest, DISCARD_EXPIRED);
    queue_let_qos0_pass(queue, queued_key);
}

/* Its share of the link, while neighbours at its site have large messages too. */
static struct link_speed speed_of(struct session *session)
{
    struct link_speed speed = measure_speed(session);
    const struct paced_site *site = session->site->site;
    if (site)
        speed.bytes_per_s /= fmax(site->turns.waiting_count + site->turns.sending_count, 1);
    return speed;
}

static uint32_t kept_slots(const struct session *session)
{
    return session->lanes->sched->options.rules.urgent.count ? urgent_slots(session_limits(session).window_messages)
                                                             : 0;
}

/* As the messages that are not urgent find it, with so many slots. It leaves out what only large ones care about. */
static struct situation situation_of(struct session *session, int free_slots, bool needs_speed)
{
    struct situation situation = {
        .queue = &session->sched->queue,
        .allowance = &session->sched->allowance,
        .limits = session_limits(session),
        .link = &session->link->estimate,
        .speed = needs_speed ? speed_of(session) : (struct link_speed){0},
        .connected_at = session->link->connected_at,
        .settings = session->sched->settings,
        .free_slots = free_slots,
        .now = session->lanes->now,
    };
    situation.limits.window_messages -= kept_slots(session);
    return situation;
}

static struct queue_entry *choose_between_lanes(struct session *session, int free_slots, instant_t expiry)
{
    measure_check_probe(session);
    bool queueing = session->lanes->now < session->delivery->link_clear_at;
    struct situation situation = situation_of(session, free_slots, queue_may_reorder(&session->sched->queue));
    situation.large_sent_at = session->link->large_sent_at;
    situation.first_ack_awaited = session->link->last_large.entry && !session->link->has_acked;
    situation.small_per_s = admission_small_per_s(session);
    situation.large_in_socket = !measure_socket_clear(session) || queueing;
    /* Holding must not be what fills memory. */
    situation.released_through =
        memory_is_full(session->lanes->memory) ? INT64_MAX : session->delivery->released_through;
    situation.probe_awaited_until = measure_awaited_until(session);
    struct choice choice = choose(&situation);
    struct queue_entry *large = choice.large;
    if (queueing)
        choice.until = earlier(choice.until, session->delivery->link_clear_at);

    enum wait_reason reason = choice.large_waits;
    if (reason == WAIT_NONE && is_being_fetched(session, large))
        reason = WAIT_SPOOL;
    if (reason == WAIT_NONE && !choice.pressing && !pacing_request(session, large->bytes, large->queued_at))
        reason = WAIT_SITE;
    session->delivery->wait_reason = reason;
    timer_set(&session->lanes->timers, &session->delivery->decision_timer,
              reason == WAIT_NONE ? NEVER : earlier(choice.until, expiry));

    if (reason == WAIT_NONE) {
        pacing_start(session, large->bytes);
        return large;
    }
    if (dispatch_is_holding(session))
        allowance_excuse_held(&session->sched->allowance);
    if (reason != WAIT_SITE && reason != WAIT_ORDER && reason != WAIT_SPOOL)
        pacing_withdraw(session);
    return choice.small;
}

static struct queue_entry *if_at_hand(struct session *session, struct queue_entry *queued)
{
    return queued && queued->lane == LANE_SMALL && is_being_fetched(session, queued) ? NULL : queued;
}

static struct queue_entry *next_ordinary(struct session *session, int free_slots, instant_t expiry)
{
    const struct queue *queue = &session->sched->queue;
    if (session->clearance >= CLEAR_URGENT)
        return NULL;
    bool has_large = queue->large && session->clearance == CLEAR_ALL;
    return if_at_hand(session, has_large ? choose_between_lanes(session, free_slots, expiry)
                                         : queue_next_small(queue, free_slots > 0));
}

static struct queue_entry *next_beside(struct session *session, struct queue_entry *urgent, int other_slots,
                                       instant_t expiry)
{
    if (session->sched->urgent.messages == session_waiting(session).messages)
        return urgent;
    struct situation situation = situation_of(session, other_slots, session->clearance == CLEAR_ALL);
    instant_t until = NEVER;
    enum urgent_turn turn = urgency_turn(&session->sched->urgency, &situation, urgent, &until);
    if (turn == URGENT_GOES)
        return urgent;
    /* Slots come free one at a time, so the large lane must not leave the last to the small one. */
    struct queue_entry *other =
        next_ordinary(session, other_slots + (turn == URGENT_YIELDS && other_slots == 1), expiry);
    if (turn == URGENT_YIELDS)
        return other ? other : urgent;
    if (other)
        return other->sequence < urgent->sequence || other->lane == LANE_LARGE ? other : urgent;
    if (dispatch_is_holding(session))
        return urgent;
    timer_set_by(&session->lanes->timers, &session->delivery->decision_timer, until);
    return NULL;
}

void *dispatch_next(void *context, int free_slots)
{
    struct session *session = context;
    const struct module_list *senders = &session->lanes->per_delivery;
    progress_watch(session);
    for (size_t i = 0; i < senders->count; i++)
        if (senders->modules[i]->send && senders->modules[i]->send(session))
            return NULL;
    instant_t expiry = discard_expired_large(session);
    const struct queue *queue = &session->sched->queue;
    int other_slots = urgency_other_slots(&session->sched->urgency, kept_slots(session), free_slots);
    if (other_slots == 0)
        let_qos0_pass(session);
    struct queue_entry *urgent = if_at_hand(session, queue_next_urgent(queue, free_slots > 0));
    if (session->clearance == CLEAR_NOTHING ||
        (!urgent && measure_send_probe(session, other_slots, queue->large != NULL)))
        return NULL;
    struct queue_entry *chosen =
        urgent ? next_beside(session, urgent, other_slots, expiry) : next_ordinary(session, other_slots, expiry);
    if (!chosen)
        return NULL;
    if (session->tap)
        session->handed_bytes += chosen->bytes + strlen(queued_message(chosen)->topic);
    /* For a transport on which packets can overtake each other. */
    if (chosen->is_will)
        ((struct mosquitto_base_msg *)queued_message(chosen))->is_will = true;
    admission_start_sending(session, entry_of(chosen));
    measure_sent(session, (struct sent_message){entry_of(chosen), chosen->bytes, chosen->urgent}, chosen->lane,
                 chosen->needs_slot);
    return entry_of(chosen);
}

enum wait_reason dispatch_wait_reason(const struct session *session)
{
    if (!session->sched->queue.large)
        return WAIT_NONE;
    if (!session->online)
        return WAIT_OFFLINE;
    /* Mosquitto does not ask for a decision while the socket is full. */
    return session->delivery->wait_reason == WAIT_NONE ? WAIT_SOCKET : session->delivery->wait_reason;
}

bool dispatch_is_holding(const struct session *session)
{
    enum wait_reason reason = dispatch_wait_reason(session);
    return reason == WAIT_CONGESTION || reason == WAIT_PROBE || reason == WAIT_SITE;
}

void dispatch_release(struct session *session)
{
    session->delivery->released_through = session->sched->queue.last_sequence;
    measure_reconsider(session);
}
