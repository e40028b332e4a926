/* Tells each publisher's pressure what happens, and acts on its state. */
#include <utlist.h>

#include "memory/host/private.h"
#include "session/host/socket.h"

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

bool memory_is_paused(const struct session *publisher)
{
    return publisher->memory->pressure.causes || publisher->memory->pressure.state == PRESSURE_REFUSING;
}

void pausing_review_soon(struct memory *memory)
{
    if (memory->held)
        timer_set(&memory->lanes->timers, &memory->review_timer, memory->lanes->now);
}

void pausing_update(struct session *publisher)
{
    struct lanes *lanes = publisher->lanes;
    struct memory *memory = lanes->memory;
    struct memory_part *own = publisher->memory;
    pressure_set(&own->pressure, CAUSE_ACKS, own->gate.count > UINT16_MAX);
    pressure_set(&own->pressure, CAUSE_JOURNAL, own->read_after_commit > acks_commit_of(publisher));
    if (pressure_stops_reading(&own->pressure) != (own->not_read_since != 0)) {
        own->not_read_since = own->not_read_since ? 0 : lanes->now;
        mosquitto_client_pause_reading(publisher->client, own->not_read_since != 0);
        if (own->not_read_since)
            progress_watch(publisher);
    }

    bool held = own->pressure.causes || own->pressure.state != PRESSURE_FLOWING;
    if (held && !own->held_prev) {
        DL_APPEND2(memory->held, own, held_prev, held_next);
        memory->held_count++;
        own->released_at = lanes->now;
        own->earned_acks = 0;
        timer_set_by(&lanes->timers, &memory->review_timer, lanes->now + REVIEW_INTERVAL);
    } else if (!held && own->held_prev) {
        DL_DELETE2(memory->held, own, held_prev, held_next);
        memory->held_count--;
        own->held_prev = NULL;
        own->heard_at = lanes->now;
    }
}

/* For one more message. A client that keeps to a window is let use it. */
static void pause_for(struct session *publisher, unsigned causes, bool acknowledged)
{
    const struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    bool keeps_to_window = acknowledged && own->gate.count < USUAL_WINDOW;
    uint64_t limit_bytes = keeps_to_window ? memory_intake_limit(memory) : memory->budget.budget_bytes;
    if (own->pressure.state == PRESSURE_INSISTING && memory_used(memory) >= limit_bytes)
        pressure_hear(&own->pressure, PRESSURE_OVERRUNS);
    pressure_set(&own->pressure, causes, true);
    pausing_update(publisher);
}

static void set_blocker(struct memory_part *own, struct session *blocker)
{
    if (own->blocker)
        own->blocker->memory->blocked_publishers--;
    own->blocker = blocker;
    if (blocker)
        blocker->memory->blocked_publishers++;
    else
        pressure_set(&own->pressure, CAUSE_BACKLOG | CAUSE_LARGE_BACKLOG, false);
}

void pausing_fed(struct session *session, const struct mosquitto_base_msg *message)
{
    const struct memory *memory = session->lanes->memory;
    bool large = message->payloadlen > session->lanes->sched->options.rules.threshold_bytes &&
                 !class_of(session->lanes, message)->urgent;
    struct session *publisher = publisher_of(message);
    if (!publisher || (!large && memory_used(memory) < memory->budget.full_for_small_bytes))
        return;
    struct memory_part *own = publisher->memory;
    if (!own->blocker || own->blocker->memory->backlog_bytes < session->memory->backlog_bytes)
        set_blocker(own, session);
    pause_for(publisher, large ? CAUSE_LARGE_BACKLOG : CAUSE_BACKLOG, message->qos > 0);
}

static bool retained_must_wait(const struct memory *memory)
{
    return memory_used(memory) >= memory->budget.full_for_small_bytes &&
           memory->retained_bytes > memory->budget.budget_bytes / RETAINED_PART;
}

void pausing_note_retained(struct memory *memory, const struct mosquitto_base_msg *message)
{
    if (!retained_must_wait(memory))
        return;
    publish_of(memory->lanes, message)->retaining = &memory->retaining;
    memory->retaining = (struct retaining){publisher_of(message), memory->retained_bytes, message->qos > 0};
}

