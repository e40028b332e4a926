#include "sched/queue.h"

#include <stdlib.h>
#include <string.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>

/* What a small message costs the link beyond its payload, roughly: it lets empty ones earn a large one its turn. */
#define HEADER_BYTES 32

struct link {
    struct link *prev, *next;
    struct chain *chain;
    struct ties *owner;
};

/* The waiting messages that share one key, oldest first. */
struct chain {
    UT_hash_handle hh;
    struct link *links;
    char key[];
};

struct ties {
    struct link links[TIE_COUNT];
    struct heap_node ready;
    struct queue_entry *entry;
};

static struct chain *find_chain(const struct queue *queue, enum tie tie, const char *key)
{
    struct chain *chain = NULL;
    if (key && queue->chains[tie])
        HASH_FIND_STR(queue->chains[tie], key, chain);
    return chain;
}

static struct chain *open_chain(struct queue *queue, enum tie tie, const char *key)
{
    struct chain *chain = find_chain(queue, tie, key);
    if (chain)
        return chain;
    size_t length = strlen(key);
    chain = calloc(1, sizeof *chain + length + 1);
    if (!chain)
        return NULL;
    memcpy(chain->key, key, length + 1);
    HASH_ADD_KEYPTR(hh, queue->chains[tie], chain->key, length, chain);
    if (!chain->hh.tbl) {
        free(chain);
        return NULL;
    }
    return chain;
}

static bool leads_its_chains(const struct ties *ties)
{
    for (enum tie tie = 0; tie < TIE_COUNT; tie++) {
        const struct link *link = &ties->links[tie];
        if (link->chain && link->chain->links != link && (tie != TIE_PUBLISHER || ties->entry->is_will))
            return false;
    }
    return true;
}

static void offer(struct queue *queue, struct ties *ties)
{
    const struct queue_entry *entry = ties->entry;
    struct heap *ready = &queue->ready[entry->needs_slot];
    if (entry->lane == LANE_SMALL && !heap_holds(ready, &ties->ready) && leads_its_chains(ties))
        heap_push(ready, &ties->ready, entry->sequence);
}

static void untie(struct queue *queue, struct ties *ties)
{
    heap_remove(&queue->ready[ties->entry->needs_slot], &ties->ready);
    for (enum tie tie = 0; tie < TIE_COUNT; tie++) {
        struct chain *chain = ties->links[tie].chain;
        if (!chain)
            continue;
        DL_DELETE(chain->links, &ties->links[tie]);
        if (chain->links) {
            offer(queue, chain->links->owner);
        } else {
            HASH_DELETE(hh, queue->chains[tie], chain);
            free(chain);
        }
    }
    ties->entry->ties = NULL;
    free(ties);
}

static const char *key_of(const struct queue_entry *entry, enum tie tie)
{
    if (tie == TIE_TOPIC)
        return entry->topic;
    return tie == TIE_PUBLISHER || entry->keep_order ? entry->publisher : NULL;
}

/* Puts a link first in its chain, so that the one that was first is no longer ready. */
static void lead_chain(struct queue *queue, struct link *link)
{
    struct link *former = link->chain->links;
    DL_PREPEND(link->chain->links, link);
    if (former && !leads_its_chains(former->owner))
        heap_remove(&queue->ready[former->owner->entry->needs_slot], &former->owner->ready);
}

static bool tie_up(struct queue *queue, struct queue_entry *entry, bool first)
{
    struct ties *ties = malloc(sizeof *ties);
    if (!ties)
        return false;
    *ties = (struct ties){.entry = entry};
    entry->ties = ties;
    for (enum tie tie = 0; tie < TIE_COUNT; tie++) {
        const char *key = key_of(entry, tie);
        if (!key)
            continue;
        struct link *link = &ties->links[tie];
        *link = (struct link){.chain = open_chain(queue, tie, key), .owner = ties};
        if (!link->chain) {
            untie(queue, ties);
            return false;
        }
        if (first)
            lead_chain(queue, link);
        else
            DL_APPEND(link->chain->links, link);
    }
    return true;
}

static bool follows_a_chain(const struct queue *queue, const struct queue_entry *entry)
{
    if (!queue->chains[TIE_TOPIC])
        return false;
    for (enum tie tie = 0; tie < TIE_COUNT; tie++)
        if ((tie != TIE_PUBLISHER || entry->is_will) && find_chain(queue, tie, key_of(entry, tie)))
            return true;
    return false;
}

/* Moving forward is safe for a message that is tied to nothing but the one it replaces. */
static bool takes_place_of(const struct queue_entry *entry, const struct queue_entry *old)
{
    const struct link *topic = &old->ties->links[TIE_TOPIC];
    return entry->lane == old->lane && !entry->is_will && !entry->ties->links[TIE_GROUP].chain &&
           topic->chain->links == topic;
}

