/* Charges each session's entries to the budget, and decides who gives way when memory runs short. */
#include "memory/host/private.h"

/* Mosquitto's record of an entry with ours. Measured with glibc on 64 bits. */
#define ENTRY_BYTES 144
/* Subscribers that are not behind hold at most this part of the budget between them. */
#define SHARED_PART 16
/* One round of shedding takes about a millisecond. */
#define MOST_DISCARDS_AT_ONCE 4096
#define MOST_BACKLOGS_AT_ONCE 32
/* A backlog gives up this part of itself before the largest is looked for again. */
#define SHED_PART 16

uint64_t backlog_entry_bytes(uint64_t count)
{
    return count * ENTRY_BYTES;
}

static uint64_t share_bytes(const struct memory *memory)
{
    return memory->budget.budget_bytes / SHARED_PART / (memory->backlogged_sessions + 1);
}

/* A single message is in transit, however large it is. */
bool backlog_is_behind(const struct session *session)
{
    return session->memory->backlog_count > 1 && session->memory->backlog_bytes > share_bytes(session->lanes->memory);
}

bool backlog_any_online_is_behind(const struct lanes *lanes)
{
    for (const struct session *session = lanes->sessions; session; session = session->next)
        if (session->online && backlog_is_behind(session))
            return true;
    return false;
}

static bool allows_when_full(struct session *session, const struct mosquitto_entry_info *info)
{
    struct memory *memory = session->lanes->memory;
    if (info->on_subscribe)
        return memory_used(memory) < memory->budget.last_bytes || !backlog_is_behind(session);
    if (!session->online)
        return session->memory->backlog_bytes + info->msg->payloadlen < share_bytes(memory);
    if (!backlog_is_behind(session))
        return true;
    /* Up to the next mark, shedding is left to pick the largest backlog. */
    if (info->qos == 0 || memory->options.overflow == OVERFLOW_DROP)
        return memory_used(memory) < memory->budget.full_for_small_bytes + info->msg->payloadlen;
    pausing_fed(session, info->msg);
    return true;
}

bool backlog_allows(struct session *session, const struct mosquitto_entry_info *info)
{
    struct memory *memory = session->lanes->memory;
    if (memory_used(memory) < memory->budget.full_bytes || info->restored)
        return true;
    if (memory->cannot_spill)
        return allows_when_full(session, info);
    /* The disk is slower than the publisher, and that is no reason to lose anything. */
    if (!info->on_subscribe && backlog_is_behind(session))
        pausing_fed(session, info->msg);
    return true;
}

void backlog_add(struct session *session, struct entry *entry, const struct mosquitto_entry_info *info)
{
    struct memory *memory = session->lanes->memory;
    uint64_t bytes = ENTRY_BYTES + (uint64_t)info->msg->payloadlen;
    entry->at_most_once = info->qos == 0;
    memory->heap_bytes += ENTRY_BYTES;
    memory->backlogged_sessions += session->memory->backlog_count++ == 0;
    session->memory->backlog_bytes += bytes;
    session->memory->backlog_qos0_bytes += entry->at_most_once ? bytes : 0;
}

void backlog_remove(struct session *session, const struct entry *entry, enum mosquitto_entry_end end)
{
    struct memory *memory = session->lanes->memory;
    uint64_t bytes = ENTRY_BYTES + (uint64_t)mosquitto_entry_message(entry)->payloadlen;
    bool acked = end == MOSQ_ENTRY_DELIVERED && !entry->at_most_once;
    memory->heap_bytes -= ENTRY_BYTES;
    memory->backlogged_sessions -= --session->memory->backlog_count == 0;
    session->memory->backlog_bytes -= bytes;
    session->memory->backlog_qos0_bytes -= entry->at_most_once ? bytes : 0;
    session->memory->acked |= acked;
    if (memory->held)
        pausing_backlog_shrank(session, acked);
}

struct shedding {
    struct memory *memory;
    bool qos0_only;
    uint64_t spool_room_bytes; /* At the start */
    int discards;
};

static bool should_go_on(const struct shedding *shedding)
{
    const struct memory *memory = shedding->memory;
    return shedding->discards < MOST_DISCARDS_AT_ONCE && pausing_wants_room(memory) &&
           spool_room_bytes(memory->spool) < shedding->spool_room_bytes + memory->budget.batch_bytes;
}

static struct session *largest_backlog(const struct shedding *shedding)
{
    struct session *largest = NULL;
    for (struct session *each = shedding->memory->lanes->sessions; each; each = each->next)
        if ((each->memory->backlog_qos0_bytes > 0 || !shedding->qos0_only) && !each->memory->nothing_to_shed &&
            (!largest || each->memory->backlog_bytes > largest->memory->backlog_bytes) && backlog_is_behind(each))
            largest = each;
    return largest;
}

/* Large messages go before small ones, and old before new. */
static void shed_from(struct shedding *shedding, struct session *session)
{
    uint64_t target_bytes = session->memory->backlog_bytes - session->memory->backlog_bytes / SHED_PART;
    struct queue_entry *large = session->sched->queue.large;
    while (session->memory->backlog_bytes >= target_bytes && should_go_on(shedding)) {
        while (large && large->needs_slot && shedding->qos0_only)
            large = large->next;
        struct queue_entry *victim = large ? large : queue_next_small(&session->sched->queue, !shedding->qos0_only);
        if (!victim) {
            session->memory->nothing_to_shed = true;
            return;
        }
        large = large ? large->next : NULL;
        session_discard(session, victim, DISCARD_OVERFLOW);
        shedding->discards++;
    }
}

static void shed(struct shedding *shedding)
{
    struct session *session;
    for (session = shedding->memory->lanes->sessions; session; session = session->next)
        session->memory->nothing_to_shed = false;
    for (int fruitful = 0;
         fruitful < MOST_BACKLOGS_AT_ONCE && should_go_on(shedding) && (session = largest_backlog(shedding));) {
        int discards_before = shedding->discards;
        shed_from(shedding, session);
        fruitful += shedding->discards > discards_before;
    }
}

bool backlog_shed(struct memory *memory)
{
    struct shedding shedding = {memory, .qos0_only = true, .spool_room_bytes = spool_room_bytes(memory->spool)};
    shed(&shedding);
    if (shedding.discards == 0 && memory->options.overflow == OVERFLOW_DROP) {
        shedding.qos0_only = false;
        shed(&shedding);
    }
    return shedding.discards > 0;
}
