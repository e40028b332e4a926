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

void flow_pay(struct outbox *outbox, struct flow *flow)
{
    if (flow->owed_bytes && flow->shelved.messages && !flow->fetching)
        fetch(outbox, flow, 0);
}

/* Nothing in memory can be sent but urgent messages, so the others would never make room for themselves. */
static bool is_stuck(const struct outbox *outbox)
{
    if (outbox->lists[FLOWS_READY + FLOW_URGENT])
        return !outbox->lists[FLOWS_READY + FLOW_BULK] && !outbox->lists[FLOWS_PARKED + FLOW_BULK];
    return !outbox->lists[FLOWS_READY + FLOW_LIVE] && !outbox->lists[FLOWS_READY + FLOW_BULK] &&
           !outbox->slicing_count && !outbox->fetch_count;
}

static enum need need_of(const struct outbox *outbox, const struct flow *flow, size_t expected_bytes)
{
    if (flow->urgent)
        return outbox->lists[FLOWS_READY + FLOW_URGENT] ? NEED_USEFUL : NEED_URGENT;
    return !flow->bulk || expected_bytes < FETCH_MAX_BYTES / 8 || is_stuck(outbox) ? NEED_TO_GO_ON : NEED_USEFUL;
}

static void feed(struct outbox *outbox, enum flow_list hungry, size_t most_fetches)
{
    struct flow_link *link;
    while (outbox->online && !outbox->starved && (link = outbox->lists[hungry]) && outbox->fetch_count < most_fetches) {
        size_t bytes = flow_fetch_bytes(outbox);
        size_t expected_bytes = outbox->ready_bytes + outbox->fetch_count * bytes;
        enum need need = need_of(outbox, link->flow, expected_bytes);
        bool needed = need != NEED_USEFUL;
        if ((needed || expected_bytes < READY_BYTES) && outbox->shelf->can_spare(outbox->context, bytes, NEED_USEFUL))
            fetch(outbox, link->flow, bytes);
        else if (needed && outbox->shelf->can_spare(outbox->context, FETCH_MIN_BYTES, need))
            fetch(outbox, link->flow, FETCH_MIN_BYTES);
        else if (needed)
            outbox->starved = true;
        else
            break;
    }
}

void outbox_prefetch(struct outbox *outbox)
{
    feed(outbox, FLOWS_HUNGRY_URGENT, FETCHES_AT_ONCE);
    feed(outbox, FLOWS_HUNGRY, FETCHES_AT_ONCE + (outbox->lists[FLOWS_HUNGRY_URGENT] != NULL));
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

void outbox_fetch_shed(struct outbox *outbox, uint32_t number, struct tally shed, uint64_t next_id)
{
    struct flow *flow = outbox->numbered[number];
    outbox->shed_messages += outbox_fetch_lost(outbox, number, shed);
    flow_set_owed(outbox, flow, shed.messages ? flow->owed_bytes - least(flow->owed_bytes, shed.bytes) : 0);
    if (next_id > flow->shelved_after_id)
        flow->shelved_after_id = next_id - 1;
}

void outbox_fetch_ended(struct outbox *outbox, uint32_t number, int64_t next_expiry_s)
{
    struct flow *flow = outbox->numbered[number];
    flow_note_expiry(outbox, flow, next_expiry_s);
    flow->fetching = false;
    outbox->fetch_count--;
    outbox->changes++;
    /* What has just been fetched is older than what is left on the shelf. */
    for (struct parcel *parcel; flow->owed_bytes && (parcel = flow_oldest_unbegun(flow)); outbox->shed_messages++) {
        flow_set_owed(outbox, flow, flow->owed_bytes - least(flow->owed_bytes, parcel->body->bytes));
        flow_drop(outbox, parcel);
    }
    flow_pay(outbox, flow);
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

void flow_shelve(struct outbox *outbox, struct flow *flow)
{
    while (flow->parcels && !flow->fetching && shelve_last(outbox, flow))
        continue;
}

void outbox_shelve(struct outbox *outbox)
{
    struct flow *flow, *next;
    HASH_ITER (hh, outbox->flows, flow, next) {
        flow_shelve(outbox, flow);
        flow_place(outbox, flow);
    }
}
