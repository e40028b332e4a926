/* The outbox's own business: finding, numbering and listing its flows, and keeping their accounts. */
#pragma once

#include "base/numbers.h"
#include "outbox/outbox.h"

/* Small messages kept ready in memory: 30 ms of a gigabit link, which outlasts a commit to the journal. */
#define READY_BYTES (4 << 20)
#define FETCH_MIN_BYTES (4 << 10)
#define FETCH_MAX_BYTES (512 << 10)
#define FETCHES_AT_ONCE 64

/* Each returns NULL if there is none, or no memory for one. */
struct flow *flow_find(const struct outbox *outbox, uint64_t key);
/* The same, but an urgent key keeps out of a shared flow that cannot hold earlier messages of it. */
struct flow *flow_to_join(const struct outbox *outbox, uint64_t key, bool urgent);
struct flow *flow_for(struct outbox *outbox, uint64_t key, bool urgent, uint64_t first_id);
struct flow *flow_restore(struct outbox *outbox, uint32_t number, uint64_t key);
/* Whether it also carries other keys, because the numbers ran out. */
bool flow_is_shared(const struct flow *flow);
void flow_free(struct outbox *outbox, struct flow *flow);

/* Moves a link to the back or front of a list, or with NULL off any. */
void flow_enlist(struct flow_link *link, struct flow_link **list, bool front);
/* Puts the flow on the lists that its state calls for, or frees it if it is done. */
void flow_place(struct outbox *outbox, struct flow *flow);
void flow_set_bulk(struct outbox *outbox, struct flow *flow, bool bulk);
/* Notes what kind of message the flow now gets. Unless it `is_new`, it holds others already. */
void flow_set_kind(struct outbox *outbox, struct flow *flow, const struct arrival *arrival, bool is_new);
/* Keep the flow among those that can make way, if it is one, or take it out. */
void flow_rank(struct outbox *outbox, struct flow *flow);
void flow_unrank(struct outbox *outbox, struct flow *flow);
void flow_set_owed(struct outbox *outbox, struct flow *flow, uint64_t bytes);
/* Has the shelf erase what the flow owes, unless a fetch is under way. */
void flow_pay(struct outbox *outbox, struct flow *flow);

void flow_enter_memory(struct outbox *outbox, struct parcel *parcel, bool front);
void flow_leave_memory(struct outbox *outbox, struct parcel *parcel);
/* Moves what it has in memory to the shelf, unless a fetch is under way. */
void flow_shelve(struct outbox *outbox, struct flow *flow);
bool flow_must_pause(const struct outbox *outbox, const struct flow *flow);
/* Discards all that waits, which is before that id, and returns how many. */
uint64_t flow_drop_waiting(struct outbox *outbox, struct flow *flow, uint64_t before_id);
/* Discards a message that waits in memory. */
void flow_drop(struct outbox *outbox, struct parcel *parcel);
/* Counts messages as waiting in the flow, or as no longer. */
void flow_gain(struct outbox *outbox, const struct flow *flow, struct tally tally);
void flow_lose(struct outbox *outbox, const struct flow *flow, struct tally tally);
/* Takes messages that were waiting in the flow out of the outbox's totals. */
void flow_forget(struct outbox *outbox, struct flow *flow, struct tally tally);
/* 0 is never. */
void flow_note_expiry(struct outbox *outbox, struct flow *flow, int64_t expires_at_s);
/* How much one flow fetches at a time. */
size_t flow_fetch_bytes(const struct outbox *outbox);

static inline struct tally one(const struct parcel *parcel)
{
    return (struct tally){1, parcel->body->bytes};
}

static inline struct tally waiting_in(const struct flow *flow)
{
    return (struct tally){flow->in_memory.messages + flow->shelved.messages,
                          flow->in_memory.bytes + flow->shelved.bytes};
}

/* One that the far end has a part of is let finish. */
static inline struct parcel *flow_oldest_unbegun(const struct flow *flow)
{
    struct parcel *parcel = flow->parcels;
    while (parcel && parcel->begun)
        parcel = parcel->next;
    return parcel;
}

static inline enum flow_lane lane_of(const struct flow *flow)
{
    return flow->urgent ? FLOW_URGENT : flow->bulk ? FLOW_BULK : FLOW_LIVE;
}
