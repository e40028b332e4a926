/* Charges each session's entries to the budget, and decides who gives way when memory runs short. */
#include "memory/host/private.h"

/* Mosquitto's record of an entry with ours. Measured with glibc on 64 bits. */
#define ENTRY_BYTES 144
/* What a waiting small message takes in all. */
#define USUAL_MESSAGE_BYTES 700
/* Subscribers that are not behind hold at most this part of the budget between them. */
#define SHARED_PART 16
/* Of the budget and of the spool, for urgent messages. */
#define URGENT_PART 16
/* One round of shedding takes about a millisecond. */
#define MOST_DISCARDS_AT_ONCE 4096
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

uint64_t backlog_share_messages(const struct memory *memory)
{
    return share_bytes(memory) / USUAL_MESSAGE_BYTES;
}

uint64_t backlog_room_for(struct tally messages)
{
    return messages.bytes + messages.messages * USUAL_MESSAGE_BYTES;
}

static uint64_t urgent_disk_bytes(const struct memory *memory)
{
    return memory->lanes->sched->options.rules.urgent.count ? memory->spool->limit_bytes / URGENT_PART : 0;
}

/* Whatever the spool then takes frees as much RAM. */
void backlog_keep_room(struct memory *memory)
{
    uint64_t bytes = urgent_disk_bytes(memory);
    memory->spool->kept_bytes = bytes - least(bytes, memory->urgent_bytes);
}

bool memory_has_reserve(const struct memory *memory)
{
    return memory_used(memory) < memory->budget.last_bytes + memory->budget.budget_bytes / URGENT_PART;
}

/* A class that holds little of a backlog is not to blame for it, and does not pay for it. */
static bool is_blameless(struct session *session, const struct mosquitto_entry_info *info)
{
    const struct memory *memory = session->lanes->memory;
    const struct memory_part *own = session->memory;
    const struct message_class *class = class_of(session->lanes, info->msg);
    if (!class->urgent)
        return class->lane == LANE_SMALL && memory_used(memory) < memory->budget.last_bytes &&
               own->backlog_large_bytes > 0 &&
               own->backlog_bytes - own->backlog_large_bytes + class->bytes < share_bytes(memory);
    uint64_t ram_bytes = memory->budget.budget_bytes / URGENT_PART, bytes = memory->urgent_bytes + class->bytes;
    if (bytes <= ram_bytes || own->backlog_urgent_bytes + class->bytes < share_bytes(memory))
        return memory_has_reserve(memory);
    return bytes <= ram_bytes + urgent_disk_bytes(memory) && !memory->spool->failure &&
           memory_used(memory) < memory->budget.last_bytes;
}

/* A single message is in transit, however large it is. */
bool backlog_is_behind(const struct session *session)
{
    return session->memory->backlog_count > 1 && session->memory->backlog_bytes > share_bytes(session->lanes->memory);
}

bool backlog_is_taken(const struct session *session)
{
    return session->online && !session->rationed;
}

bool backlog_any_online_is_behind(const struct lanes *lanes)
{
    for (const struct session *session = lanes->sessions; session; session = session->next)
        if (backlog_is_taken(session) && backlog_is_behind(session))
            return true;
    return false;
}

/* The publisher may have left, or be one of thousands that each send one message. Where it can be told, the message is
 * not acknowledged. Otherwise that is a loss, so it is put off for as long as can be. */
static bool allows_at_last(struct session *session, const struct mosquitto_entry_info *info)
{
    const struct memory *memory = session->lanes->memory;
    const struct budget *budget = &memory->budget;
    struct session *publisher = info->is_will || session->lanes->publish.relay ? NULL : publisher_of(info->msg);
    if (!publisher || info->msg->qos != 1)
        return memory_used(memory) < budget->last_bytes + (budget->last_bytes - budget->ceiling_bytes) / 2;
    publisher->memory->refused = true;
    return false;
}

static bool fits_while_offline(const struct session *session, const struct mosquitto_entry_info *info)
{
    return session->memory->backlog_bytes + info->msg->payloadlen < share_bytes(session->lanes->memory);
}

