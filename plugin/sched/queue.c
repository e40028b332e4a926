#include "sched/queue.h"

#include <stdlib.h>

#include <uthash.h>
#include <utlist.h>

/* Most subscribers have a chain or two. */
#undef HASH_INITIAL_NUM_BUCKETS
#undef HASH_INITIAL_NUM_BUCKETS_LOG2
#define HASH_INITIAL_NUM_BUCKETS 4U
#define HASH_INITIAL_NUM_BUCKETS_LOG2 2U

/* malloc's share of a block, and a chain's of its table. */
#define BLOCK_BYTES 24

struct link {
    struct link *prev, *next;
};

/* The waiting messages that share one key, oldest first, in a ring through `anchor`. */
struct chain {
    UT_hash_handle hh;
    struct link anchor;
    uint64_t key;
};

/* One link for each tie that the message has. If it may pass others, a `struct ready` follows them, and under
 * keep_newest a `struct aged` comes last. */
struct ties {
    struct queue_entry *entry;
    struct link links[];
};

struct ready {
    struct heap_node node;
    struct queue_entry *entry;
};

struct aged {
    struct aged *prev, *next;
    struct queue_entry *entry;
};

static enum tie tie_count(const struct queue_entry *entry)
{
    return entry->keep_order ? TIE_COUNT : TIE_GROUP;
}

static bool may_pass(const struct queue_entry *entry)
{
    return entry->lane == LANE_SMALL || !entry->needs_slot;
}

static struct heap *ready_heap(struct queue *queue, const struct queue_entry *entry)
{
    if (entry->urgent)
        return &queue->ready_urgent[entry->needs_slot];
    return entry->lane == LANE_SMALL ? &queue->ready[entry->needs_slot] : &queue->ready_large_qos0;
}

static size_t ties_bytes(const struct queue_entry *entry)
{
    return sizeof(struct ties) + tie_count(entry) * sizeof(struct link) + (may_pass(entry) ? sizeof(struct ready) : 0) +
           (entry->keep_newest ? sizeof(struct aged) : 0);
}

static void *allocate(struct queue *queue, size_t bytes)
{
    void *block = calloc(1, bytes);
    if (block && queue->tie_bytes)
        *queue->tie_bytes += bytes + BLOCK_BYTES;
    return block;
}

static void release(struct queue *queue, void *block, size_t bytes)
{
    if (queue->tie_bytes)
        *queue->tie_bytes -= bytes + BLOCK_BYTES;
    free(block);
}

static struct ready *ready_of(const struct queue_entry *entry)
{
    return (struct ready *)(void *)&entry->ties->links[tie_count(entry)];
}

static struct aged *aged_of(const struct queue_entry *entry)
{
    return (struct aged *)(void *)((char *)entry->ties + ties_bytes(entry)) - 1;
}

static struct queue_entry *owner_of(struct link *link, enum tie tie)
{
    return container_of(link - tie, struct ties, links)->entry;
}

static bool leads(const struct queue_entry *entry, enum tie tie)
{
    return entry->leads >> tie & 1;
}

static struct chain *find_chain(const struct queue *queue, enum tie tie, uint64_t key)
{
    struct chain *chain = NULL;
    if (queue->chains[tie])
        HASH_FIND_BYHASHVALUE(hh, queue->chains[tie], &key, sizeof key, (unsigned)key, chain);
    return chain;
}

static struct chain *open_chain(struct queue *queue, enum tie tie, uint64_t key)
{
    struct chain *chain = find_chain(queue, tie, key);
    if (chain)
        return chain;
    chain = allocate(queue, sizeof *chain);
    if (!chain)
        return NULL;
    chain->key = key;
    chain->anchor = (struct link){&chain->anchor, &chain->anchor};
    HASH_ADD_BYHASHVALUE(hh, queue->chains[tie], key, sizeof key, (unsigned)key, chain);
    if (!chain->hh.tbl) {
        release(queue, chain, sizeof *chain);
        return NULL;
    }
    return chain;
}

static bool binds(const struct queue_entry *entry, enum tie tie)
{
    return tie != TIE_PUBLISHER || entry->is_will;
}

static bool leads_its_chains(const struct queue_entry *entry)
{
    for (enum tie tie = 0; tie < tie_count(entry); tie++)
        if (binds(entry, tie) && !leads(entry, tie))
            return false;
    return true;
}

