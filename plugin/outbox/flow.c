#include "outbox/flow.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/numbers.h"

/* When so many keys wait that numbers run out, further keys share these flows. A shared flow's key is its index,
 * which no hash of a topic is likely to be, and its number is among the highest. */
#define SHARED_FLOWS 256
/* With its number. Short of memory, keys share flows too. */
#define FLOW_BYTES (sizeof(struct flow) + 64)
/* A stream holds a file open. */
#define STREAM_BYTES (32 << 10)
/* Other keys begin to share while there is room for the shared flows, and for so many urgent ones. */
#define KEPT_FLOWS 64
#define OWN_FLOWS (FLOW_NUMBERS - SHARED_FLOWS)

void flow_enlist(struct flow_link *link, struct flow_link **list, bool front)
{
    if (link->list)
        DL_DELETE(*link->list, link);
    link->list = list;
    if (list && front)
        DL_PREPEND(*list, link);
    else if (list)
        DL_APPEND(*list, link);
}

static struct flow *find_exactly(const struct outbox *outbox, uint64_t key)
{
    struct flow *flow = NULL;
    HASH_FIND_BYHASHVALUE(hh, outbox->flows, &key, sizeof(key), (unsigned)key, flow);
    return flow;
}

struct flow *flow_find(const struct outbox *outbox, uint64_t key)
{
    struct flow *flow = find_exactly(outbox, key);
    return flow ? flow : find_exactly(outbox, key % SHARED_FLOWS);
}

bool flow_is_shared(const struct flow *flow)
{
    return flow->number >= OWN_FLOWS;
}

struct flow *flow_to_join(const struct outbox *outbox, uint64_t key, bool urgent)
{
    struct flow *flow = flow_find(outbox, key);
    return flow && urgent && flow_is_shared(flow) && !flow->vital && flow->first_id > outbox->reclassed_id ? NULL
                                                                                                           : flow;
}

static bool reserve_number(struct outbox *outbox, uint32_t number)
{
    if (number < outbox->number_capacity)
        return true;
    uint32_t capacity = 16;
    while (capacity <= number)
        capacity *= 2;
    uint32_t *free_numbers = realloc(outbox->free_numbers, capacity * sizeof(*free_numbers));
    if (!free_numbers)
        return false;
    outbox->free_numbers = free_numbers;
    struct flow **numbered = realloc(outbox->numbered, capacity * sizeof(struct flow *));
    if (!numbered)
        return false;
    outbox->numbered = numbered;
    while (outbox->number_capacity < capacity)
        numbered[outbox->number_capacity++] = NULL;
    return true;
}

static struct flow *create(struct outbox *outbox, uint32_t number, uint64_t key)
{
    struct flow *flow = reserve_number(outbox, number) ? calloc(1, sizeof(*flow)) : NULL;
    if (!flow)
        return NULL;
    flow->key = key;
    flow->number = number;
    flow->bulk = true;
    flow->turn.flow = flow->hunger.flow = flow->live.flow = flow;
    HASH_ADD_BYHASHVALUE(hh, outbox->flows, key, sizeof(flow->key), (unsigned)key, flow);
    if (!flow->hh.tbl) {
        free(flow);
        return NULL;
    }
    purse_charge(outbox->purse, FLOW_BYTES);
    return outbox->numbered[number] = flow;
}

struct flow *flow_restore(struct outbox *outbox, uint32_t number, uint64_t key)
{
    if (number >= FLOW_NUMBERS || (number < outbox->number_capacity && outbox->numbered[number]))
        return NULL;
    return create(outbox, number, key);
}

/* A number is used again as soon as it is free, which keeps the far end's table of marks small. */
static uint32_t take_number(struct outbox *outbox)
{
    if (outbox->free_count > 0)
        return outbox->free_numbers[--outbox->free_count];
    while (outbox->number_count < OWN_FLOWS) {
        uint32_t number = outbox->number_count++;
        if (number >= outbox->number_capacity || !outbox->numbered[number])
            return number;
    }
    return OWN_FLOWS;
}

