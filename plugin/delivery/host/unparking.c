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
    uint64_t record_bytes = memory->record_bytes + memory->tie_bytes;
    /* One message is always let through. Wide windows take memory too, so the next may have to wait for its ack. */
    if (queued_messages(session) == 0 && session->memory->backlog_count <= session_waiting(session).messages)
        return true;
    if (memory_used(memory) >= memory_intake_limit(memory))
        return false;
    return queued_messages(session) < count ||
           (small_follow && session->sched->queue.load[LANE_SMALL].messages < count &&
            memory_used(memory) < memory->budget.full_bytes &&
            record_bytes < memory->budget.budget_bytes / LOOK_AHEAD_PART);
}

bool unparking_is_due(const struct session *session)
{
    const struct parked_run *first = session->parking->runs;
    return first && first->run.state != RUN_READING && session->online &&
           wants_more(session, parking_keeps(session) / 2);
}

/* If it cannot be queued, it is left where it can be discarded from. */
static bool requeue(struct session *session, struct entry *entry, const struct queue_arrival *arrival)
{
    struct queue_entry *old = queue_superseded(&session->sched->queue, arrival->class);
    const struct mosquitto_base_msg *msg = mosquitto_entry_message(entry), *old_msg = old ? queued_message(old) : NULL;
    if (old && (strcmp(old_msg->topic, msg->topic) != 0 || old_msg->store_id >= msg->store_id))
        old = NULL;
    if (!queue_push(&session->sched->queue, &entry->queued, arrival, old)) {
        parking_follow(session, entry, arrival);
        return false;
    }
    if (old)
        session_discard(session, old, DISCARD_SUPERSEDED);
    if (entry->queued.lane == LANE_LARGE)
        measure_saw_large(session);
    return true;
}

static struct message_class class_in(struct lanes *lanes, const struct entry *entry, enum lane lane)
{
    struct message_class class = *class_of(lanes, mosquitto_entry_message(entry));
    class.lane = lane;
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
    const struct mosquitto_base_msg *msg = mosquitto_entry_message(entry);
    struct message_class class = class_in(session->lanes, entry, record->lane);
    struct queue_arrival arrival = {&class, record->queued_at, !record->at_most_once, record->is_will};
    *entry = (struct entry){.charged_bytes = admission_charge_for(msg, record->account),
                            .account = record->account,
                            .dropped_as = DISCARD_NO_MEMORY,
                            .at_most_once = record->at_most_once,
                            .latest_only = record->latest_only};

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
    for (struct queue_entry *queued; (queued = queue_next_small(aside, true)) || (queued = aside->large);) {
        struct message_class class = class_in(session->lanes, entry_of(queued), queued->lane);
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
    for (struct parked_run *run; !stuck && (run = part->runs) && run->run.state != RUN_READING && session->online &&
                                 wants_more(session, keeps);) {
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
    /* It is read again, rather than kept for a session that may never take it. */
    if (part->runs && (!session->online || memory_used(memory) >= memory->budget.budget_bytes))
        run_unload(&part->runs->run);
    parking_consider(session);
    mosquitto_client_wake(session->client);
    return !stuck;
}

bool unparking_take_cursor(void *context, struct mosquitto_retained_cursor *cursor)
{
    struct session *session = context;
    if (session->outlet || session->parking->cursors == MOST_CURSORS || !parking_flush(session->lanes->parking))
        return false;
    struct parked_run *run = parked_run_new(session, 0, false);
    if (!run)
        return false;
    run->cursor = cursor;
    session->parking->cursors++;
    /* A small set is queued whole, there and then. */
    if (run == session->parking->runs)
        unparking_feed(session);
    return true;
}
