/* Which entries are parked, and how. */
#include "delivery/host/parking.h"

#include <utlist.h>

/* A run takes its session's share of this part of the budget, within these bounds. The least is 25 times what a run
 * keeps in RAM. */
#define RUNS_PART 16
#define SHORTEST_RUN_BYTES (8 * KILOBYTE)
#define LONGEST_RUN_BYTES (512 * KILOBYTE)
/* Copies of a message that are longer in all would save less than 1% of their size in RAM. */
#define LONGEST_COPY_BYTES (64 * KILOBYTE)
/* Shared messages stay in the store, once, until their records take this part of the budget. */
#define SHARED_RECORDS_PART 4
/* About 10 ms of work, and twice what Mosquitto queues in a turn. */
#define MOST_PARKED_AT_ONCE 32768

void parking_list(struct parking_link **list, struct parking_link *link, bool listed)
{
    if (listed && !link->prev) {
        DL_APPEND(*list, link);
    } else if (!listed && link->prev) {
        DL_DELETE(*list, link);
        link->prev = NULL;
    }
}

/* It must be in RAM to be replaced, and may pass the runs if it is tied to nothing but its own topic. */
static bool stays_in_ram(const struct parking_part *part, const struct message_class *class, bool is_will)
{
    return class->latest_only && !class->key.grouped && !is_will && part->latest_only == 0;
}

bool parking_is_ahead(const struct session *session, const struct message_class *class,
                      const struct mosquitto_entry_info *info)
{
    const struct parking_part *part = session->parking;
    return (part->runs || part->arrived) && !(part->walking && info->on_subscribe) &&
           (part->cursors > 0 || !stays_in_ram(part, class, info->is_will));
}

void parking_follow(struct session *session, struct entry *entry, const struct queue_arrival *arrival)
{
    const struct message_class *class = arrival->class;
    entry->queued = (struct queue_entry){
        .queued_at = arrival->now, .bytes = class->bytes, .lane = (uint8_t) class->lane, .is_will = arrival->is_will};
    entry->to_park = true;
    DL_APPEND(session->parking->arrived, &entry->queued);
    session->parking->latest_only += entry->latest_only;
    gain(&session->sched->parked[class->lane], (struct tally){1, class->bytes});
    parking_list(&session->lanes->parking->pending, &session->parking->pending, true);
}

bool parking_push(struct session *session, struct entry *entry, const struct queue_arrival *arrival,
                  struct queue_entry *replaces)
{
    struct parking_part *part = session->parking;
    if (!stays_in_ram(part, arrival->class, arrival->is_will)) {
        parking_follow(session, entry, arrival);
        return true;
    }
    part->aside.tie_bytes = session->sched->queue.tie_bytes;
    entry->to_park = queue_push(&part->aside, &entry->queued, arrival, replaces);
    if (entry->to_park)
        gain(&session->sched->parked[entry->queued.lane], (struct tally){1, entry->queued.bytes});
    return entry->to_park;
}

void parking_remove(struct session *session, struct entry *entry)
{
    entry->to_park = false;
    if (entry->queued.waiting) {
        queue_remove(&session->parking->aside, &entry->queued);
    } else {
        DL_DELETE(session->parking->arrived, &entry->queued);
        session->parking->latest_only -= entry->latest_only;
    }
    lose(&session->sched->parked[entry->queued.lane], (struct tally){1, entry->queued.bytes});
}

/* A connected session's large messages stay while it takes them, so that new small ones can pass. */
static uint64_t spare_messages(const struct session *session)
{
    bool takes = session->online && !session->memory->stalled;
    uint64_t count = takes ? session->sched->queue.load[LANE_SMALL].messages : queued_messages(session);
    uint64_t keeps = parking_keeps(session);
    return count > 2 * keeps ? count - keeps : 0;
}

void parking_consider(struct session *session)
{
    struct parking *parking = session->lanes->parking;
    if (!session->parking->crowded.prev && queued_messages(session) > 16 && spare_messages(session) > 0) {
        parking_list(&parking->crowded, &session->parking->crowded, true);
        session->lanes->memory->may_park = true;
    }
}

static uint64_t run_bytes(const struct lanes *lanes)
{
    uint64_t share_bytes = lanes->memory->budget.budget_bytes / RUNS_PART / (lanes->parking->session_count + 1);
    return least(most(share_bytes, SHORTEST_RUN_BYTES), LONGEST_RUN_BYTES);
}

