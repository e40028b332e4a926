/* Brings parked messages back to their session's queue, and walks its retained cursors. */
#include <string.h>

#include "delivery/host/parking.h"
#include "link/host/measure.h"

/* Beyond this, a client that subscribes again and again is left to the limit on retained sets. */
#define MOST_CURSORS 4096
/* Reading past large messages for small ones stops when records take this part of the budget. */
#define LOOK_AHEAD_PART 2

/* Small messages may pass large ones, so the queue is kept supplied with those while there are any. */
static bool wants_more(const struct session *session, uint64_t count)
{
    const struct memory *memory = session->lanes->memory;
    bool small_follow = session->sched->parked[LANE_SMALL].messages > 0 || session->parking->cursors > 0;
    uint64_t record_bytes = memory->record_bytes + memory->tie_bytes, urgent = session->sched->queue.urgent_messages;
    /* One message is always let through. Wide windows take memory too, so the next may have to wait for its ack. */
    if (queued_messages(session) == urgent &&
        session->memory->backlog_count <= session_waiting(session).messages + session->sched->urgency.in_flight)
        return true;
    if (memory_used(memory) >= memory_intake_limit(memory))
        return false;
    return queued_messages(session) - urgent < count ||
           (small_follow && session->sched->queue.load[LANE_SMALL].messages - urgent < count &&
            memory_used(memory) < memory->budget.full_bytes &&
            record_bytes < memory->budget.budget_bytes / LOOK_AHEAD_PART);
}

static bool wants_urgent(const struct session *session, uint64_t count)
{
    const struct memory *memory = session->lanes->memory;
    uint64_t queued = session->sched->queue.urgent_messages;
    if (memory_used(memory) < memory_intake_limit(memory))
        return queued < count;
    return queued == 0 && session->sched->urgency.in_flight == 0;
}

/* A retained message may have been parked ahead of older ones. */
static bool has_older(const struct parked_run *line, const struct parked_run *than)
{
    return line &&
           earlier(line->next_queued_at, line->next ? line->next->next_queued_at : NEVER) <= than->next_queued_at;
}

/* The run to take from now, if the queue has room for it below `count`; or NULL. */
static struct parked_run *next_run(const struct session *session, uint64_t count)
{
    struct parked_run *const *lines = session->parking->lines;
    struct parked_run *urgent = lines[LINE_URGENT], *run = lines[LINE_MAIN];
    if (!session->online)
        return NULL;
    if (urgent && urgent->run.state != RUN_READING && wants_urgent(session, count))
        return urgent;
    if (!run || has_older(lines[LINE_NEWEST], run))
        run = lines[LINE_NEWEST];
    else if ((run->next_follows || session->sched->stray_topics == UINT64_MAX) && has_older(urgent, run))
        return NULL;
    /* Urgent messages in the main line must not fill RAM either. */
    if (run && run->urgent.messages && session->sched->queue.urgent_messages > 2 * parking_keeps(session))
        return NULL;
    return run && run->run.state != RUN_READING && wants_more(session, count) ? run : NULL;
}

bool unparking_is_due(const struct session *session)
{
    return next_run(session, parking_keeps(session) / 2);
}

void unparking_unload(struct session *session)
{
    for (enum line line = 0; line < LINE_COUNT; line++)
        if (session->parking->lines[line])
            run_unload(&session->parking->lines[line]->run);
}

/* If it cannot be queued, it is left where it can be discarded from. */
static bool requeue(struct session *session, struct entry *entry, const struct queue_arrival *arrival)
{
    struct queue_entry *old = queue_superseded(&session->sched->queue, arrival->class);
    const struct mosquitto_base_msg *msg = mosquitto_entry_message(entry), *old_msg = old ? queued_message(old) : NULL;
    if (old && (strcmp(old_msg->topic, msg->topic) != 0 || old_msg->store_id >= msg->store_id))
        old = NULL;
    if (!session_enqueue(session, entry, arrival, old)) {
        parking_follow(session, entry, arrival);
        return false;
    }
    if (old)
        session_discard(session, old, DISCARD_SUPERSEDED);
    if (entry->queued.lane == LANE_LARGE)
        measure_saw_large(session, 0);
    return true;
}

/* It keeps the class that it was counted in, whatever the options now say. */
static struct message_class class_in(struct lanes *lanes, const struct entry *entry, enum lane lane, bool urgent,
                                     bool keep_newest)
{
    struct message_class class = *class_of(lanes, mosquitto_entry_message(entry));
    class.lane = lane;
    class.urgent = urgent;
    class.keep_newest = keep_newest;
    return class;
}