/* Puts a tied message among those that are ready, or takes it out, as its chains now stand. */
static void update_ready(struct queue *queue, struct queue_entry *entry)
{
    if (!may_pass(entry))
        return;
    struct heap *heap = ready_heap(queue, entry);
    if (!leads_its_chains(entry))
        heap_remove(heap, &ready_of(entry)->node);
    else if (!heap_holds(heap, &ready_of(entry)->node))
        heap_push(heap, &ready_of(entry)->node, entry->sequence);
}

static void set_leads(struct queue *queue, struct link *link, enum tie tie, bool is_first)
{
    struct queue_entry *entry = owner_of(link, tie);
    entry->leads = is_first ? entry->leads | 1U << tie : entry->leads & ~(1U << tie);
    update_ready(queue, entry);
}

static void untie(struct queue *queue, struct queue_entry *entry)
{
    if (may_pass(entry))
        heap_remove(ready_heap(queue, entry), &ready_of(entry)->node);
    for (enum tie tie = 0; tie < tie_count(entry) && entry->ties->links[tie].next; tie++) {
        const struct link *link = &entry->ties->links[tie];
        link->prev->next = link->next;
        link->next->prev = link->prev;
        if (!leads(entry, tie))
            continue;
        struct chain *chain = container_of(link->prev, struct chain, anchor);
        if (link->next != &chain->anchor) {
            set_leads(queue, link->next, tie, true);
        } else {
            HASH_DELETE(hh, queue->chains[tie], chain);
            release(queue, chain, sizeof *chain);
        }
    }
    release(queue, entry->ties, ties_bytes(entry));
    entry->ties = NULL;
    entry->leads = 0;
}

static uint64_t name_of(struct order_key key, enum tie tie)
{
    return tie == TIE_TOPIC ? key.topic : key.publisher;
}

static bool tie_up(struct queue *queue, struct queue_entry *entry, struct order_key key, bool first)
{
    entry->ties = allocate(queue, ties_bytes(entry));
    if (!entry->ties)
        return false;
    entry->ties->entry = entry;
    if (may_pass(entry))
        ready_of(entry)->entry = entry;

    for (enum tie tie = 0; tie < tie_count(entry); tie++) {
        struct chain *chain = open_chain(queue, tie, name_of(key, tie));
        if (!chain) {
            untie(queue, entry);
            return false;
        }
        struct link *link = &entry->ties->links[tie];
        link->prev = first ? &chain->anchor : chain->anchor.prev;
        link->next = link->prev->next;
        link->prev->next = link->next->prev = link;
        if (link->prev != &chain->anchor)
            continue;
        entry->leads |= 1U << tie;
        if (link->next != &chain->anchor)
            set_leads(queue, link->next, tie, false);
    }
    return true;
}

static bool follows_a_chain(const struct queue *queue, const struct queue_entry *entry, struct order_key key)
{
    for (enum tie tie = 0; tie < tie_count(entry); tie++)
        if (binds(entry, tie) && find_chain(queue, tie, name_of(key, tie)))
            return true;
    return false;
}

/* A replacement that is tied only to its topic can move up to the message before it there. That is the one that it
 * replaces or, with overlapping subscriptions, another copy. */
static struct queue_entry *place_to_take(const struct queue_entry *entry)
{
    struct queue_entry *before = owner_of(entry->ties->links[TIE_TOPIC].prev, TIE_TOPIC);
    return entry->lane == before->lane && entry->urgent == before->urgent && !entry->is_will && !entry->keep_order
               ? before
               : NULL;
}

struct queue_entry *queue_superseded(const struct queue *queue, const struct message_class *class)
{
    struct chain *chain = class->latest_only ? find_chain(queue, TIE_TOPIC, class->key.topic) : NULL;
    return chain ? owner_of(chain->anchor.next, TIE_TOPIC) : NULL;
}

bool queue_push(struct queue *queue, struct queue_entry *entry, const struct queue_arrival *arrival,
                struct queue_entry *replaces)
{
    const struct message_class *class = arrival->class;
    *entry = (struct queue_entry){
        .sequence = queue->last_sequence + 1,
        .queued_at = replaces ? replaces->queued_at : arrival->now,
        .bytes = class->bytes,
        .lane = (uint8_t) class->lane,
        .needs_slot = arrival->needs_slot,
        .is_will = arrival->is_will,
        .keep_order = class->key.grouped,
        .urgent = class->urgent,
        .keep_newest = class->keep_newest,
    };