/* Replacing or clearing a retained message is not held up: it may be how the room is made. */
void pausing_settle_retained(struct lanes *lanes)
{
    const struct retaining *retaining = lanes->publish.retaining;
    if (retaining && retaining->publisher && lanes->memory->retained_bytes > retaining->bytes_before)
        pause_for(retaining->publisher, CAUSE_RETAINED, retaining->is_acked);
}

void memory_pause_for_bridge(struct session *publisher, const void *bridge)
{
    publisher->memory->full_bridge = bridge;
    pressure_set(&publisher->memory->pressure, CAUSE_SPOOL, true);
    if (publisher->memory->gate.count >= USUAL_WINDOW)
        pressure_hear(&publisher->memory->pressure, PRESSURE_OVERRUNS);
    pausing_update(publisher);
}

void memory_resume_for_bridge(struct memory *memory, const void *bridge)
{
    for (struct memory_part *own = memory->held; own; own = own->held_next)
        if (own->full_bridge == bridge)
            pressure_set(&own->pressure, CAUSE_SPOOL, false);
    pausing_review_soon(memory);
}

void memory_pause_for_commit(struct session *publisher)
{
    publisher->memory->read_after_commit = acks_commit_of(publisher) + 1;
    pausing_update(publisher);
}

/* Whether it would take RAM with no subscriber to wait for: until its PUBREL, or as a retained message. */
static bool would_stay(const struct mosquitto_base_msg *message)
{
    const struct mosquitto_base_msg *old = message->retain ? mosquitto_client_retained(NULL, message->topic) : NULL;
    return message->qos == 2 || (message->retain && message->payloadlen > (old ? old->payloadlen : 0));
}

bool pausing_accepts(void *context, const struct mosquitto_base_msg *message)
{
    struct session *publisher = context;
    struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    publish_end(publisher->lanes);
    pressure_hear(&own->pressure, PRESSURE_PUBLISHES);
    own->refused = message->qos > 0 && own->pressure.state == PRESSURE_REFUSING;
    if (memory_used(memory) >= memory->budget.last_bytes &&
        !(memory_has_reserve(memory) && filters_match(&publisher->lanes->sched->options.rules.urgent, message->topic)))
        own->refused |= (message->qos > 0 && pressure_gives_way(&own->pressure)) || would_stay(message);
    if (!own->refused)
        return true;
    if (message->qos == 0) {
        own->refused = false;
        publisher->counters.offered++;
        publisher->lanes->counters.offered++;
        session_count_discards(publisher, DISCARD_OVERFLOW, 1);
    }
    if (message->retain && retained_must_wait(memory))
        pause_for(publisher, CAUSE_RETAINED, message->qos > 0);
    return false;
}

void pausing_refuse(struct session *publisher)
{
    const struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    if (own->logged_refusal != memory->episode + 1) {
        own->logged_refusal = memory->episode + 1;
        lanes_log(MOSQ_LOG_WARNING, "Refusing messages from client %s: %s.", session_id(publisher),
                  pressure_gives_way(&own->pressure) ? "it publishes faster than it receives"
                                                     : "no memory is left for them");
    }
    if (mosquitto_client_protocol_version(publisher->client) < MQTT_PROTOCOL_V5)
        pressure_hear(&own->pressure, PRESSURE_NO_ROOM);
    pausing_update(publisher);
}

void pausing_backlog_shrank(struct session *session, bool acked)
{
    struct memory_part *own = session->memory;
    bool earned = acked && own->earned_acks < own->gate.count;
    own->earned_acks += earned;
    if (earned || (own->blocked_publishers && !backlog_is_behind(session)))
        pausing_review_soon(session->lanes->memory);
}

bool pausing_wants_room(const struct memory *memory)
{
    return memory_is_full(memory) || uploads_want_room(memory);
}

static bool blocker_still_blocks(const struct memory *memory, const struct memory_part *own)
{
    uint64_t mark =
        own->pressure.causes & CAUSE_LARGE_BACKLOG ? memory->budget.full_bytes : memory->budget.full_for_small_bytes;
    bool pauses =
        !memory->cannot_spill || (backlog_is_taken(own->blocker) && memory->options.overflow == OVERFLOW_PAUSE);
    return pauses && memory_used(memory) >= mark && backlog_is_behind(own->blocker);
}

