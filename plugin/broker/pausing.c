#include "broker/pausing.h"

#include <utlist.h>

#include "broker/acks.h"
#include "broker/backlog.h"
#include "broker/memory.h"
#include "broker/uploads.h"

/* Mosquitto's default, and that of libmosquitto and Paho. MQTT 3 gives no way to tell a client of another. */
#define USUAL_WINDOW 20
/* For whatever frees memory without saying so. The usual causes ask for a review at once. */
#define REVIEW_INTERVAL (50 * MILLISECOND)
/* A client that waits for us while we wait for it is given way to after this long. */
#define DEADLOCK_AFTER SECOND
/* How long a refused MQTT 3 client that has caught up is given to empty its queue before it is disconnected. */
#define DRAIN_TIME (10 * SECOND)
/* Retained messages that hold less than this part of the budget are not what fills it. */
#define RETAINED_PART 16
/* Those paused for a full spool go on when this part of it is free. */
#define RESUME_PART 64

bool pausing_withholds_acks(const struct subscriber *publisher)
{
    const struct session_memory *own = &publisher->memory;
    return own->blocker || own->paused_for_retained || own->paused_for_spool;
}

bool memory_is_paused(const struct subscriber *publisher)
{
    return pausing_withholds_acks(publisher) || publisher->memory.not_read || publisher->memory.owes_resend;
}

void pausing_review_soon(struct memory *memory)
{
    if (memory->held)
        timer_set(&memory->lanes->timers, &memory->review_timer, memory->lanes->now);
}

static void set_reading(struct subscriber *publisher)
{
    struct session_memory *own = &publisher->memory;
    /* No client can be owed more acks than there are packet ids. */
    bool not_read = (own->overrunning && !own->unblocked) || uploads_is_waiting(publisher) ||
                    own->gate.count > UINT16_MAX || own->read_after_commit > publisher->lanes->memory->committed;
    if (not_read != own->not_read) {
        own->not_read = not_read;
        own->not_read_since = publisher->lanes->now;
        mosquitto_client_pause_reading(publisher->client, not_read);
    }
}

void pausing_update(struct subscriber *publisher)
{
    struct memory *memory = publisher->lanes->memory;
    struct session_memory *own = &publisher->memory;
    set_reading(publisher);
    bool held = memory_is_paused(publisher) || own->unblocked;
    if (held && !own->held_prev) {
        DL_APPEND2(memory->held, publisher, memory.held_prev, memory.held_next);
        memory->held_count++;
        own->released_at = publisher->lanes->now;
        own->earned_acks = 0;
        if (!timer_is_set(&memory->lanes->timers, &memory->review_timer))
            timer_set(&memory->lanes->timers, &memory->review_timer, memory->lanes->now + REVIEW_INTERVAL);
    } else if (!held && own->held_prev) {
        DL_DELETE2(memory->held, publisher, memory.held_prev, memory.held_next);
        memory->held_count--;
        own->held_prev = NULL;
        own->heard_at = publisher->lanes->now;
    }
}

/* Call before pausing it for one more message. */
static void check_overrun(struct subscriber *publisher, bool acknowledged)
{
    const struct memory *memory = publisher->lanes->memory;
    bool keeps_to_window = acknowledged && publisher->memory.gate.count < USUAL_WINDOW;
    uint64_t limit_bytes = keeps_to_window ? memory_intake_limit(memory) : memory->budget.budget_bytes;
    if (pausing_withholds_acks(publisher) && publisher->memory.sent_while_paused && memory_used(memory) >= limit_bytes)
        publisher->memory.overrunning = true;
}

void pausing_fed(struct subscriber *subscriber, const struct mosquitto_base_msg *message)
{
    const struct memory *memory = subscriber->lanes->memory;
    bool large = message->payloadlen > subscriber->lanes->options.rules.threshold_bytes;
    struct subscriber *publisher = acks_publisher_of(message);
    if (!publisher || (!large && memory_used(memory) < memory->budget.full_for_small_bytes))
        return;
    struct session_memory *own = &publisher->memory;
    check_overrun(publisher, message->qos > 0);
    own->feeds_large = large || (own->blocker && own->feeds_large);
    if (!own->blocker || own->blocker->memory.backlog_bytes < subscriber->memory.backlog_bytes)
        own->blocker = subscriber;
    subscriber->memory.blocks = subscriber->memory.ever_blocked = true;
    pausing_update(publisher);
}

