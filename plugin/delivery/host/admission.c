/* Messages entering and leaving a session. */
#include <string.h>

#include "delivery/host/delivery.h"
#include "delivery/host/parking.h"
#include "delivery/host/way.h"
#include "link/host/measure.h"
#include "memory/host/memory.h"

/* A PUBLISH is at least its payload, its topic and this. */
#define LEAST_HEADER_BYTES 4
/* Small messages are counted over spans as long as a typical spell of congestion. */
#define SMALL_RATE_SPAN (15 * SECOND)
/* Stock Mosquitto takes about this long over a small message, since it writes each by itself. That slows a publisher,
 * and gives a subscriber time that our faster intake does not. */
#define STOCK_TIME_PER_MESSAGE 10
/* How long a subscriber may be kept from its socket in a burst. */
#define BURST_GRACE SECOND
/* Room for overlapping filters, but not for a client that subscribes again and again without catching up. */
#define MOST_RETAINED_SETS 4

static void count_small(struct delivery_part *own, instant_t now)
{
    if (now - own->small_since > SMALL_RATE_SPAN) {
        own->earlier_small_per_s = (float)(own->small_count / to_seconds(now - own->small_since));
        own->small_since = now;
        own->small_count = 0;
    }
    own->small_count++;
}

double admission_small_per_s(const struct session *session)
{
    const struct delivery_part *own = session->delivery;
    duration_t span = later(session->lanes->now - own->small_since, SECOND);
    double current = own->small_count / to_seconds(span);
    return span > SMALL_RATE_SPAN || current > own->earlier_small_per_s ? current : own->earlier_small_per_s;
}

static bool keeps_up_with_stock(const struct session *session)
{
    const struct queue *queue = &session->sched->queue;
    instant_t now = session->lanes->now,
              oldest = earlier(queue_oldest(queue, LANE_SMALL), queue_oldest(queue, LANE_LARGE));
    duration_t stock_time = (duration_t)session_waiting(session).messages * STOCK_TIME_PER_MESSAGE;
    return session->online && now - session->delivery->sent_at < BURST_GRACE && now - oldest < BURST_GRACE + stock_time;
}

static enum account account_for(struct session *session, const struct message_class *class,
                                const struct mosquitto_entry_info *info, bool replaces)
{
    if (info->sent)
        return ACCOUNT_WINDOW;
    if (info->on_subscribe && session->sched->allowance.accounts[ACCOUNT_RETAINED].messages <
                                  MOST_RETAINED_SETS * session->lanes->memory->retained_messages)
        return ACCOUNT_RETAINED;
    struct session_limits limits = session_limits(session);
    enum account account = allowance_place_for(&session->sched->allowance, &limits, info->qos > 0, class->urgent);
    /* What was stored was accepted once, and a replacement takes no more room. */
    if (account == ACCOUNT_REFUSED && (info->restored || replaces || (info->qos == 0 && keeps_up_with_stock(session))))
        return allowance_queue(info->qos > 0, class->urgent);
    if (account != ACCOUNT_REFUSED || !way_in_queue(session, class, info->qos > 0))
        return account;
    account = allowance_place_for(&session->sched->allowance, &limits, info->qos > 0, class->urgent);
    return account == ACCOUNT_REFUSED ? allowance_queue(info->qos > 0, class->urgent) : account;
}

static bool finds_room(struct session *session, const struct message_class *class,
                       const struct mosquitto_entry_info *info)
{
    bool may_make_way = class->urgent || session->sched->keep_newest.messages > 0;
    enum backlog_outlook outlook = may_make_way ? backlog_outlook(session, info) : BACKLOG_HAS_ROOM;
    if (outlook != BACKLOG_HAS_ROOM && way_in_memory(session, class, outlook == BACKLOG_LOSES) &&
        memory_has_reserve(session->lanes->memory))
        return true;
    return backlog_allows(session, info);
}

static void count_kinds(struct session *session, const struct queue_entry *queued, bool waits)
{
    void (*change)(struct tally *, struct tally) = waits ? gain : lose;
    struct tally one = {1, queued->bytes};
    if (queued->urgent) {
        change(&session->sched->urgent, one);
        change(&session->lanes->delivery->urgent_waiting, one);
    }
    if (queued->keep_newest)
        change(&session->sched->keep_newest, one);
}

void admission_forget_kinds(struct session *session, struct tally urgent, struct tally keep_newest)
{
    lose(&session->sched->urgent, urgent);
    lose(&session->lanes->delivery->urgent_waiting, urgent);
    lose(&session->sched->keep_newest, keep_newest);
}

static struct queue_entry *superseded_by(const struct queue *queue, const struct message_class *class,
                                         const struct mosquitto_entry_info *info)
{
    /* A stored message that is dropped now is freed, and lost to the sessions that are restored after this one. */
    if (info->restored)
        return NULL;
    struct queue_entry *waiting = queue_superseded(queue, class);
    const struct mosquitto_base_msg *old = waiting ? queued_message(waiting) : NULL;
    /* The queue knows a topic only by its hash. */
    if (!old || strcmp(old->topic, info->msg->topic) != 0 ||
        (info->on_subscribe ? old->store_id > info->msg->store_id : old == info->msg))
        return NULL;
    return waiting;
}

uint32_t admission_charge_for(const struct mosquitto_base_msg *msg, enum account account)
{
    return msg->payloadlen + (account == ACCOUNT_SOCKET ? LEAST_HEADER_BYTES + (uint32_t)strlen(msg->topic) : 0);
}

static void charge(struct session *session, struct entry *entry, enum account account, uint32_t bytes)
{
    entry->account = (uint8_t)account;
    entry->charged_bytes = bytes;
    allowance_charge(&session->sched->allowance, account, bytes);
}

