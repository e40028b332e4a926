/* The messages that wait for one bridge, and which of them goes next.
 *
 * Messages that must keep their order, as a rule those of one topic, form a flow. Only the front of a flow is in
 * memory; the rest lies on a shelf, which is the journal, and is fetched as its turn comes near.
 *
 *                    sent       in memory      on the shelf
 *   live   alarm     7          9
 *   bulk   records   1 2        3 5 6          8 10 11 ...
 *   bulk   camera                              4
 *
 * A flow is live while little of it waits and the link is up. Otherwise it is in the bulk lane. The flows of a lane
 * take turns, so after an outage a quiet topic is soon live again, however long the backlog of the others. */
#pragma once

#include "outbox/parcel.h"

/* A message above this size is fetched by itself, and only two of them are in memory at a time. */
#define OUTBOX_BIG_BYTES (256 << 10)

/* Where a flow waits. */
enum flow_list {
    FLOWS_READY,                              /* One for each lane */
    FLOWS_PARKED = FLOWS_READY + FLOW_LANES,  /* For each lane: until its sliced message is done */
    FLOWS_BEHIND = FLOWS_PARKED + FLOW_LANES, /* A Will, until its client's messages have left */
    FLOWS_HUNGRY,                             /* For a fetch */
    FLOWS_HUNGRY_BIG,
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
    bool bulk, urgent, slicing, unparked, fetching, fetching_big, next_is_big;
    uint64_t first_id; /* No message before this one is left */
    uint64_t taken;    /* Messages that are out with the sender */
    struct parcel *parcels;
    struct tally in_memory;
    struct tally shelved; /* Only there: all that it has above `shelved_after_id` */
    uint64_t shelved_after_id;
    struct tally unfetched; /* Of what was shelved when the current fetch began */
    struct flow_link turn, hunger, live;
    UT_hash_handle hh;
};

/* The shelf does these in the order asked. It answers `fetch` later, through outbox_fetched(). */
struct shelf {
    void (*put)(void *context, const struct parcel *parcel);
    void (*erase)(void *context, uint64_t id);
    void (*erase_after)(void *context, uint32_t flow, uint64_t id);
    /* Wanted: the flow's messages after `id` until they make `bytes`, stopping before a big one; or just a big one. */
    void (*fetch)(void *context, uint32_t flow, uint64_t id, size_t bytes, bool big);
    /* Whether the broker can spare memory for messages that are not needed yet. */
    bool (*memory_to_spare)(void *context);
};

struct outbox {
    const struct shelf *shelf;
    void *context;
    bool online;
    size_t live_flow_bytes; /* A flow with more than this waiting is a backlog */
    size_t live_bytes;      /* And so are all live flows, when together they have more than this */

    struct flow *flows; /* By key */
    struct flow **numbered;
    uint32_t *free_numbers;
    uint32_t free_count, number_count, number_capacity;
    struct flow_link *lists[FLOW_LISTS];
    struct flow_link *live;

    struct tally all; /* Waiting or taken */
    struct tally waiting[FLOW_LANES];
    size_t small_bytes; /* Waiting in memory */
    size_t big_count;   /* Waiting in memory, or being sliced */
    size_t fetch_count; /* Under way */
    size_t slicing_count;
    size_t changes;           /* Since the Wills were last looked at */
    uint64_t left_through_id; /* No message up to this one waits */
};

/* How a new message is to be treated. */
struct arrival {
    uint64_t key; /* Messages with the same key keep their order */
    bool large, urgent;
    bool latest_only; /* It replaces those that wait with its key */
    bool live_first;  /* It may go ahead of its key's backlog */
    bool durable;     /* It goes on the shelf in any case */
};

enum fetch_end {
    FETCH_MORE,
    FETCH_BIG_NEXT,
    FETCH_EXHAUSTED,
};

/* Frees all, and leaves the shelf as it is. Nothing may be out with the sender, and no fetch may be answered. */
void outbox_clear(struct outbox *outbox);
/* Adds a flow that is on the shelf from an earlier run. Returns false if out of memory. */
bool outbox_restore(struct outbox *outbox, uint32_t number, uint64_t key, struct tally shelved);

/* Takes a message whose id is above all before it. Returns how many it replaced, or -1 if out of memory. */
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

/* Asks the shelf for what will be needed soon. */
void outbox_prefetch(struct outbox *outbox);
/* One message of an answer, which the outbox now owns. */
void outbox_fetched(struct outbox *outbox, uint32_t number, struct parcel *parcel);
/* The end of an answer. Returns how many messages the shelf has lost. */
uint64_t outbox_fetch_ended(struct outbox *outbox, uint32_t number, enum fetch_end end);
/* Moves all that waits in memory to the shelf. */
void outbox_shelve(struct outbox *outbox);