/* Decides how the entry is to be parked, and returns the length of its record. */
static size_t plan(const struct session *session, struct entry *entry)
{
    const struct memory *memory = session->lanes->memory;
    int sharers = mosquitto_entry_sharers(entry);
    /* Copies for many sessions take more RAM than they free, until they have been written. */
    bool may_copy = sharers == 0 || (sharers > 0 && entry->account != ACCOUNT_RETAINED &&
                                     memory->record_bytes > memory->budget.budget_bytes / SHARED_RECORDS_PART &&
                                     memory_used(memory) < memory->budget.ceiling_bytes);
    size_t bytes = may_copy ? mosquitto_entry_park(session->client, entry, true, NULL) : 0;
    entry->park_copy = may_copy && (uint64_t)bytes * (uint64_t)(sharers + 1) <= LONGEST_COPY_BYTES;
    return sizeof(struct record) +
           (entry->park_copy ? bytes : mosquitto_entry_park(session->client, entry, false, NULL));
}

/* The run has room for it, and it is in no list. A reference never fails. */
static void park(struct parked_run *run, struct entry *entry)
{
    struct session *session = run->session;
    struct record *record = (struct record *)&run->run.bytes[run->run.length];
    *record = (struct record){
        entry->queued.queued_at, 0, entry->account, entry->queued.lane, entry->at_most_once, entry->queued.is_will,
        entry->latest_only};
    parked_run_count(run, entry, true);
    /* To whoever follows it, it is as good as stored. */
    TELL(session->lanes->per_delivery, removed, session, entry, MOSQ_ENTRY_DROPPED);
    size_t length = entry->park_copy ? mosquitto_entry_park(session->client, entry, true, record + 1) : 0;
    record->length = (uint32_t)(sizeof *record +
                                (length ? length : mosquitto_entry_park(session->client, entry, false, record + 1)));
    run->holds |= mosquitto_parked_holds(record + 1);
    run->run.length += record->length;
}

static bool park_arrived(struct session *session)
{
    struct parking_part *part = session->parking;
    while (part->arrived) {
        struct entry *entry = entry_of(part->arrived);
        struct parked_run *last = part->runs ? part->runs->prev : NULL;
        size_t bytes = plan(session, entry);
        if (!last || last->cursor || last->run.state != RUN_IN_RAM ||
            last->run.length + bytes > run_bytes(session->lanes))
            last = parked_run_new(session, bytes, false);
        if (!last || !run_reserve(&session->lanes->memory->runs, &last->run, bytes))
            return false;
        parking_remove(session, entry);
        park(last, entry);
    }
    return true;
}

bool parking_flush(struct parking *parking)
{
    while (parking->pending) {
        struct parking_part *part = container_of(parking->pending, struct parking_part, pending);
        if (!park_arrived(part->session))
            return false;
        parking_list(&parking->pending, &part->pending, false);
        mosquitto_client_wake(part->session->client);
    }
    return true;
}

static bool must_stay(const struct entry *entry)
{
    return entry->latest_only && !entry->queued.is_will;
}

/* Parks the newest of the queue as one run, ahead of any others. Returns how many. */
static uint64_t park_newest(struct session *session, uint64_t most_messages)
{
    struct entry *first = NULL;
    uint64_t count = 0, bytes = 0, most_bytes = run_bytes(session->lanes);
    for (struct entry *entry = NULL; count < most_messages && bytes < most_bytes &&
                                     (entry = mosquitto_entry_neighbour(session->client, entry, false));) {
        if (!must_stay(entry)) {
            first = entry;
            count++;
            bytes += plan(session, entry);
        }
    }
    struct parked_run *run = first ? parked_run_new(session, bytes, true) : NULL;
    for (struct entry *entry = first, *next; run && entry; entry = next) {
        next = mosquitto_entry_neighbour(session->client, entry, true);
        if (!must_stay(entry)) {
            queue_remove(&session->sched->queue, &entry->queued);
            park(run, entry);
        }
    }
    return run ? count : 0;
}

static bool is_followed(const struct session *session)
{
    const struct module_list *list = &session->lanes->started;
    for (size_t i = 0; i < list->count; i++)
        if (list->modules[i]->follows && list->modules[i]->follows(session))
            return true;
    return false;
}

bool parking_make_room(struct parking *parking)
{
    struct memory *memory = parking->lanes->memory;
    uint64_t work = 0;
    while (parking->crowded && work < MOST_PARKED_AT_ONCE && memory_wants_parking(memory)) {
        struct parking_part *part = container_of(parking->crowded, struct parking_part, crowded);
        uint64_t parked = is_followed(part->session) ? 0 : park_newest(part->session, spare_messages(part->session));
        parking_list(&parking->crowded, &part->crowded, false);
        parking_list(&parking->crowded, &part->crowded, parked > 0);
        work += parked + 1;
    }
    memory->may_park = parking->crowded != NULL;
    if (work > 0)
        payloads_spill(memory);
    return work >= MOST_PARKED_AT_ONCE;
}

void parking_while_restoring(struct lanes *lanes)
{
    if (lanes->memory->restoring && parking_flush(lanes->parking)) {
        parking_make_room(lanes->parking);
        payloads_spill(lanes->memory);
    }
}
