/* Which message goes to the worker next. Intakes take turns, and so do the topics of each. */
#include <utlist.h>

#include "outbox/flow.h"
#include "transform/host/transform.h"

/* A line whose messages are slow leaves a worker for the others' slow ones. */
#define SLOW_PER_RULE (WORKERS - 2)
/* To find that a message is slow holds up all others. So when there is no worker to leave it to, a line may have so
 * many put off at once, and then one in each interval. */
#define PUT_OFF_AT_ONCE 20
#define PUT_OFF_INTERVAL SECOND
#define SETTLING_BYTES (4 << 20)
#define LOOK_AGAIN (5 * MILLISECOND)
/* Roughly what a worker reads. */
#define BYTES_PER_MICROSECOND 100

static struct rule *rule_for(const struct intake *intake, const struct carried_message *message, bool retain)
{
    bool clears = retain && message->payload.bytes == 0;
    struct party party = intake_party(intake);
    return clears ? NULL : rules_find(&intake->transforms->rules, party, intake->direction, (char *)message->topic.at);
}

void task_put_back(struct task *task)
{
    outbox_put_back(&task->intake->keeper.outbox, task->parcel);
    intake_wake(task->intake);
}

/* As for a message that is being sliced. */
void task_hold_up_flow(struct task *task)
{
    task_put_back(task);
    outbox_take_to_slice(&task->intake->keeper.outbox, task->parcel);
    task->parcel->begun = false;
}

bool rule_has_slow_place(const struct transforms *transforms, const struct rule *rule)
{
    return rule->slow_count < SLOW_PER_RULE && transforms->slow_count < WORKERS - 1;
}

void task_put_off(struct task *task)
{
    task->parcel->frame |= PROVED_SLOW;
    task->rule->put_off_until =
        later(task->rule->put_off_until, task->intake->transforms->lanes->now) + PUT_OFF_INTERVAL;
}

static bool must_wait(const struct intake *intake, const struct parcel *parcel)
{
    struct carried_message message;
    if (parcel->flow->held)
        return true;
    if (intake->transforms->slow_count < SLOW_PER_RULE || !body_read(parcel->body, &message))
        return false;
    const struct rule *rule = rule_for(intake, &message, parcel->retain);
    if (!rule || rule_has_slow_place(intake->transforms, rule))
        return false;
    return parcel->frame & PROVED_SLOW ||
           rule->put_off_until > intake->transforms->lanes->now + PUT_OFF_AT_ONCE * PUT_OFF_INTERVAL;
}

static struct parcel *peek(struct intake *intake, enum flow_lane lane)
{
    struct outbox *outbox = &intake->keeper.outbox;
    struct parcel *parcel;
    while ((parcel = outbox_peek(outbox, lane)) && must_wait(intake, parcel))
        outbox_park(outbox, lane);
    if (outbox->lists[FLOWS_PARKED + lane])
        intake_wake_after(intake, LOOK_AGAIN);
    return parcel;
}

static void unpark_all(struct intake *intake)
{
    struct outbox *outbox = &intake->keeper.outbox;
    intake->parked_in = intake->transforms->releases;
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++)
        while (outbox->lists[FLOWS_PARKED + lane])
            flow_enlist(outbox->lists[FLOWS_PARKED + lane], &outbox->lists[FLOWS_READY + lane], false);
}

/* Whether whatever gets the outputs has asked for a pause. The intake's own pause of its client is no such thing. */
static bool is_blocked(struct intake *intake, const struct mosquitto *client)
{
    const struct session *session = client ? mosquitto_client_session(client) : NULL;
    if (!session)
        return false;
    if (intake->direction == DIRECTION_OUT)
        return (intake->is_paused &= session->outlet && session->outlet->has_paused_publishers);
    unsigned own = session->memory->full_bridge == intake ? CAUSE_SPOOL : 0;
    return session->online && session->memory->pressure.causes & PAUSING_CAUSES & ~own;
}

static bool has_tasks(const struct outbox *outbox)
{
    for (const struct flow *flow = outbox->flows; flow; flow = flow->hh.next)
        if (flow->taken)
            return true;
    return false;
}

