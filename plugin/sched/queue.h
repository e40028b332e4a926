/*
 * One subscriber's waiting messages, and the order in which they may leave.
 *
 * Each lane leaves oldest first, but QoS 0 need not wait for an in-flight slot. No message passes an earlier one that
 * it is tied to: on its topic, in its publisher's keep_order group, or for a Will from its publisher.
 *
 *     arrived:   L1(cam)  s2(alarm)  s3(cam)  L4(map)  s5(alarm)
 *     plain:     s2 s5                 nothing that they are tied to has to wait
 *     large:     L1 L4
 *     chains:    cam: L1 s3            when L1 leaves, s3 moves to `ready`, ahead of L4
 *                map: L4
 *
 * Urgent messages are small ones with a turn of their own, and are always in chains.
 *
 * Of the others only one that may be overtaken starts a chain, so small messages to a healthy subscriber cost one list
 * operation each. Every operation takes constant or logarithmic time.
 */
#pragma once

#include "base/heap.h"
#include "base/time.h"
#include "sched/classify.h"

/* What a small message costs the link beyond its payload, roughly: it lets empty ones earn a large one its turn. */
#define HEADER_BYTES 32

enum tie {
    TIE_TOPIC,
    TIE_PUBLISHER, /* binds a Will only */
    TIE_GROUP,     /* one publisher's keep_order messages; last, because most have none */
    TIE_COUNT,
};

/* A stalled subscriber has one for each message, so it is kept small. */
struct queue_entry {
    struct queue_entry *prev, *next; /* in `plain`, `tied` or `large` */
    struct ties *ties;               /* NULL in `plain` */
    int64_t sequence;
    instant_t queued_at;
    uint32_t bytes;
    uint8_t lane;        /* enum lane */
    bool needs_slot : 1; /* QoS 1 or 2 */
    bool is_will : 1;
    bool keep_order : 1;
    bool urgent : 1;
    bool keep_newest : 1;
    bool waiting : 1;
    bool was_passed : 1;        /* at the head of the large lane */
    unsigned leads : TIE_COUNT; /* a bit for each chain in which it is first */
};

/* All zero is an empty queue. */
struct queue {
    struct queue_entry *plain;
    struct queue_entry *tied; /* the other small messages, roughly in the order in which they will leave */
    struct queue_entry *large;
    struct heap ready[2]; /* tied small messages whose turn has come, by needs_slot */
    struct heap ready_urgent[2];
    struct heap ready_large_qos0;
    struct aged *expendable[2][2]; /* under keep_newest, oldest first; by urgent and needs_slot */
    struct chain *chains[TIE_COUNT];
    struct tally load[LANE_COUNT];
    uint64_t qos0_messages, urgent_messages;
    size_t *tie_bytes; /* If set, it is charged what ties and chains take */
    int64_t last_sequence;
    int64_t sequence_at_last_large;
    uint64_t small_bytes_since_large;
};

struct queue_arrival {
    const struct message_class *class;
    instant_t now;
    bool needs_slot;
    bool is_will;
};

/* The waiting message that this one would replace under latest_only, which is the oldest on its topic; or NULL. */
struct queue_entry *queue_superseded(const struct queue *queue, const struct message_class *class);

/*
 * `replaces` is NULL, or from queue_superseded(): the caller removes it next. Its place and its waiting time pass
 * on where order allows, or a topic that is updated often would never be sent. On failure nothing has changed.
 */
bool queue_push(struct queue *queue, struct queue_entry *entry, const struct queue_arrival *arrival,
                struct queue_entry *replaces);

/* Call when the window is full: QoS 0 on other topics need not wait for a slot. */
void queue_let_qos0_pass(struct queue *queue, struct order_key (*key_of)(struct queue_entry *entry));

/* Call before pushing an urgent message that may be tied to a plain one. Returns false if out of memory. */
bool queue_tie_all(struct queue *queue, struct order_key (*key_of)(struct queue_entry *entry));

/* The oldest waiting message of this kind under keep_newest, or NULL. */
struct queue_entry *queue_expendable(const struct queue *queue, bool urgent, bool needs_slot);

/* The oldest urgent message that can leave now, or NULL. */
struct queue_entry *queue_next_urgent(const struct queue *queue, bool slot_free);

/* The oldest of the other small messages that can leave now, or NULL. */
struct queue_entry *queue_next_small(const struct queue *queue, bool slot_free);

/* The head of the large lane, or NULL if it must follow a small message or there is none. */
struct queue_entry *queue_next_large(const struct queue *queue);

/* The oldest large message that needs no slot and follows no other, or NULL. */
struct queue_entry *queue_next_large_qos0(const struct queue *queue);

/*
 * Whether `large` goes ahead of `small`, so that neither lane starves: once small messages have had as many bytes
 * since the last large one, or when it is overdue and those that waited behind the last large one have gone.
 */
bool queue_large_has_turn(const struct queue *queue, const struct queue_entry *large, const struct queue_entry *small,
                          bool overdue);

/* Whether anything waits that could pass the head of the large lane, which must not be empty. */
static inline bool queue_may_reorder(const struct queue *queue)
{
    return queue->load[LANE_SMALL].messages > 0 || (queue->large->needs_slot && queue->ready_large_qos0.least);
}

/* Takes out a message that is being sent. */
void queue_take(struct queue *queue, struct queue_entry *entry);

/* Takes out any waiting message. */
void queue_remove(struct queue *queue, struct queue_entry *entry);

/* The oldest small message whose turn has come, urgent or not; or NULL. */
struct queue_entry *queue_first_small(const struct queue *queue);

/* When the longest-waiting message of a lane's front arrived; NEVER if none can be told. */
instant_t queue_oldest(const struct queue *queue, enum lane lane);