struct flow *flow_for(struct outbox *outbox, uint64_t key, bool urgent, uint64_t first_id)
{
    struct flow *flow = flow_to_join(outbox, key, urgent);
    if (flow)
        return flow;
    size_t count = HASH_COUNT(outbox->flows), kept = urgent ? 0 : KEPT_FLOWS + SHARED_FLOWS;
    bool own =
        count < SHARED_FLOWS || (count + kept < FLOW_NUMBERS && purse_can_pay(outbox->purse, (1 + kept) * FLOW_BYTES));
    uint32_t number = own ? take_number(outbox) : OWN_FLOWS;
    if (number == OWN_FLOWS && (flow = flow_find(outbox, key)))
        return flow;
    if (number == OWN_FLOWS)
        number += (uint32_t)(key %= SHARED_FLOWS);
    flow = create(outbox, number, key);
    if (flow) {
        flow->first_id = first_id;
        flow->shelved_after_id = first_id - 1;
    }
    return flow;
}

void flow_free(struct outbox *outbox, struct flow *flow)
{
    flow_enlist(&flow->turn, NULL, false);
    flow_enlist(&flow->hunger, NULL, false);
    flow_enlist(&flow->live, NULL, false);
    flow_unrank(outbox, flow);
    outbox->numbered[flow->number] = NULL;
    purse_refund(outbox->purse, FLOW_BYTES);
    /* A restored number that the count has not reached will be found by it. */
    if (flow->number < outbox->number_count)
        outbox->free_numbers[outbox->free_count++] = flow->number;
    HASH_DELETE(hh, outbox->flows, flow); // NOLINT(clang-analyzer-core.NullDereference): the table holds this flow
    free(flow);
}

/* What a waiting parcel really takes, with malloc's share. */
static size_t memory_of(const struct parcel *parcel)
{
    return sizeof(*parcel) + sizeof(*parcel->body) + parcel->body->held_bytes + 4 * sizeof(size_t) +
           (parcel->body->stream ? STREAM_BYTES : 0);
}

void flow_enter_memory(struct outbox *outbox, struct parcel *parcel, bool front)
{
    struct flow *flow = parcel->flow;
    if (front)
        DL_PREPEND(flow->parcels, parcel);
    else
        DL_APPEND(flow->parcels, parcel);
    gain(&flow->in_memory, one(parcel));
    flow->ready_bytes += memory_of(parcel);
    outbox->ready_bytes += flow->held ? 0 : memory_of(parcel);
}

void flow_leave_memory(struct outbox *outbox, struct parcel *parcel)
{
    DL_DELETE(parcel->flow->parcels, parcel);
    lose(&parcel->flow->in_memory, one(parcel));
    parcel->flow->ready_bytes -= memory_of(parcel);
    outbox->ready_bytes -= parcel->flow->held ? 0 : memory_of(parcel);
}

void flow_note_expiry(struct outbox *outbox, struct flow *flow, int64_t expires_at_s)
{
    if (expires_at_s && (!flow->next_expiry_s || expires_at_s < flow->next_expiry_s))
        flow->next_expiry_s = expires_at_s;
    if (expires_at_s && (!outbox->next_expiry_s || expires_at_s < outbox->next_expiry_s))
        outbox->next_expiry_s = expires_at_s;
}

size_t flow_fetch_bytes(const struct outbox *outbox)
{
    return least(most(READY_BYTES / 4 / (HASH_COUNT(outbox->flows) + 1), FETCH_MIN_BYTES), FETCH_MAX_BYTES);
}

/* No waiting message of the flow has a lower id. */
static uint64_t oldest_waiting(const struct flow *flow)
{
    if (flow->slicing)
        return flow->first_id;
    return flow->parcels ? flow->parcels->id : flow->shelved.messages ? flow->shelved_after_id + 1 : UINT64_MAX;
}

/* A flow that does not hold a Will up never will, unless messages are put back. So each is looked at once. */
static bool is_behind(const struct outbox *outbox, struct parcel *will)
{
    if (will->after_id == 0)
        return false;
    if (will->recalls != outbox->recalls)
        will->cleared_flows = 0;
    will->recalls = outbox->recalls;
    for (; will->cleared_flows < outbox->number_capacity; will->cleared_flows++) {
        const struct flow *flow = outbox->numbered[will->cleared_flows];
        if (flow && oldest_waiting(flow) <= least(will->after_id, authors_last_id(&flow->authors, will->author)))
            return true;
    }
    return false;
}