static bool retained_must_wait(const struct memory *memory)
{
    return memory_used(memory) >= memory->budget.full_for_small_bytes &&
           memory->retained_bytes > memory->budget.budget_bytes / RETAINED_PART;
}

void pausing_note_retained(struct memory *memory, const struct mosquitto_base_msg *message)
{
    memory->retainer = retained_must_wait(memory) ? acks_publisher_of(message) : NULL;
    memory->retainer_is_acked = message->qos > 0;
}

/* Replacing or clearing a retained message is not held up: it may be how the room is made. */
void pausing_settle_retained(struct memory *memory)
{
    struct subscriber *publisher = memory->retainer;
    memory->retainer = NULL;
    if (publisher && memory->retained_bytes > memory->retained_bytes_before) {
        check_overrun(publisher, memory->retainer_is_acked);
        publisher->memory.paused_for_retained = true;
        pausing_update(publisher);
    }
}

void memory_pause_for_spool(struct subscriber *publisher)
{
    if (!publisher->online)
        return;
    publisher->memory.overrunning |= publisher->memory.gate.count >= USUAL_WINDOW;
    publisher->memory.paused_for_spool = true;
    pausing_update(publisher);
}

void memory_resume_for_spool(struct lanes *lanes)
{
    for (struct subscriber *publisher = lanes->memory->held; publisher; publisher = publisher->memory.held_next)
        publisher->memory.paused_for_spool = false;
    pausing_review_soon(lanes->memory);
}

void memory_pause_for_commit(struct subscriber *publisher, uint64_t commit)
{
    publisher->memory.read_after_commit = commit;
    pausing_update(publisher);
}

/* MQTT 3 has no way to refuse. So the publish and all that follow it go unanswered, and the client sends them again. */
bool pausing_accepts(struct subscriber *publisher, const struct mosquitto_base_msg *message)
{
    struct memory *memory = publisher->lanes->memory;
    struct session_memory *own = &publisher->memory;
    pausing_settle_retained(memory);
    own->sent_while_paused = pausing_withholds_acks(publisher);

    if (message->qos == 0 ||
        (!own->owes_resend && (!own->unblocked || memory_used(memory) < memory->budget.last_bytes)))
        return true;
    own->refused = true;
    own->owes_resend = mosquitto_client_protocol_version(publisher->client) < MQTT_PROTOCOL_V5;
    return false;
}

void pausing_backlog_shrank(struct subscriber *subscriber, bool acked)
{
    struct session_memory *own = &subscriber->memory;
    bool caught_up = own->blocks && !backlog_is_behind(subscriber);
    bool earned = acked && own->earned_acks < own->gate.count;
    own->blocks &= !caught_up;
    own->earned_acks += earned;
    if (caught_up || earned)
        pausing_review_soon(subscriber->lanes->memory);
}

bool pausing_wants_room(const struct memory *memory)
{
    return memory_is_full(memory) || uploads_want_room(memory);
}

static bool blocker_still_blocks(const struct memory *memory, const struct subscriber *publisher)
{
    const struct subscriber *blocker = publisher->memory.blocker;
    uint64_t mark = publisher->memory.feeds_large ? memory->budget.full_bytes : memory->budget.full_for_small_bytes;
    bool pauses = !memory->cannot_spill || (blocker->online && memory->lanes->options.overflow == OVERFLOW_PAUSE);
    return pauses && memory_used(memory) >= mark && backlog_is_behind(blocker);
}

/* A client may take its next message only once its own has been acknowledged. So it gets an ack for each that it
 * gives, and one more whenever nothing has moved for a while. */