static void refund(struct session *session, const struct entry *entry)
{
    allowance_refund(&session->sched->allowance, entry->account, entry->charged_bytes);
}

static bool refuse(struct session *session, const struct mosquitto_entry_info *info, enum discard_reason reason)
{
    session_count_discard(session, reason, info->msg->topic);
    return false;
}

static bool admit(struct session *session, struct entry *entry, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = session->lanes;
    if (info->restored)
        parking_while_restoring(lanes);
    const struct message_class *class = class_of(lanes, info->msg);
    for (size_t i = 0; i < lanes->per_delivery.count; i++)
        if (lanes->per_delivery.modules[i]->forbids && lanes->per_delivery.modules[i]->forbids(info))
            return refuse(session, info, DISCARD_DENIED);

    entry->own_line = !info->sent && parking_claim_own_line(session, class, info);
    bool parks = !info->sent && parking_is_ahead(session, class, info, entry->own_line);
    struct queue_entry *replaced =
        superseded_by(parks ? &session->parking->aside : &session->sched->queue, class, info);
    enum account account = account_for(session, class, info, replaced != NULL);
    if (account == ACCOUNT_REFUSED)
        return refuse(session, info, DISCARD_QUEUE_FULL);
    if (!replaced && !finds_room(session, class, info))
        return refuse(session, info, DISCARD_OVERFLOW);
    struct queue_arrival arrival = {class, lanes->now, .needs_slot = info->qos > 0, .is_will = info->is_will};
    entry->latest_only = class->latest_only && !class->key.grouped;
    if (parks ? !parking_push(session, entry, &arrival, replaced)
              : !info->sent && !session_enqueue(session, entry, &arrival, replaced))
        return refuse(session, info, DISCARD_NO_MEMORY);
    charge(session, entry, account, admission_charge_for(info->msg, account));
    entry->at_most_once = info->qos == 0;
    backlog_add(session, entry);
    /* Mosquitto itself drops a message only when it cannot build the packet. */
    entry->dropped_as = DISCARD_NO_MEMORY;
    if (info->sent)
        return true;

    gain(&lanes->delivery->waiting[class->lane], (struct tally){1, class->bytes});
    count_kinds(session, &entry->queued, true);
    if (class->lane == LANE_LARGE)
        measure_saw_large(session, class->bytes);
    else
        count_small(session->delivery, lanes->now);
    parking_consider(session);
    if (replaced)
        session_discard(session, replaced, DISCARD_SUPERSEDED);
    return true;
}

bool admission_offer(void *context, void *entry, const struct mosquitto_entry_info *info)
{
    struct session *session = context;
    struct relay *relay = session->lanes->publish.relay;
    session->counters.offered++;
    session->lanes->counters.offered++;
    bool queued = admit(session, entry, info);
    if (relay)
        relay->offered(relay, session, queued ? entry : NULL);
    return queued;
}

void admission_start_sending(struct session *session, struct entry *entry)
{
    struct lanes *lanes = session->lanes;
    struct queue_entry *queued = &entry->queued;
    urgency_sent(&session->sched->urgency, &session->sched->queue, queued, lanes->now);
    queue_take(&session->sched->queue, queued);
    count_kinds(session, queued, false);
    session->delivery->sent_at = lanes->now;
    struct tally one = {1, queued->bytes};
    lose(&lanes->delivery->waiting[queued->lane], one);
    gain(&session->counters.sent[queued->lane], one);
    gain(&lanes->counters.sent[queued->lane], one);
    if (queued->urgent) {
        gain(&session->sched->urgent_sent, one);
        gain(&lanes->delivery->urgent_sent, one);
    }
    wait_histogram_add(&lanes->delivery->waits[queued->lane], lanes->now - queued->queued_at);
    if (queued->needs_slot && entry->account != ACCOUNT_WINDOW) {
        refund(session, entry);
        charge(session, entry, ACCOUNT_WINDOW, queued->bytes);
    }
}

void admission_removed(void *context, void *removed, enum mosquitto_entry_end end)
{
    static const enum discard_reason reasons[] = {
        [MOSQ_ENTRY_EXPIRED] = DISCARD_EXPIRED,   [MOSQ_ENTRY_DENIED] = DISCARD_DENIED,
        [MOSQ_ENTRY_OVERSIZE] = DISCARD_OVERSIZE, [MOSQ_ENTRY_SESSION_ENDED] = DISCARD_SESSION_ENDED,
        [MOSQ_ENTRY_DAMAGED] = DISCARD_DAMAGED,
    };
    struct session *session = context;
    struct entry *entry = removed;
    if (entry->queued.waiting || entry->to_park) {
        if (entry->to_park)
            parking_remove(session, entry);
        else
            queue_remove(&session->sched->queue, &entry->queued);
        lose(&session->lanes->delivery->waiting[entry->queued.lane], (struct tally){1, entry->queued.bytes});
        count_kinds(session, &entry->queued, false);
        /* Others may have waited for it. */
        mosquitto_client_wake(session->client);
    } else {
        session->sched->urgency.in_flight -= entry->queued.urgent && entry->queued.needs_slot;
    }
    refund(session, entry);
    backlog_remove(session, entry, end);
    measure_forget(session, entry);
    TELL(session->lanes->per_delivery, removed, session, entry, end);

    if (end == MOSQ_ENTRY_DELIVERED) {
        session->counters.delivered++;
        session->lanes->counters.delivered++;
    } else if (end != MOSQ_ENTRY_SHUTDOWN) {
        session_count_discard(session, end == MOSQ_ENTRY_DROPPED ? entry->dropped_as : reasons[end],
                              mosquitto_entry_message(entry)->topic);
    }
}
