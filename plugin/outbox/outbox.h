/* The messages that wait for one bridge, and which of them goes next.
 *
 * Messages that must keep their order, as a rule those of one topic, form a flow. Only the front of a flow is in
 * memory; the rest lies on a shelf, which is the journal, and is fetched as its turn comes near.
 *
 *                    sent       in memory      on the shelf
 *   urgent alarm     7          9
 *   live   door      12
 *   bulk   records   1 2        3 5 6          8 10 11 ...
 *   bulk   camera                              4
 *
 * A flow is urgent if its topic is, whatever its length, its messages' size and the link.
 * Another flow is live while little of it waits and the link is up. Otherwise it is in the bulk lane. The flows of a
 * lane take turns, so after an outage a quiet topic is soon live again, however long the backlog of the others. */
#pragma once

#include "base/filter.h"
#include "base/heap.h"
#include "outbox/parcel.h"
#include "sched/authors.h"
#include "segment/purse.h"

/* Long past, so that the shelf is asked. */
#define EXPIRY_UNKNOWN 1
/* Sets a key's live values apart from its backlog. */
#define AHEAD_KEY_BIT (UINT64_C(1) << 63)

/* Where a flow waits. */
enum flow_list {
    FLOWS_READY,                                /* One for each lane */
    FLOWS_PARKED = FLOWS_READY + FLOW_CLASSES,  /* For each lane: until its sliced message is done */
    FLOWS_BEHIND = FLOWS_PARKED + FLOW_CLASSES, /* A Will, until its client's messages have left */
    FLOWS_HUNGRY,                               /* For a fetch */
    FLOWS_HUNGRY_URGENT,                        /* These are fetched first */
    FLOWS_HELD,                                 /* For the far end's subscribers */
    FLOW_LISTS,
};

struct flow_link {
    struct flow_link *prev, *next;
    struct flow_link **list;
    struct flow *flow;
};

struct flow {
    uint64_t key;
    uint32_t number; /* Its name on the wire and on the shelf */
    bool bulk, urgent, slicing, unparked, fetching;
    bool vital;        /* It holds urgent messages, though perhaps tied to others and so not `urgent` itself */
    bool keep_newest;  /* All of its messages may make way */
    bool paused;       /* By the operator. It stays on the shelf */
    bool held;         /* By the far end, for as long as it is bulk */
    uint64_t first_id; /* No message before this one is left */
    uint64_t last_id;
    int64_t next_expiry_s; /* None on the shelf expires sooner; 0 for never */
    size_t ready_bytes;    /* What its parcels take */
    struct authors authors;
    uint64_t taken; /* Messages that are out with the sender */
    struct parcel *parcels;
    struct tally in_memory;
    struct tally shelved; /* Only there: all that it has above `shelved_after_id` */
    uint64_t shelved_after_id;
    struct tally unfetched; /* Of what was shelved when the current fetch began */
    uint64_t owed_bytes;    /* Of its oldest shelved messages, which are to make way */
    uint64_t trail;         /* See wire/order.h */
    struct heap_node age;
    struct flow_link turn, hunger, live;
    UT_hash_handle hh;
};

struct window;

/* What memory is wanted for. Each may use more than the one before. */
enum need {
    NEED_USEFUL,
    NEED_TO_GO_ON,
    NEED_URGENT,
};

/* The shelf does these in the order asked. Those that return false have run out of memory. */
struct shelf {
    bool (*put)(void *context, const struct parcel *parcel);
    void (*erase)(void *context, uint32_t flow, uint64_t after_id, uint64_t through_id);
    /* Wanted: what the flow has shelved by now, until it makes `bytes`. With 0, only to hear what has expired
     * or, if the flow has `owed_bytes`, to erase that much.
     * The answer comes later, through outbox_fetched(). */
    bool (*fetch)(void *context, const struct flow *flow, size_t bytes);
    /* Has the window's job run, and then calls window_done(). */
    void (*read)(void *context, struct window *window);
    /* Whether the broker can spare this much memory. */
    bool (*can_spare)(void *context, size_t bytes, enum need need);
};

struct outbox {
    const struct shelf *shelf;
    void *context;
    void (*finished)(void *context, const struct parcel *parcel); /* May be NULL */
    bool online;
    bool starved;                   /* Of memory. Clear it and try again in a while. */
    const struct text_list *pauses; /* Or NULL */
    struct purse *purse;            /* For the flows */
    size_t live_flow_bytes;         /* A flow with more than this waiting is a backlog */
    size_t live_bytes;              /* And so are all live flows, when together they have more than this */
    uint64_t reclassed_id;          /* Messages up to this one may have come under other `urgent` filters */

    struct flow *flows; /* By key */
    struct flow **numbered;
    uint32_t *free_numbers;
    uint32_t free_count, number_count, number_capacity;
    struct flow_link *lists[FLOW_LISTS];
    struct flow_link *live;

