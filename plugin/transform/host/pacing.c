/* A backlog leaves an intake faster than most subscribers read, and one message may make many. So a topic is held while
 * one of its subscribers has a long queue, as the far end of a bridge would hold it. */
#include <utlist.h>

#include "transform/host/transform.h"

/* In eighths of a queue. The rest is for what the worker has already, and for other topics. */
#define RELEASE_EIGHTHS 3
#define HOLD_EIGHTHS 5
/* A subscriber that has taken nothing for this long holds nobody back. */
#define STALLED (10 * SECOND)
#define REVIEW_INTERVAL (2 * MILLISECOND)

struct subscriber_hold {
    struct intake *intake;
    uint32_t flow;
    struct session *session;
    struct subscriber_hold *prev, *next;
};

static bool is_behind(struct session *session, unsigned eighths)
{
    struct session_limits limits = session_limits(session);
    struct tally waiting = session_waiting(session);
    bool long_queue = (limits.queued_messages && waiting.messages > limits.queued_messages * eighths / 8) ||
                      (limits.queued_bytes && waiting.bytes > limits.queued_bytes * eighths / 8);
    struct transform_part *part = long_queue && session->online ? transform_part_of(session) : NULL;
    if (!part)
        return false;
    if (part->delivered != session->counters.delivered || !part->moved_at)
        part->moved_at = session->lanes->now;
    part->delivered = session->counters.delivered;
    return session->lanes->now < part->moved_at + STALLED;
}

void pacing_offered(struct relay *relay, struct session *session, const struct entry *entry)
{
    (void)entry;
    struct transforms *transforms = container_of(relay, struct transforms, relay);
    const struct flow *flow = transforms->emission.parcel->flow;
    struct subscriber_hold *hold =
        !flow->held && !flow->urgent && is_behind(session, HOLD_EIGHTHS) ? malloc(sizeof(*hold)) : NULL;
    if (!hold)
        return;
    *hold = (struct subscriber_hold){transforms->emission.intake, flow->number, .session = session};
    DL_APPEND(transforms->holds, hold);
    outbox_hold(&hold->intake->keeper.outbox, hold->flow, true);
    timer_set_by(&session->lanes->timers, &transforms->hold_timer, session->lanes->now + REVIEW_INTERVAL);
}

static void release(struct transforms *transforms, struct subscriber_hold *hold)
{
    outbox_hold(&hold->intake->keeper.outbox, hold->flow, false);
    transforms->releases++;
    intake_wake(hold->intake);
    DL_DELETE(transforms->holds, hold); // NOLINT(clang-analyzer-core.NullDereference): the list holds it
    free(hold);
}

void pacing_review(struct timer *timer)
{
    struct transforms *transforms = container_of(timer, struct transforms, hold_timer);
    struct subscriber_hold *hold, *next;
    DL_FOREACH_SAFE (transforms->holds, hold, next) {
        if (!is_behind(hold->session, RELEASE_EIGHTHS))
            release(transforms, hold);
    }
    if (transforms->holds)
        timer_set(&transforms->lanes->timers, timer, transforms->lanes->now + REVIEW_INTERVAL);
}

void pacing_release(struct transforms *transforms, const struct session *session, const struct intake *intake)
{
    struct subscriber_hold *hold, *next;
    DL_FOREACH_SAFE (transforms->holds, hold, next) {
        if (hold->session == session || hold->intake == intake)
            release(transforms, hold);
    }
}