/* What is bound for a client waits for as long as something else of it does, and at most for bridge_expiry. */
static void await_client(struct intake *intake)
{
    struct lanes *lanes = intake->transforms->lanes;
    struct outbox *outbox = &intake->keeper.outbox;
    if (!intake->absent_since)
        intake->absent_since = lanes->now;
    outbox->online = false;
    bool may_return = (mosquitto_client(intake->client_id) || outlet_find(lanes->outlets, intake->client_id)) &&
                      lanes->now < intake->absent_since + lanes->outlets->options.expiry;
    if (!may_return && !has_tasks(outbox)) {
        intake_discard_all(intake);
        return;
    }
    outbox_shelve(outbox);
    intake_wake_after(intake, SECOND);
}

/* Returns NULL if it cannot go yet, or if it has `moved` and needs no worker. */
static struct task *take(struct intake *intake, struct parcel *parcel, bool *moved)
{
    struct outbox *outbox = &intake->keeper.outbox;
    struct body *body = parcel->body;
    struct carried_message message = {0};
    bool intact = body_read(body, &message);
    struct rule *rule = intact ? rule_for(intake, &message, parcel->retain) : NULL;
    bool too_large = rule && message.payload.bytes > TRANSFORM_PAYLOAD_BYTES;
    if (intact && body->stream && !too_large) {
        enum readiness reading = outbox_read(outbox, body, 0, body->stream->bytes, &message.payload);
        if (reading == READ_NOT_YET)
            return NULL;
        intact = reading == READ_READY;
    }
    struct task *task = malloc(sizeof(*task));
    outbox->starved |= !task;
    if (!task)
        return NULL;
    *task = (struct task){.intake = intake, .parcel = parcel, .rule = rule, .payload = message.payload};
    *moved = true;
    enum flow_lane lane = lane_of(parcel->flow);
    shares_charge(&intake->shares, lane, body->bytes);
    if (parcel->flow->bulk)
        outbox_end_turn(outbox, lane);
    outbox_take(outbox, parcel);
    if (!intact || too_large) {
        if (intact)
            task_fail(task, PAYLOAD_TOO_LARGE);
        else
            task_discard(task, DISCARD_DAMAGED);
        return NULL;
    }
    if (rule) {
        task->chore.program = (uint32_t)(rule - intake->transforms->rules.items);
        task->chore.topic = message.topic;
        task->chore.payload = message.payload;
    }
    duration_t expected = !rule ? OUTPUT_COST : rule->last_cost ? rule->last_cost : SECOND;
    task->cost = later(expected, (duration_t)(message.payload.bytes / BYTES_PER_MICROSECOND));
    return task;
}

static struct task *next_of(struct intake *intake, bool *moved)
{
    struct outbox *outbox = &intake->keeper.outbox;
    if (!outbox->flows || intake->settling_bytes > SETTLING_BYTES)
        return NULL;
    const struct mosquitto *client = intake_client(intake);
    if (!client && intake->direction == DIRECTION_OUT) {
        await_client(intake);
        return NULL;
    }
    intake->absent_since = 0;
    outbox->online = true;
    if (intake->parked_in != intake->transforms->releases)
        unpark_all(intake);

    bool blocked = is_blocked(intake, client);
    size_t next_bytes[FLOW_CLASSES];
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++) {
        const struct parcel *parcel = blocked && lane != FLOW_URGENT ? NULL : peek(intake, lane);
        next_bytes[lane] = parcel ? parcel->body->bytes : 0;
    }
    enum flow_lane order[FLOW_CLASSES];
    struct task *task = NULL;
    for (size_t i = 0, count = shares_order(&intake->shares, next_bytes, order); i < count && !*moved; i++) {
        struct parcel *parcel = peek(intake, order[i]);
        task = parcel ? take(intake, parcel, moved) : NULL;
    }
    outbox_prefetch(outbox);
    if (blocked || outbox->starved)
        intake_wake_after(intake, LOOK_AGAIN);
    return task;
}

struct task *task_next(struct transforms *transforms)
{
    for (struct intake *intake; (intake = transforms->ready);) {
        bool moved = false;
        struct task *task = next_of(intake, &moved);
        if (!moved || intake->ready_next)
            intake_rest(intake);
        if (moved)
            intake_wake(intake);
        if (task)
            return task;
    }
    return NULL;
}
