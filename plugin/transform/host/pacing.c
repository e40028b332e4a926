/* A backlog leaves an intake faster than most subscribers read, and one message may make many. So a topic is held while
 * one of its subscribers has a long queue, as the far end of a bridge would hold it. */
#include "transform/host/transform.h"

/* In eighths of a queue. The rest is for what the worker has already, and for other topics. */
#define RELEASE_EIGHTHS 3
#define HOLD_EIGHTHS 5
/* A subscriber that has taken nothing for this long holds nobody back. */
#define STALLED (10 * SECOND)
/* Nor does one that has made live messages this late for others, until it has caught up. */
#define LATE_FOR_OTHERS SECOND
#define REVIEW_INTERVAL (2 * MILLISECOND)
#define HOLD_BYTES (sizeof(struct subscriber_hold) + 32)

/* A flow's number is used again once it has drained, and so is its hold. */
struct subscriber_hold {
    uint64_t key;
    struct intake *intake;
    uint32_t flow;
    struct session *session;
    bool others_wait;
    instant_t late_at;
    UT_hash_handle hh;
};

static bool has_long_queue(struct session *session, unsigned eighths)
{
    struct session_limits limits = session_limits(session);
    struct tally waiting = session_waiting(session);
    return (limits.queued_messages && waiting.messages > limits.queued_messages * eighths / 8) ||
           (limits.queued_bytes && waiting.bytes > limits.queued_bytes * eighths / 8);
}

static bool is_waited_for(struct session *session, const struct intake *intake)
{
    struct transform_part *part = session->online ? transform_part_of(session) : NULL;
    if (!part)
        return false;
    if (part->delivered != session->counters.delivered || !part->moved_at)
        part->moved_at = session->lanes->now;
    part->delivered = session->counters.delivered;
    return session->lanes->now < part->moved_at + STALLED && (!part->passed_over || intake->has_backlog);
}

void pacing_offered(struct relay *relay, struct session *session, const struct entry *entry)
{
    (void)entry;
    struct emission *emission = &container_of(relay, struct transforms, relay)->emission;
    if (!has_long_queue(session, RELEASE_EIGHTHS)) {
        emission->others_wait |= session->online;
        if (session->transform)
            session->transform->passed_over = false;
    } else if (has_long_queue(session, HOLD_EIGHTHS) && is_waited_for(session, emission->intake)) {
        emission->behind = session;
    }
}

static struct subscriber_hold *hold_for(struct intake *intake, uint32_t flow)
{
    struct transforms *transforms = intake->transforms;
    struct purse *purse = &transforms->lanes->scribe->state;
    uint64_t key = intake->keeper.number * FLOW_NUMBERS + flow;
    struct subscriber_hold *hold = NULL;
    HASH_FIND(hh, transforms->holds, &key, sizeof(key), hold);
    if (hold || !purse_can_pay(purse, HOLD_BYTES) || !(hold = malloc(sizeof(*hold))))
        return hold;
    *hold = (struct subscriber_hold){key, intake, .flow = flow};
    HASH_ADD(hh, transforms->holds, key, sizeof(key), hold);
    if (!hold->hh.tbl) {
        free(hold);
        return NULL;
    }
    purse_charge(purse, HOLD_BYTES);
    return hold;
}

void pacing_emitted(struct transforms *transforms)
{
    struct lanes *lanes = transforms->lanes;
    const struct emission *emission = &transforms->emission;
    const struct flow *flow = emission->parcel->flow;
    struct subscriber_hold *hold = emission->behind && !flow->urgent ? hold_for(emission->intake, flow->number) : NULL;
    if (!hold)
        return;
    hold->session = emission->behind;
    hold->others_wait = emission->others_wait;
    hold->late_at =
        lanes->now + LATE_FOR_OTHERS - later(calendar_ms() - emission->parcel->taken_at_ms, 0) * MILLISECOND;
    outbox_hold(&hold->intake->keeper.outbox, hold->flow, true);
    timer_set_by(&lanes->timers, &transforms->hold_timer, lanes->now + REVIEW_INTERVAL);
}

static void release(struct transforms *transforms, struct subscriber_hold *hold)
{
    outbox_hold(&hold->intake->keeper.outbox, hold->flow, false);
    transforms->releases++;
    intake_wake(hold->intake);
    HASH_DELETE(hh, transforms->holds, hold); // NOLINT(clang-analyzer-*): the table holds it, and no freed one
    purse_refund(&transforms->lanes->scribe->state, HOLD_BYTES);
    free(hold);
}

void pacing_review(struct timer *timer)
{
    struct transforms *transforms = container_of(timer, struct transforms, hold_timer);
    struct lanes *lanes = transforms->lanes;
    struct subscriber_hold *hold, *next;
    HASH_ITER (hh, transforms->holds, hold, next) {
        const struct intake *intake = hold->intake;
        if (!intake->has_backlog && (hold->others_wait || intake->has_paused_publishers) && lanes->now >= hold->late_at)
            hold->session->transform->passed_over = true;
        if (!has_long_queue(hold->session, RELEASE_EIGHTHS) || !is_waited_for(hold->session, intake))
            release(transforms, hold);
    }
    if (transforms->holds)
        timer_set(&lanes->timers, timer, lanes->now + REVIEW_INTERVAL);
}

void pacing_release(struct transforms *transforms, const struct session *session, const struct intake *intake)
{
    struct subscriber_hold *hold, *next;
    HASH_ITER (hh, transforms->holds, hold, next) {
        if (hold->session == session || hold->intake == intake)
            release(transforms, hold);
    }
}
