#include "delivery/host/way.h"

#include "delivery/host/parking.h"

/* Bounds the work for one message. A queue that is far over its limit shrinks by this much with each. */
#define MOST_DISCARDS 64

enum which_qos {
    QOS_0,
    QOS_1_OR_2,
    ANY_QOS,
};

static bool has_qos(bool needs_slot, enum which_qos qos)
{
    return qos == ANY_QOS || needs_slot == (qos == QOS_1_OR_2);
}

/* These return the room that they have freed, or 0. */
static uint64_t discard_entry(struct session *session, struct queue_entry *queued, enum discard_reason reason)
{
    uint64_t bytes = backlog_room_for((struct tally){1, queued->bytes});
    session_discard(session, queued, reason);
    return bytes;
}

static uint64_t discard_run(struct parked_run *run, enum discard_reason reason)
{
    struct session *session = run->session;
    uint64_t bytes = backlog_room_for(parked_run_load(run));
    session_count_discards(session, reason, parked_run_shed(run));
    return bytes;
}

static bool is_expendable(const struct parked_run *run, bool urgent, enum which_qos qos)
{
    uint64_t count = run ? parked_run_load(run).messages : 0;
    return count > 0 && run->keep_newest == count && run->urgent.messages == (urgent ? count : 0) &&
           (qos == ANY_QOS || (qos == QOS_0 ? run->qos0.messages == count : run->qos0.messages < count));
}

/* What is in the queue is older than what is parked, and that than what has just arrived. */
static uint64_t discard_oldest(struct session *session, bool urgent, enum which_qos qos, enum discard_reason reason)
{
    struct queue_entry *oldest = NULL;
    for (int needs_slot = 0; needs_slot < 2; needs_slot++) {
        struct queue_entry *each = queue_expendable(&session->sched->queue, urgent, needs_slot);
        if (each && has_qos(needs_slot, qos) && (!oldest || each->sequence < oldest->sequence))
            oldest = each;
    }
    if (oldest)
        return discard_entry(session, oldest, reason);
    struct parking_part *part = session->parking;
    struct parked_run *own = part->lines[urgent ? LINE_URGENT : LINE_NEWEST], *main = part->lines[LINE_MAIN];
    if (is_expendable(own, urgent, qos) || is_expendable(main, urgent, qos))
        return discard_run(is_expendable(own, urgent, qos) ? own : main, reason);
    struct queue_entry *first = own || main ? NULL : part->arrived;
    return first && first->keep_newest && first->urgent == urgent && has_qos(first->needs_slot, qos)
               ? discard_entry(session, first, reason)
               : 0;
}

/* As in shedding, large messages go before small ones, and old before new. */
static uint64_t discard_ordinary(struct session *session)
{
    const struct queue *queue = &session->sched->queue;
    struct parked_run *run = session->parking->lines[LINE_MAIN];
    while (run && (run->cursor || run->urgent.messages))
        run = run->next;
    if (queue->large)
        return discard_entry(session, queue->large, DISCARD_OVERFLOW);
    struct queue_entry *small = run && run->lanes[LANE_LARGE].messages ? NULL : queue_next_small(queue, true);
    return small ? discard_entry(session, small, DISCARD_OVERFLOW) : run ? discard_run(run, DISCARD_OVERFLOW) : 0;
}

/* Other topics stop at half, or in time they would take the newest too. */
static bool may_displace(const struct session *session, const struct message_class *class, bool by_count)
{
    struct tally expendable = session->sched->keep_newest, all = session_waiting(session);
    if (class->keep_newest || expendable.messages == 0)
        return expendable.messages > 0;
    return by_count ? expendable.messages > all.messages / 2 : backlog_room_for(expendable) > backlog_room_for(all) / 2;
}

bool way_in_queue(struct session *session, const struct message_class *class, bool needs_slot)
{
    struct session_limits limits = session_limits(session);
    /* It is the others that fill an offline session's queue, and QoS 0 gives no right to their place. */
    if (!limits.online && !needs_slot && !class->urgent)
        return false;
    int count = 0;
    while (count < MOST_DISCARDS && may_displace(session, class, limits.queued_bytes == 0) &&
           discard_oldest(session, class->urgent, needs_slot ? QOS_1_OR_2 : QOS_0, DISCARD_QUEUE_FULL)) {
        count++;
        if (allowance_place_for(&session->sched->allowance, &limits, needs_slot, class->urgent) != ACCOUNT_REFUSED)
            break;
    }
    return count > 0;
}

static uint64_t discard_for(struct session *session, const struct message_class *class, bool or_else_lost)
{
    bool insists = class->urgent && (or_else_lost || class->keep_newest);
    uint64_t bytes = 0;
    if (insists || may_displace(session, class, false))
        bytes = discard_oldest(session, false, ANY_QOS, DISCARD_OVERFLOW);
    if (!bytes && class->urgent && or_else_lost)
        bytes = discard_ordinary(session);
    return bytes || !insists ? bytes : discard_oldest(session, true, ANY_QOS, DISCARD_OVERFLOW);
}

bool way_in_memory(struct session *session, const struct message_class *class, bool or_else_lost)
{
    /* The spool is slow to show the room that has been made, so a surplus is remembered. */
    uint64_t *made_bytes = &session->delivery->made_way_bytes;
    uint64_t wanted_bytes = backlog_room_for((struct tally){1, class->bytes});
    if (!class->urgent && !class->keep_newest && !may_displace(session, class, false))
        return false;
    for (uint64_t bytes; *made_bytes < wanted_bytes && (bytes = discard_for(session, class, or_else_lost));)
        *made_bytes += bytes;
    if (*made_bytes < wanted_bytes)
        return false;
    *made_bytes -= wanted_bytes;
    return true;
}