    if (class->lane == LANE_SMALL && !class->latest_only && !class->urgent && !class->keep_newest &&
        !follows_a_chain(queue, entry, class->key)) {
        DL_APPEND(queue->plain, entry);
    } else if (!tie_up(queue, entry, class->key, false)) {
        return false;
    } else {
        struct queue_entry *place = replaces ? place_to_take(entry) : NULL;
        if (place)
            entry->sequence = place->sequence;
        struct queue_entry **list = entry->lane == LANE_SMALL ? &queue->tied : &queue->large;
        if (place)
            DL_APPEND_ELEM(*list, place, entry);
        else
            DL_APPEND(*list, entry);
        update_ready(queue, entry);
    }
    if (entry->keep_newest) {
        aged_of(entry)->entry = entry;
        DL_APPEND(queue->expendable[entry->urgent][entry->needs_slot], aged_of(entry));
    }
    entry->waiting = true;
    queue->urgent_messages += entry->urgent;
    queue->last_sequence++;
    queue->qos0_messages += !entry->needs_slot;
    queue->load[entry->lane].messages++;
    queue->load[entry->lane].bytes += entry->bytes;
    return true;
}

/* A plain message is older than any chain that it could be in, so they join at the front, newest first. */
bool queue_tie_all(struct queue *queue, struct order_key (*key_of)(struct queue_entry *entry))
{
    while (queue->plain && tie_up(queue, queue->plain->prev, key_of(queue->plain->prev), true)) {
        struct queue_entry *entry = queue->plain->prev;
        DL_DELETE(queue->plain, entry);
        DL_PREPEND(queue->tied, entry);
        update_ready(queue, entry);
    }
    return !queue->plain;
}

void queue_let_qos0_pass(struct queue *queue, struct order_key (*key_of)(struct queue_entry *entry))
{
    if (queue->qos0_messages > 0 && queue->plain && queue->plain->needs_slot)
        queue_tie_all(queue, key_of);
}

struct queue_entry *queue_expendable(const struct queue *queue, bool urgent, bool needs_slot)
{
    const struct aged *oldest = queue->expendable[urgent][needs_slot];
    return oldest ? oldest->entry : NULL;
}

static struct queue_entry *older(struct queue_entry *entry, const struct heap *ready)
{
    if (!ready->least || (entry && entry->sequence < ready->least->key))
        return entry;
    return container_of(ready->least, struct ready, node)->entry;
}

struct queue_entry *queue_next_urgent(const struct queue *queue, bool slot_free)
{
    struct queue_entry *entry = older(NULL, &queue->ready_urgent[false]);
    return slot_free ? older(entry, &queue->ready_urgent[true]) : entry;
}

struct queue_entry *queue_first_small(const struct queue *queue)
{
    return older(older(queue_next_small(queue, true), &queue->ready_urgent[false]), &queue->ready_urgent[true]);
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
    if (!entry || (queue->plain && queue->plain->sequence < entry->sequence) || !leads_its_chains(entry))
        return NULL;
    return entry;
}

struct queue_entry *queue_next_large_qos0(const struct queue *queue)
{
    struct queue_entry *entry = older(NULL, &queue->ready_large_qos0);
    return entry && queue->plain && queue->plain->sequence < entry->sequence ? NULL : entry;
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
    if (entry == queue->large) {
        queue->small_bytes_since_large = 0;
        queue->sequence_at_last_large = queue->last_sequence;
    } else if (entry->lane == LANE_LARGE) {
        queue->large->was_passed = true;
    } else if (queue->large && !entry->urgent) {
        queue->small_bytes_since_large += entry->bytes + HEADER_BYTES;
    }
    queue_remove(queue, entry);
}

void queue_remove(struct queue *queue, struct queue_entry *entry)
{
    if (entry->lane == LANE_LARGE)
        DL_DELETE(queue->large, entry);
    else if (entry->ties)
        DL_DELETE(queue->tied, entry);
    else
        DL_DELETE(queue->plain, entry);
    if (entry->keep_newest)
        DL_DELETE(queue->expendable[entry->urgent][entry->needs_slot], aged_of(entry));
    if (entry->ties)
        untie(queue, entry);
    queue->urgent_messages -= entry->urgent;
    entry->waiting = false;
    queue->qos0_messages -= !entry->needs_slot;
    queue->load[entry->lane].messages--;
    queue->load[entry->lane].bytes -= entry->bytes;
}

instant_t queue_oldest(const struct queue *queue, enum lane lane)
{
    const struct queue_entry *entry = lane == LANE_LARGE ? queue->large : queue_first_small(queue);
    return entry ? entry->queued_at : NEVER;
}