static bool unpark_one(struct parked_run *run)
{
    struct session *session = run->session;
    const struct record *record = (const struct record *)&run->run.bytes[run->taken_bytes];
    bool allowed;
    struct entry *entry = mosquitto_client_unpark(session->client, record + 1, &allowed);
    if (!entry)
        return false;
    run->taken_bytes += record->length;
    if (run->taken_bytes < run->run.length) {
        const struct record *next = (const struct record *)&run->run.bytes[run->taken_bytes];
        run->next_queued_at = next->queued_at;
        run->next_follows = record_follows(next);
    }
    const struct mosquitto_base_msg *msg = mosquitto_entry_message(entry);
    struct message_class class = class_in(session->lanes, entry, record->lane, record->urgent, record->keep_newest);
    struct queue_arrival arrival = {&class, record->queued_at, !record->at_most_once, record->is_will};
    *entry = (struct entry){.charged_bytes = admission_charge_for(msg, record->account),
                            .account = record->account,
                            .dropped_as = DISCARD_NO_MEMORY,
                            .at_most_once = record->at_most_once,
                            .latest_only = record->latest_only,
                            .own_line = run->line != LINE_MAIN};

    bool expired = msg->expiry_time && time(NULL) > msg->expiry_time;
    bool queued = allowed && !expired && requeue(session, entry, &arrival);
    if (!allowed || expired)
        parking_follow(session, entry, &arrival);
    parked_run_count(run, entry, false);
    if (!queued)
        session_discard(session, &entry->queued,
                        expired   ? DISCARD_EXPIRED
                        : allowed ? DISCARD_NO_MEMORY
                                  : DISCARD_DENIED);
    return true;
}

static void take_from_aside(struct session *session)
{
    const struct queue *aside = &session->parking->aside;
    for (struct queue_entry *queued; (queued = queue_first_small(aside)) || (queued = aside->large);) {
        struct message_class class =
            class_in(session->lanes, entry_of(queued), queued->lane, queued->urgent, queued->keep_newest);
        struct queue_arrival arrival = {&class, queued->queued_at, .needs_slot = queued->needs_slot};
        parking_remove(session, entry_of(queued));
        if (!requeue(session, entry_of(queued), &arrival))
            session_discard(session, queued, DISCARD_NO_MEMORY);
    }
}

static void walk(struct parked_run *run)
{
    struct session *session = run->session;
    session->parking->walking = true;
    bool more = mosquitto_retained_next(session->client, run->cursor);
    session->parking->walking = false;
    if (!more)
        parked_run_drop(run);
    if (session->parking->cursors == 0)
        take_from_aside(session);
}

bool unparking_feed(struct session *session)
{
    struct parking_part *part = session->parking;
    const struct memory *memory = session->lanes->memory;
    uint64_t keeps = parking_keeps(session), work = 0;
    bool stuck = false;
    for (struct parked_run *run; !stuck && (run = next_run(session, keeps));) {
        if (work++ > keeps) {
            parking_list(&session->lanes->parking->hungry, &part->hungry, true);
            break;
        }
        if (run->cursor)
            walk(run);
        else if (run->run.state == RUN_DAMAGED)
            session_count_discards(session, DISCARD_DAMAGED, parked_run_drop(run));
        else if (run->run.state == RUN_STORED)
            stuck = memory->runs.reading_bytes >= memory->budget.cache_bytes || !run_read(&run->run);
        else if (!(stuck = !unpark_one(run)) && run->taken_bytes == run->run.length)
            parked_run_drop(run);
    }
    if (!session->online || memory_used(memory) >= memory->budget.budget_bytes)
        unparking_unload(session);
    parking_consider(session);
    mosquitto_client_wake(session->client);
    return !stuck;
}

bool unparking_take_cursor(void *context, struct mosquitto_retained_cursor *cursor)
{
    struct session *session = context;
    if (session->outlet || session->parking->cursors == MOST_CURSORS || !parking_flush(session->lanes->parking))
        return false;
    struct parked_run *run = parked_run_new(session, LINE_MAIN, 0, false);
    if (!run)
        return false;
    run->cursor = cursor;
    run->next_queued_at = session->lanes->now;
    run->next_follows = true;
    session->parking->cursors++;
    /* A small set is queued whole, there and then. */
    if (run == session->parking->lines[LINE_MAIN])
        unparking_feed(session);
    return true;
}