static void keep_moving(struct subscriber *publisher)
{
    const struct memory *memory = publisher->lanes->memory;
    struct session_memory *own = &publisher->memory;
    instant_t now = publisher->lanes->now;
    if (!backlog_is_behind(publisher)) {
        own->unblocked = false;
        return;
    }
    own->unblocked |= own->not_read && memory->cannot_spill && now - own->not_read_since >= DEADLOCK_AFTER;
    uint32_t count = own->earned_acks ? own->earned_acks : now - own->released_at >= DEADLOCK_AFTER;
    if (count > 0 && memory_used(memory) < memory->budget.last_bytes) {
        acks_send(publisher, count);
        own->earned_acks = 0;
        own->released_at = now;
    }
}

static void log_once(struct subscriber *publisher)
{
    const struct memory *memory = publisher->lanes->memory;
    struct session_memory *own = &publisher->memory;
    if (own->refused && own->logged_refusal != memory->episode) {
        own->logged_refusal = memory->episode;
        lanes_log(MOSQ_LOG_WARNING, "Refusing messages from client %s: it publishes faster than it receives.",
                  subscriber_id(publisher));
    }
    own->refused = false;
    if (!memory->logged_full || own->logged_pause == memory->episode || !memory_is_paused(publisher))
        return;
    own->logged_pause = memory->episode;
    if (own->blocker)
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is paused until client %s catches up.", subscriber_id(publisher),
                  subscriber_id(own->blocker));
    else
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is paused until there is room for its messages.",
                  subscriber_id(publisher));
}

static bool must_reconnect(const struct subscriber *publisher)
{
    const struct session_memory *own = &publisher->memory;
    return own->owes_resend && !pausing_withholds_acks(publisher) && own->gate.count == 0 &&
           (own->backlog_count == 0 ||
            (!backlog_is_behind(publisher) && publisher->lanes->now - own->released_at >= DRAIN_TIME));
}

static void review(struct subscriber *publisher)
{
    struct memory *memory = publisher->lanes->memory;
    struct session_memory *own = &publisher->memory;
    if (own->blocker && !blocker_still_blocks(memory, publisher))
        own->blocker = NULL;
    own->paused_for_retained &= retained_must_wait(memory);
    own->paused_for_spool &= spool_room_bytes(memory->spool) <= memory->spool->limit_bytes / RESUME_PART;
    own->paused_for_spool &= memory->spool->limit_bytes > 0 || memory_used(memory) >= memory->budget.spill_bytes;
    own->overrunning &= pausing_withholds_acks(publisher);
    own->unblocked &= memory_used(memory) >= memory->budget.full_bytes || own->upload;
    keep_moving(publisher);
    if (!pausing_withholds_acks(publisher))
        acks_send(publisher, UINT32_MAX);
    bool hopeless = !uploads_review(publisher);
    pausing_update(publisher);
    log_once(publisher);

    if (hopeless || must_reconnect(publisher)) {
        lanes_log(MOSQ_LOG_NOTICE, "Disconnecting client %s, so that it sends again what there was no room for.",
                  subscriber_id(publisher));
        mosquitto_kick_client_by_clientid(subscriber_id(publisher), false);
    }
}

static void review_all(struct timer *timer)
{
    struct memory *memory = container_of(timer, struct memory, review_timer);
    struct subscriber *publisher, *next;
    DL_FOREACH_SAFE2(memory->held, publisher, next, memory.held_next)
    {
        review(publisher);
    }
    if (memory->held)
        timer_set(&memory->lanes->timers, timer, memory->lanes->now + REVIEW_INTERVAL);
}

void pausing_start(struct memory *memory)
{
    memory->review_timer.fire = review_all;
}

void pausing_disconnected(struct subscriber *subscriber)
{
    struct memory *memory = subscriber->lanes->memory;
    struct session_memory *own = &subscriber->memory;
    own->blocker = NULL;
    own->read_after_commit = 0;
    own->paused_for_retained = own->paused_for_spool = own->overrunning = own->unblocked = own->owes_resend = false;
    pausing_update(subscriber);
    if (memory->retainer == subscriber)
        memory->retainer = NULL;
}

void pausing_forget_blocker(struct subscriber *subscriber)
{
    if (!subscriber->memory.ever_blocked)
        return;
    for (struct subscriber *each = subscriber->lanes->memory->held; each; each = each->memory.held_next)
        if (each->memory.blocker == subscriber)
            each->memory.blocker = NULL;
    pausing_review_soon(subscriber->lanes->memory);
}