void flow_place(struct outbox *outbox, struct flow *flow)
{
    flow->paused = flow->paused || (outbox->pauses && flow_must_pause(outbox, flow));
    if (flow->paused)
        flow_shelve(outbox, flow);
    flow_set_owed(outbox, flow, least(flow->owed_bytes, flow->shelved.bytes));
    flow_rank(outbox, flow);
    if (!flow->parcels && !flow->shelved.messages && !flow->taken && !flow->fetching) {
        flow_free(outbox, flow);
        return;
    }
    struct flow_link **turn = NULL;
    if (flow->parcels && !flow->slicing && !flow->paused) {
        turn = &outbox->lists[FLOWS_READY + lane_of(flow)];
        if (flow->held && flow->bulk)
            turn = &outbox->lists[FLOWS_HELD];
        else if (is_behind(outbox, flow->parcels))
            turn = &outbox->lists[FLOWS_BEHIND];
        else if (flow->turn.list == &outbox->lists[FLOWS_PARKED + lane_of(flow)])
            turn = flow->turn.list;
    }
    if (turn != flow->turn.list)
        flow_enlist(&flow->turn, turn, false);

    struct flow_link **hunger = NULL;
    if (flow->shelved.messages && !flow->fetching && !flow->paused && flow->ready_bytes < flow_fetch_bytes(outbox) &&
        !(flow->held && flow->bulk && flow->parcels))
        hunger = &outbox->lists[flow->urgent ? FLOWS_HUNGRY_URGENT : FLOWS_HUNGRY];
    if (hunger != flow->hunger.list || (hunger && lane_of(flow) == FLOW_LIVE))
        flow_enlist(&flow->hunger, hunger, lane_of(flow) == FLOW_LIVE);
}

void flow_set_bulk(struct outbox *outbox, struct flow *flow, bool bulk)
{
    if (flow->bulk == bulk)
        return;
    flow_lose(outbox, flow, waiting_in(flow));
    flow->bulk = bulk;
    flow_gain(outbox, flow, waiting_in(flow));
}

void flow_set_kind(struct outbox *outbox, struct flow *flow, const struct arrival *arrival, bool is_new)
{
    bool mixed = !is_new && (arrival->grouped || flow_is_shared(flow));
    bool urgent = arrival->urgent && !flow_is_shared(flow);
    bool vital = arrival->vital || (mixed && flow->vital);
    bool keep_newest = arrival->keep_newest && (!mixed || flow->keep_newest);
    if (urgent == flow->urgent && vital == flow->vital && keep_newest == flow->keep_newest)
        return;
    flow_lose(outbox, flow, waiting_in(flow));
    flow_unrank(outbox, flow);
    flow->urgent = urgent;
    flow->bulk &= !urgent;
    flow->vital = vital;
    flow->keep_newest = keep_newest;
    flow_gain(outbox, flow, waiting_in(flow));
    if (urgent)
        flow_enlist(&flow->live, NULL, false);
    if (!is_new)
        flow_place(outbox, flow);
}

void flow_set_owed(struct outbox *outbox, struct flow *flow, uint64_t bytes)
{
    outbox->owed_bytes += bytes - flow->owed_bytes;
    flow->owed_bytes = bytes;
}

void flow_drop(struct outbox *outbox, struct parcel *parcel)
{
    flow_leave_memory(outbox, parcel);
    flow_forget(outbox, parcel->flow, one(parcel));
    if (parcel->stored)
        outbox->shelf->erase(outbox->context, parcel->flow->number, parcel->id - 1, parcel->id);
    parcel_free(parcel);
}

void flow_gain(struct outbox *outbox, const struct flow *flow, struct tally tally)
{
    gain(&outbox->waiting[lane_of(flow)], tally);
    outbox->expendable_bytes += flow->keep_newest ? tally.bytes : 0;
}

void flow_lose(struct outbox *outbox, const struct flow *flow, struct tally tally)
{
    lose(&outbox->waiting[lane_of(flow)], tally);
    outbox->expendable_bytes -= flow->keep_newest ? tally.bytes : 0;
}

void flow_forget(struct outbox *outbox, struct flow *flow, struct tally tally)
{
    lose(&outbox->all, tally);
    flow_lose(outbox, flow, tally);
}