enum backlog_outlook backlog_outlook(struct session *session, const struct mosquitto_entry_info *info)
{
    const struct memory *memory = session->lanes->memory;
    if (!memory_is_full(memory) || info->restored || info->on_subscribe || is_blameless(session, info))
        return BACKLOG_HAS_ROOM;
    if (!backlog_is_taken(session))
        return payloads_spools_alone(memory, info->msg) || fits_while_offline(session, info) ? BACKLOG_HAS_ROOM
                                                                                             : BACKLOG_LOSES;
    bool large = info->msg->payloadlen > session->lanes->sched->options.rules.threshold_bytes;
    if (!backlog_is_behind(session) || (!large && memory_used(memory) < memory->budget.full_for_small_bytes))
        return BACKLOG_HAS_ROOM;
    return info->qos == 0 || memory->options.overflow == OVERFLOW_DROP ? BACKLOG_LOSES : BACKLOG_PAUSES;
}

bool backlog_allows(struct session *session, const struct mosquitto_entry_info *info)
{
    struct memory *memory = session->lanes->memory;
    uint64_t used_bytes = memory_used(memory);
    if (used_bytes < memory->budget.full_bytes || info->restored || is_blameless(session, info))
        return true;
    bool behind = backlog_is_behind(session);
    if (info->on_subscribe)
        return used_bytes < memory->budget.last_bytes || !behind;
    if (memory->cannot_spill && !backlog_is_taken(session) && !payloads_spools_alone(memory, info->msg))
        return fits_while_offline(session, info);
    if (!behind)
        return true;
    /* Up to the next mark, shedding is left to pick the largest backlog. A slow disk is no reason to lose anything. */
    if (memory->cannot_spill && (info->qos == 0 || memory->options.overflow == OVERFLOW_DROP))
        return used_bytes < memory->budget.full_for_small_bytes + info->msg->payloadlen;
    pausing_fed(session, info->msg);
    return used_bytes < memory->budget.last_bytes + info->msg->payloadlen || allows_at_last(session, info);
}

void backlog_count_in_ram(struct memory *memory, int change)
{
    memory->heap_bytes += (uint64_t)(change * ENTRY_BYTES);
}

void backlog_add(struct session *session, const struct entry *entry)
{
    struct memory *memory = session->lanes->memory;
    uint64_t bytes = ENTRY_BYTES + (uint64_t)mosquitto_entry_message(entry)->payloadlen;
    backlog_count_in_ram(memory, 1);
    memory->backlogged_sessions += session->memory->backlog_count++ == 0;
    session->memory->backlog_bytes += bytes;
    session->memory->backlog_qos0_bytes += entry->at_most_once ? bytes : 0;
    session->memory->backlog_large_bytes += entry->queued.lane == LANE_LARGE ? bytes : 0;
    if (entry->queued.urgent) {
        uint64_t room_bytes = backlog_room_for((struct tally){1, bytes - ENTRY_BYTES});
        session->memory->backlog_urgent_bytes += room_bytes;
        memory->urgent_bytes += room_bytes;
    }
}

void backlog_forget(struct session *session, struct tally all, struct tally qos0, struct tally large,
                    struct tally urgent)
{
    struct memory_part *own = session->memory;
    own->backlog_count -= (uint32_t)all.messages;
    own->backlog_bytes -= all.bytes + backlog_entry_bytes(all.messages);
    own->backlog_qos0_bytes -= qos0.bytes + backlog_entry_bytes(qos0.messages);
    own->backlog_large_bytes -= large.bytes + backlog_entry_bytes(large.messages);
    own->backlog_urgent_bytes -= backlog_room_for(urgent);
    session->lanes->memory->urgent_bytes -= backlog_room_for(urgent);
    session->lanes->memory->backlogged_sessions -= all.messages > 0 && own->backlog_count == 0;
}

