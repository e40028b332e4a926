/* Moves messages between the outbox's memory and its shelf. */
#include "outbox/flow.h"

static void fetch(struct outbox *outbox, struct flow *flow, size_t bytes)
{
    if (!outbox->shelf->fetch(outbox->context, flow, bytes)) {
        outbox->starved = true;
        return;
    }
    flow->fetching = true;
    flow->unfetched = flow->shelved;
    outbox->fetch_count++;
    flow_place(outbox, flow);
}

/* Nothing in memory can be sent, so nothing would ever make room. */
static bool is_stuck(const struct outbox *outbox)
{
    return !outbox->lists[FLOWS_READY + FLOW_LIVE] && !outbox->lists[FLOWS_READY + FLOW_BULK] &&
           !outbox->slicing_count && !outbox->fetch_count;
}

void outbox_prefetch(struct outbox *outbox)
{
    struct flow_link *link;
    while (outbox->online && !outbox->starved && (link = outbox->lists[FLOWS_HUNGRY]) &&
           outbox->fetch_count < FETCHES_AT_ONCE) {
        size_t bytes = flow_fetch_bytes(outbox);
        size_t expected_bytes = outbox->ready_bytes + outbox->fetch_count * bytes;
        bool needed = !link->flow->bulk || expected_bytes < FETCH_MAX_BYTES / 8 || is_stuck(outbox);
        if ((needed || expected_bytes < READY_BYTES) && outbox->shelf->can_spare(outbox->context, bytes, false))
            fetch(outbox, link->flow, bytes);
        else if (needed && outbox->shelf->can_spare(outbox->context, FETCH_MIN_BYTES, true))
            fetch(outbox, link->flow, FETCH_MIN_BYTES);
        else if (needed)
            outbox->starved = true;
        else
            break;
    }
}

void outbox_fetched(struct outbox *outbox, uint32_t number, struct parcel *parcel)
{
    struct flow *flow = outbox->numbered[number];
    /* It was replaced while it was being fetched. */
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

uint64_t outbox_fetch_lost(struct outbox *outbox, uint32_t number, struct tally lost)
{
    struct flow *flow = outbox->numbered[number];
    if (lost.messages >= flow->unfetched.messages)
        lost = flow->unfetched;
    lost.bytes = least(lost.bytes, flow->unfetched.bytes);
    lose(&flow->unfetched, lost);
    lose(&flow->shelved, lost);
    flow_forget(outbox, flow, lost);
    return lost.messages;
}

void outbox_fetch_ended(struct outbox *outbox, uint32_t number, int64_t next_expiry_s)
{
    struct flow *flow = outbox->numbered[number];
    flow_note_expiry(outbox, flow, next_expiry_s);
    flow->fetching = false;
    outbox->fetch_count--;
    outbox->changes++;
    flow_place(outbox, flow);
}

void outbox_expire(struct outbox *outbox, int64_t now_s)
{
    outbox->next_expiry_s = 0;
    for (struct flow *flow = outbox->flows; flow; flow = flow->hh.next) {
        if (flow->next_expiry_s && flow->next_expiry_s < now_s && flow->shelved.messages && !flow->fetching) {
            fetch(outbox, flow, 0);
            flow->next_expiry_s *= !flow->fetching;
        }
        flow_note_expiry(outbox, flow, flow->shelved.messages ? flow->next_expiry_s : 0);
    }
}

static bool shelve_last(struct outbox *outbox, struct flow *flow)
{
    struct parcel *parcel = flow->parcels->prev;
    if (!parcel->stored && !outbox->shelf->put(outbox->context, parcel))
        return false;
    flow->shelved_after_id = parcel->id - 1;
    flow_leave_memory(outbox, parcel);
    flow_note_expiry(outbox, flow, parcel->expires_at_s);
    gain(&flow->shelved, one(parcel));
    parcel_free(parcel);
    return true;
}

void outbox_shelve(struct outbox *outbox)
{
    struct flow *flow, *next;
    HASH_ITER (hh, outbox->flows, flow, next) {
        while (flow->parcels && !flow->fetching && shelve_last(outbox, flow))
            continue;
        flow_place(outbox, flow);
    }
}