struct queue_entry *queue_superseded(const struct queue *queue, const struct message_class *class)
{
    struct chain *chain = class->latest_only ? find_chain(queue, TIE_TOPIC, class->topic) : NULL;
    return chain ? chain->links->prev->owner->entry : NULL;
}

bool queue_push(struct queue *queue, struct queue_entry *entry, const struct queue_arrival *arrival,
                struct queue_entry *replaces)
{
    const struct message_class *class = arrival->class;
    *entry = (struct queue_entry){
        .topic = class->topic,
        .publisher = class->publisher,
        .sequence = queue->last_sequence + 1,
        .queued_at = replaces ? replaces->queued_at : arrival->now,
        .bytes = class->bytes,
        .lane = (uint8_t) class->lane,
        .needs_slot = arrival->needs_slot,
        .is_will = arrival->is_will,
        .keep_order = class->keep_order,
    };

    if (class->lane == LANE_SMALL && !class->latest_only && !follows_a_chain(queue, entry)) {
        DL_APPEND(queue->plain, entry);
    } else if (!tie_up(queue, entry, false)) {
        return false;
    } else {
        bool in_place = replaces && takes_place_of(entry, replaces);
        if (in_place)
            entry->sequence = replaces->sequence;
        if (entry->lane == LANE_SMALL)
            offer(queue, entry->ties);
        else if (in_place)
            DL_APPEND_ELEM(queue->large, replaces, entry);
        else
            DL_APPEND(queue->large, entry);
    }
    entry->waiting = true;
    queue->last_sequence++;
    queue->qos0_messages += !entry->needs_slot;
    queue->load[entry->lane].messages++;
    queue->load[entry->lane].bytes += entry->bytes;
    return true;
}

/* A plain message is older than any chain that it could be in, so they join at the front, newest first. */
void queue_let_qos0_pass(struct queue *queue)
{
    if (queue->qos0_messages == 0 || !queue->plain || !queue->plain->needs_slot)
        return;
    while (queue->plain && tie_up(queue, queue->plain->prev, true)) {
        struct queue_entry *entry = queue->plain->prev;
        DL_DELETE(queue->plain, entry);
        offer(queue, entry->ties);
    }
}

static struct queue_entry *older(struct queue_entry *entry, const struct heap *ready)
{
    if (!ready->least || (entry && entry->sequence < ready->least->key))
        return entry;
    return container_of(ready->least, struct ties, ready)->entry;
}

/* Plain messages are in no chain, so they keep their order only because nothing newer passes them. */
struct queue_entry *queue_next_small(const struct queue *queue, bool slot_free)
{
    struct queue_entry *entry = older(queue->plain, &queue->ready[false]);
    if (slot_free)
        return older(entry, &queue->ready[true]);
    return entry && !entry->needs_slot ? entry : NULL;
}

struct queue_entry *queue_next_large(const struct queue *queue)
{
    struct queue_entry *entry = queue->large;
    if (!entry || (queue->plain && queue->plain->sequence < entry->sequence) || !leads_its_chains(entry->ties))
        return NULL;
    return entry;
}

bool queue_large_has_turn(const struct queue *queue, const struct queue_entry *large, const struct queue_entry *small,
                          bool overdue)
{
    if (small->sequence < large->sequence)
        return false;
    return queue->small_bytes_since_large > large->bytes ||
           (overdue && small->sequence > queue->sequence_at_last_large);
}

void queue_take(struct queue *queue, struct queue_entry *entry)
{
    if (entry->lane == LANE_LARGE) {
        queue->small_bytes_since_large = 0;
        queue->sequence_at_last_large = queue->last_sequence;
    } else if (queue->large) {
        queue->small_bytes_since_large += entry->bytes + HEADER_BYTES;
    }
    queue_remove(queue, entry);
}

void queue_remove(struct queue *queue, struct queue_entry *entry)
{
    if (entry->lane == LANE_LARGE)
        DL_DELETE(queue->large, entry);
    else if (!entry->ties)
        DL_DELETE(queue->plain, entry);
    if (entry->ties)
        untie(queue, entry->ties);
    entry->waiting = false;
    queue->qos0_messages -= !entry->needs_slot;
    queue->load[entry->lane].messages--;
    queue->load[entry->lane].bytes -= entry->bytes;
}

instant_t queue_oldest(const struct queue *queue, enum lane lane)
{
    const struct queue_entry *entry = lane == LANE_LARGE ? queue->large : queue_next_small(queue, true);
    return entry ? entry->queued_at : NEVER;
}