void backlog_remove(struct session *session, const struct entry *entry, enum mosquitto_entry_end end)
{
    struct memory *memory = session->lanes->memory;
    struct tally one = {1, mosquitto_entry_message(entry)->payloadlen};
    bool acked = end == MOSQ_ENTRY_DELIVERED && !entry->at_most_once;
    backlog_count_in_ram(memory, -1);
    struct tally none = {0};
    backlog_forget(session, one, entry->at_most_once ? one : none, entry->queued.lane == LANE_LARGE ? one : none,
                   entry->queued.urgent ? one : none);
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
    return shedding->discards < MOST_DISCARDS_AT_ONCE && !memory->releasing && pausing_wants_room(memory) &&
           spool_room_bytes(memory->spool) < shedding->spool_room_bytes + memory->budget.batch_bytes;
}

static bool may_shed_from(const struct shedding *shedding, const struct session *session)
{
    return (session->memory->backlog_qos0_bytes > 0 || !shedding->qos0_only) && backlog_is_behind(session);
}

static bool is_above(const struct shedding *shedding, const struct session *session, uint64_t target_bytes)
{
    return session->memory->backlog_bytes >= target_bytes && may_shed_from(shedding, session) && should_go_on(shedding);
}

static void discard(struct shedding *shedding, struct session *session, struct queue_entry *queued)
{
    if (queued->waiting && !(queued->needs_slot && shedding->qos0_only) &&
        (!queued->urgent || shedding->memory->sheds_urgent)) {
        session_discard(session, queued, DISCARD_OVERFLOW);
        shedding->discards++;
    }
}

/* Large messages go before small ones, and old before new. */
static void shed_down_to(struct shedding *shedding, struct session *session, uint64_t target_bytes)
{
    const struct module_list *modules = &session->lanes->started;
    for (struct queue_entry *large = session->sched->queue.large, *next;
         large && is_above(shedding, session, target_bytes); large = next) {
        next = large->next;
        discard(shedding, session, large);
    }
    for (struct entry *entry = mosquitto_entry_neighbour(session->client, NULL, true), *next;
         entry && is_above(shedding, session, target_bytes); entry = next) {
        next = mosquitto_entry_neighbour(session->client, entry, true);
        discard(shedding, session, &entry->queued);
    }
    for (size_t i = 0; i < modules->count; i++)
        while (modules->modules[i]->shed && is_above(shedding, session, target_bytes) &&
               modules->modules[i]->shed(session, shedding->qos0_only))
            shedding->discards++;
}

/* Urgent messages go last, and only from a backlog that is mostly theirs. Returns false if it has no more to give. */
static bool shed_from(struct shedding *shedding, struct session *session)
{
    uint64_t target_bytes = session->memory->backlog_bytes - session->memory->backlog_bytes / SHED_PART;
    shed_down_to(shedding, session, target_bytes);
    struct tally urgent = session->sched->urgent;
    shedding->memory->sheds_urgent =
        urgent.bytes + backlog_entry_bytes(urgent.messages) > session->memory->backlog_bytes / 2 &&
        shedding->memory->urgent_bytes > shedding->memory->budget.budget_bytes / URGENT_PART;
    if (shedding->memory->sheds_urgent)
        shed_down_to(shedding, session, target_bytes);
    shedding->memory->sheds_urgent = false;
    return session->memory->backlog_bytes < target_bytes;
}

static void rank(struct heap *largest, const struct shedding *shedding, struct session *session)
{
    if (may_shed_from(shedding, session))
        heap_push(largest, &session->memory->shed_order, -(int64_t)session->memory->backlog_bytes);
}

static void shed(struct shedding *shedding)
{
    struct heap largest = {0};
    for (struct session *session = shedding->memory->lanes->sessions; session; session = session->next)
        rank(&largest, shedding, session);
    while (largest.least && should_go_on(shedding)) {
        struct session *session = container_of(largest.least, struct memory_part, shed_order)->session;
        heap_remove(&largest, largest.least);
        if (shed_from(shedding, session))
            rank(&largest, shedding, session);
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
