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
/* Messages under keep_newest make way by whole runs, so a run holds no more than this part of them. */
#define NEWEST_RUN_PART 32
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

static enum line line_for(bool own_line, bool urgent)
{
    return !own_line ? LINE_MAIN : urgent ? LINE_URGENT : LINE_NEWEST;
}

static enum line line_of(const struct entry *entry)
{
    return line_for(entry->own_line, entry->queued.urgent);
}

static bool is_used(const struct parking_part *part, enum line line)
{
    return part->lines[line] || part->arrived_for[line] > 0;
}

/* A cursor skips a retained message that has been replaced, but any other must come before what is published later. */
static bool follows_a_cursor(const struct session *session, const struct mosquitto_entry_info *info)
{
    if (session->parking->cursors == 0 || (session->parking->walking && info->on_subscribe))
        return false;
    return !info->msg->retain && mosquitto_client_retained(NULL, info->msg->topic);
}

bool parking_claim_own_line(struct session *session, const struct message_class *class,
                            const struct mosquitto_entry_info *info)
{
    uint64_t *strays = &session->sched->stray_topics, bit = UINT64_C(1) << class->key.topic % 64;
    if (*strays && session_waiting(session).messages == 0)
        *strays = 0;
    if (!(class->urgent || class->keep_newest) || class->key.grouped)
        return false;
    if (info->is_will || follows_a_cursor(session, info))
        *strays |= bit;
    return !(*strays & bit);
}

bool parking_is_ahead(const struct session *session, const struct message_class *class,
                      const struct mosquitto_entry_info *info, bool own_line)
{
    const struct parking_part *part = session->parking;
    if (part->walking && info->on_subscribe)
        return false;
    if (own_line)
        return !class->latest_only && is_used(part, line_for(true, class->urgent));
    bool follows = info->is_will || session->sched->stray_topics;
    return (is_used(part, LINE_MAIN) || (follows && (is_used(part, LINE_URGENT) || is_used(part, LINE_NEWEST)))) &&
           (part->cursors > 0 || !stays_in_ram(part, class, info->is_will));
}

void parking_follow(struct session *session, struct entry *entry, const struct queue_arrival *arrival)
{
    const struct message_class *class = arrival->class;
    entry->queued = (struct queue_entry){
        .queued_at = arrival->now,
        .bytes = class->bytes,
        .lane = (uint8_t) class->lane,
        .needs_slot = arrival->needs_slot,
        .is_will = arrival->is_will,
        .urgent = class->urgent,
        .keep_newest = class->keep_newest,
    };
    entry->to_park = true;
    DL_APPEND(session->parking->arrived, &entry->queued);
    session->parking->arrived_for[line_of(entry)]++;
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
        session->parking->arrived_for[line_of(entry)]--;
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

static uint64_t most_expendable(const struct session *session)
{
    return most(session->sched->keep_newest.messages / NEWEST_RUN_PART, 2);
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
    *record = (struct record){entry->queued.queued_at,  0,
                              entry->account,           entry->queued.lane,
                              entry->at_most_once,      entry->queued.is_will,
                              entry->latest_only,       entry->queued.urgent,
                              entry->queued.keep_newest};
    if (run->run.length == 0) {
        run->next_queued_at = record->queued_at;
        run->next_follows = record_follows(record);
    }
    parked_run_count(run, entry, true);
    /* To whoever follows it, it is as good as stored. */
    TELL(session->lanes->per_delivery, removed, session, entry, MOSQ_ENTRY_DROPPED);
    size_t length = entry->park_copy ? mosquitto_entry_park(session->client, entry, true, record + 1) : 0;
    record->length = (uint32_t)(sizeof *record +
                                (length ? length : mosquitto_entry_park(session->client, entry, false, record + 1)));
    run->holds |= mosquitto_parked_holds(record + 1);
    run->run.length += record->length;
}

static bool is_full_of_expendable(const struct parked_run *run)
{
    return run->keep_newest == parked_run_load(run).messages && run->keep_newest >= most_expendable(run->session);
}

static bool park_arrived(struct session *session)
{
    struct parking_part *part = session->parking;
    while (part->arrived) {
        struct entry *entry = entry_of(part->arrived);
        struct parked_run *first = part->lines[line_of(entry)], *last = first ? first->prev : NULL;
        size_t bytes = plan(session, entry);
        if (!last || last->cursor || last->run.state != RUN_IN_RAM ||
            last->run.length + bytes > run_bytes(session->lanes) || is_full_of_expendable(last))
            last = parked_run_new(session, line_of(entry), bytes, false);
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

/* What one round of parking takes from the queue, for each line. */
struct haul {
    struct entry *first; /* The oldest of all */
    struct entry *firsts[LINE_COUNT];
    uint64_t bytes[LINE_COUNT];
};

static bool must_stay(const struct entry *entry)
{
    return entry->latest_only && !entry->queued.is_will;
}

/* The oldest urgent messages stay, however many others are older. */
static struct haul pick_newest(struct session *session, uint64_t most_messages)
{
    struct haul haul = {0};
    uint64_t bytes = 0, most_bytes = run_bytes(session->lanes), expendable = 0;
    uint64_t urgent = session->sched->queue.urgent_messages, keeps = parking_keeps(session);
    for (struct entry *entry = NULL; most_messages > 0 && bytes < most_bytes && expendable < most_expendable(session) &&
                                     (entry = mosquitto_entry_neighbour(session->client, entry, false));) {
        enum line line = line_of(entry);
        if (must_stay(entry) || (line == LINE_URGENT && urgent <= keeps))
            continue;
        size_t record_bytes = plan(session, entry);
        haul.first = haul.firsts[line] = entry;
        haul.bytes[line] += record_bytes;
        bytes += record_bytes;
        urgent -= line == LINE_URGENT;
        expendable += entry->queued.keep_newest;
        most_messages--;
    }
    return haul;
}

/* Parks the newest of the queue as one run for each line, ahead of any others. Returns how many. */
static uint64_t park_newest(struct session *session, uint64_t most_messages)
{
    struct haul haul = pick_newest(session, most_messages);
    struct parked_run *runs[LINE_COUNT] = {0};
    for (enum line line = 0; line < LINE_COUNT; line++) {
        if (!haul.firsts[line] || (runs[line] = parked_run_new(session, line, haul.bytes[line], true)))
            continue;
        while (line-- > 0)
            if (runs[line])
                parked_run_drop(runs[line]);
        return 0;
    }
    uint64_t count = 0;
    bool reached[LINE_COUNT] = {0};
    for (struct entry *entry = haul.first, *next; entry; entry = next) {
        enum line line = line_of(entry);
        next = mosquitto_entry_neighbour(session->client, entry, true);
        reached[line] |= entry == haul.firsts[line];
        if (reached[line] && !must_stay(entry)) {
            queue_remove(&session->sched->queue, &entry->queued);
            park(runs[line], entry);
            count++;
        }
    }
    return count;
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
