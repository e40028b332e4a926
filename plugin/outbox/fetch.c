/* Moves messages between the outbox's memory and its shelf. */
#include "outbox/flow.h"

/* Nothing in memory can be sent, so nothing would ever make room. */
static bool is_starved(const struct outbox *outbox)
{
    return !outbox->lists[FLOWS_READY + FLOW_LIVE] && !outbox->lists[FLOWS_READY + FLOW_BULK] &&
           !outbox->slicing_count && !outbox->fetch_count;
}

static void fetch(struct outbox *outbox, struct flow *flow)
{
    flow->fetching = true;
    flow->unfetched = flow->shelved;
    outbox->fetch_count++;
    outbox->big_count += flow->next_is_big;
    flow->fetching_big = flow->next_is_big;
    flow_place(outbox, flow);
    outbox->shelf->fetch(outbox->context, flow->number, flow->shelved_after_id, flow_fetch_bytes(outbox),
                         flow->next_is_big);
}

void outbox_prefetch(struct outbox *outbox)
{
    struct flow_link *link;
    if (!outbox->online)
        return;
    while ((link = outbox->lists[FLOWS_HUNGRY_BIG])) {
        bool wanted = outbox->big_count == 0 || (!link->flow->bulk && !link->flow->parcels && !link->flow->slicing) ||
                      (outbox->big_count < BIG_IN_MEMORY && outbox->shelf->memory_to_spare(outbox->context));
        if (!wanted && !is_starved(outbox))
            break;
        fetch(outbox, link->flow);
    }
    while ((link = outbox->lists[FLOWS_HUNGRY]) && outbox->fetch_count < FETCHES_AT_ONCE) {
        size_t expected_bytes = outbox->small_bytes + outbox->fetch_count * flow_fetch_bytes(outbox);
        bool wanted = !link->flow->bulk || expected_bytes < FETCH_MAX_BYTES / 8 ||
                      (expected_bytes < READY_BYTES && outbox->shelf->memory_to_spare(outbox->context));
        if (!wanted && !is_starved(outbox))
            break;
        fetch(outbox, link->flow);
    }
}

void outbox_fetched(struct outbox *outbox, uint32_t number, struct parcel *parcel)
{
    struct flow *flow = outbox->numbered[number];
    /* It was replaced while it was being fetched, or an erasure failed. */
    if (parcel->id <= flow->shelved_after_id || !flow->unfetched.messages ||
        parcel->body->bytes > flow->unfetched.bytes) {
        parcel_free(parcel);
        return;
    }
    parcel->flow = flow;
    parcel->stored = true;
    flow->shelved_after_id = parcel->id;
    lose(&flow->shelved, one(parcel));
    lose(&flow->unfetched, one(parcel));
    flow_enter_memory(outbox, parcel, false);
}

uint64_t outbox_fetch_ended(struct outbox *outbox, uint32_t number, enum fetch_end end)
{
    struct flow *flow = outbox->numbered[number];
    struct tally lost = end == FETCH_EXHAUSTED ? flow->unfetched : (struct tally){0};
    lose(&flow->shelved, lost);
    flow_forget(outbox, flow, lost);
    outbox->big_count -= flow->fetching_big;
    flow->fetching = flow->fetching_big = false;
    flow->next_is_big = end == FETCH_BIG_NEXT && flow->unfetched.messages;
    outbox->fetch_count--;
    outbox->changes++;
    flow_place(outbox, flow);
    return lost.messages;
}

void outbox_shelve(struct outbox *outbox)
{
    struct flow *flow, *next;
    HASH_ITER (hh, outbox->flows, flow, next) {
        if (!flow->parcels || flow->fetching)
            continue;
        flow->shelved_after_id = flow->parcels->id - 1;
        flow->next_is_big = false;
        for (struct parcel *parcel; (parcel = flow->parcels);) {
            if (!parcel->stored)
                outbox->shelf->put(outbox->context, parcel);
            flow_leave_memory(outbox, parcel);
            gain(&flow->shelved, one(parcel));
            parcel_free(parcel);
        }
        flow_place(outbox, flow);
    }
}