    struct tally all; /* Waiting or taken */
    struct tally waiting[FLOW_CLASSES];
    struct heap expendable[2]; /* The keep_newest flows, by `vital`, and then by their oldest message */
    uint64_t expendable_bytes; /* What waits in them */
    uint64_t owed_bytes;       /* Of all flows */
    uint64_t shed_messages;    /* Have made way. For the caller to count and clear */
    size_t ready_bytes;        /* In memory, and not held */
    size_t fetch_count;        /* Under way */
    size_t slicing_count;
    size_t changes;        /* Since the Wills were last looked at */
    size_t waiting_wills;  /* As of then */
    uint32_t recalls;      /* Counts the messages that were put back */
    int64_t next_expiry_s; /* Of all flows */
};

/* How a new message is to be treated. */
struct arrival {
    uint64_t key; /* Messages with the same key keep their order */
    bool large, urgent;
    bool latest_only; /* It replaces those that wait with its key */
    bool live_first;  /* It may go ahead of its key's backlog */
    bool durable;     /* It goes on the shelf in any case */
    bool vital;       /* It is on an urgent topic. Unless it is `grouped`, that makes it `urgent` too */
    bool grouped;     /* Its key is also that of other topics */
    bool keep_newest; /* It may make way for newer ones */
};

/* Frees all, and leaves the shelf as it is. Nothing may be out with the sender, and no fetch may be answered. */
void outbox_clear(struct outbox *outbox);
/* Adds a flow that is on the shelf from an earlier run. Returns false if out of memory. */
bool outbox_restore(struct outbox *outbox, uint32_t number, uint64_t key, struct tally shelved, uint64_t last_id,
                    const struct authors *authors);
/* After that: how its latest message was treated, and the id of its oldest. */
void outbox_restore_kind(struct outbox *outbox, uint32_t number, const struct arrival *latest, uint64_t first_id);

/* Discards old messages to make room for a new one of so many bytes, and returns whether it found enough. Those under
 * keep_newest make way for their own kind, and for others while they are over half of the backlog. For an urgent
 * message the largest flow does so too. An urgent one makes way only for another. */
bool outbox_make_way(struct outbox *outbox, const struct arrival *arrival, uint64_t bytes);
/* Takes a message whose id is above all before it. Returns how many it replaced, or if out of memory -1 less that many.
 */
int64_t outbox_add(struct outbox *outbox, struct parcel *parcel, const struct arrival *arrival);
/* Whether the message with this key and id may still be here. */
bool outbox_may_hold(const struct outbox *outbox, uint64_t key, uint64_t id);

/* The lane's next message, or NULL. */
struct parcel *outbox_peek(struct outbox *outbox, enum flow_lane lane);
/* Hands it to the sender. A bulk flow keeps its turn until outbox_end_turn(). */
void outbox_take(struct outbox *outbox, struct parcel *parcel);
void outbox_end_turn(struct outbox *outbox, enum flow_lane lane);
/* The lane's next message must be sliced, and another is: it steps aside. */
void outbox_park(struct outbox *outbox, enum flow_lane lane);
/* Nothing is being sliced: the flow that has been parked longest is next. */
void outbox_unpark(struct outbox *outbox, enum flow_lane lane);
/* Hands it over to be sliced. The rest of its flow waits for outbox_sliced(). */
void outbox_take_to_slice(struct outbox *outbox, struct parcel *parcel);
void outbox_sliced(struct outbox *outbox, struct parcel *parcel);
/* A taken message is next again. Put several back newest first. */
void outbox_put_back(struct outbox *outbox, struct parcel *parcel);
/* A taken message is done with, and is freed. */
void outbox_finish(struct outbox *outbox, struct parcel *parcel);

/* The far end wants no more of this flow's backlog for now, or does again. */
void outbox_hold(struct outbox *outbox, uint64_t number, bool held);
void outbox_release_all(struct outbox *outbox);

/* Flows whose next message matches one of the filters wait, and with the filter "" all do. The list must last. */
void outbox_set_pauses(struct outbox *outbox, const struct text_list *pauses);
/* These discard what waits in a flow, and may free it. No fetch may be under way for the second. */
uint64_t outbox_purge_flow(struct outbox *outbox, struct flow *flow);
bool outbox_purge_one(struct outbox *outbox, struct flow *flow, uint64_t id, size_t bytes);

/* Asks the shelf for what will be needed soon. */
void outbox_prefetch(struct outbox *outbox);
/* One message of an answer, which the outbox now owns. */
void outbox_fetched(struct outbox *outbox, uint32_t number, struct parcel *parcel);
/* After those: the shelf no longer has so many of what it was asked for. Returns how many that makes. */
uint64_t outbox_fetch_lost(struct outbox *outbox, uint32_t number, struct tally lost);
/* Or: so many have made way, and the oldest that is left has at least this id. */
void outbox_fetch_shed(struct outbox *outbox, uint32_t number, struct tally shed, uint64_t next_id);
/* The end of an answer, which may say when the next of the others expires. */
void outbox_fetch_ended(struct outbox *outbox, uint32_t number, int64_t next_expiry_s);
/* Has the shelf erase what has expired. It is due after `next_expiry_s`. */
void outbox_expire(struct outbox *outbox, int64_t now_s);
/* Moves all that waits in memory to the shelf. */
void outbox_shelve(struct outbox *outbox);