/* A client may take its next message only once its own has been acknowledged. So it gets an ack for each that it
 * gives, and one more whenever nothing has moved for a while. */
static void keep_moving(struct session *publisher)
{
    const struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    instant_t now = publisher->lanes->now;
    if (!backlog_is_behind(publisher) || (memory_used(memory) < memory->budget.full_bytes && !own->upload))
        pressure_hear(&own->pressure, PRESSURE_UNTANGLED);
    if (!backlog_is_behind(publisher))
        return;
    if (own->not_read_since && memory->cannot_spill && now - own->not_read_since >= DEADLOCK_AFTER)
        pressure_hear(&own->pressure, PRESSURE_DEADLOCK);
    uint32_t count = own->earned_acks ? own->earned_acks : now - own->released_at >= DEADLOCK_AFTER;
    if (count > 0 && memory_used(memory) < memory->budget.last_bytes) {
        acks_send(publisher, count);
        own->earned_acks = 0;
        own->released_at = now;
    }
}

static void log_pause(struct session *publisher)
{
    const struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    if (!memory->logged_full || own->logged_pause == memory->episode || !memory_is_paused(publisher))
        return;
    own->logged_pause = memory->episode;
    if (own->blocker)
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is paused until client %s catches up.", session_id(publisher),
                  session_id(own->blocker));
    else
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is paused until there is room for its messages.", session_id(publisher));
}

static bool must_reconnect(const struct session *publisher)
{
    const struct memory_part *own = publisher->memory;
    return own->pressure.state == PRESSURE_REFUSING && !pressure_withholds_acks(&own->pressure) &&
           own->gate.count == 0 &&
           (own->backlog_count == 0 ||
            (!backlog_is_behind(publisher) && publisher->lanes->now - own->released_at >= DRAIN_TIME));
}

static void review(struct session *publisher)
{
    struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    if (own->blocker && !blocker_still_blocks(memory, own))
        set_blocker(own, NULL);
    if (!retained_must_wait(memory))
        pressure_set(&own->pressure, CAUSE_RETAINED, false);
    keep_moving(publisher);
    /* One that has left would keep its socket, and the kernel's memory for it, for as long as memory is full. */
    if (own->not_read_since && memory->cannot_spill && socket_was_closed(mosquitto_client_socket(publisher->client)))
        pressure_hear(&own->pressure, PRESSURE_DEADLOCK);
    if (!pressure_withholds_acks(&own->pressure))
        acks_send(publisher, UINT32_MAX);
    bool hopeless = !uploads_review(publisher);
    pausing_update(publisher);
    log_pause(publisher);

    if (hopeless || must_reconnect(publisher)) {
        lanes_log(MOSQ_LOG_NOTICE, "Disconnecting client %s, so that it sends again what there was no room for.",
                  session_id(publisher));
        mosquitto_kick_client_by_clientid(session_id(publisher), false);
    }
}

static void review_all(struct timer *timer)
{
    struct memory *memory = container_of(timer, struct memory, review_timer);
    for (struct memory_part *own = memory->held, *next; own; own = next) {
        next = own->held_next;
        review(own->session);
    }
    if (memory->held)
        timer_set(&memory->lanes->timers, timer, memory->lanes->now + REVIEW_INTERVAL);
}

void pausing_start(struct memory *memory)
{
    memory->review_timer.fire = review_all;
}

void pausing_disconnected(struct session *session)
{
    publish_end(session->lanes);
    set_blocker(session->memory, NULL);
    session->memory->refused = false;
    session->memory->read_after_commit = 0;
    session->memory->pressure = (struct pressure){0};
    pausing_update(session);
}

void pausing_forget_blocker(struct session *session)
{
    struct memory *memory = session->lanes->memory;
    for (struct memory_part *own = memory->held; own && session->memory->blocked_publishers; own = own->held_next) {
        if (own->blocker == session) {
            set_blocker(own, NULL);
            pausing_review_soon(memory);
        }
    }
}
