#include "outbox/outbox.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/numbers.h"
#include "outbox/flow.h"
#include "outbox/window.h"

/* Looking for Wills that may go visits each, so it waits for a change for each of so many. */
#define WILLS_PER_CHANGE 16
/* A live flow pays no heed to the far end's subscribers, so it must be far shorter than their queues. */
#define LIVE_FLOW_MESSAGES 256

void outbox_clear(struct outbox *outbox)
{
    while (outbox->flows) {
        struct flow *flow = outbox->flows;
        for (struct parcel *parcel; (parcel = flow->parcels); parcel_free(parcel))
            flow_leave_memory(outbox, parcel);
        flow_free(outbox, flow);
    }
    free(outbox->numbered);
    free(outbox->free_numbers);
    *outbox = (struct outbox){
        .shelf = outbox->shelf,
        .context = outbox->context,
        .finished = outbox->finished,
        .online = outbox->online,
        .pauses = outbox->pauses,
        .purse = outbox->purse,
        .live_flow_bytes = outbox->live_flow_bytes,
        .live_bytes = outbox->live_bytes,
    };
}

bool outbox_restore(struct outbox *outbox, uint32_t number, uint64_t key, struct tally shelved, uint64_t last_id,
                    const struct authors *authors)
{
    struct flow *flow = flow_restore(outbox, number, key);
    if (!flow)
        return false;
    flow->shelved = shelved;
    flow->last_id = last_id;
    outbox->reclassed_id = most(outbox->reclassed_id, last_id);
    flow->authors = *authors;
    flow_note_expiry(outbox, flow, EXPIRY_UNKNOWN);
    gain(&outbox->all, shelved);
    gain(&outbox->waiting[FLOW_BULK], shelved);
    flow_place(outbox, flow);
    return true;
}

void outbox_restore_kind(struct outbox *outbox, uint32_t number, const struct arrival *latest, uint64_t first_id)
{
    struct flow *flow = outbox->numbered[number];
    flow->shelved_after_id = first_id ? first_id - 1 : 0;
    flow_set_kind(outbox, flow, latest, true);
    flow_place(outbox, flow);
}

uint64_t flow_drop_waiting(struct outbox *outbox, struct flow *flow, uint64_t before_id)
{
    uint64_t count = flow->shelved.messages;
    if (count > 0)
        outbox->shelf->erase(outbox->context, flow->number, flow->shelved_after_id, before_id - 1);
    flow_forget(outbox, flow, flow->shelved);
    flow->shelved = flow->unfetched = (struct tally){0};
    flow->shelved_after_id = before_id - 1;
    flow_set_owed(outbox, flow, 0);

    struct parcel *parcel, *next;
    DL_FOREACH_SAFE (flow->parcels, parcel, next) {
        /* Or on a link that keeps breaking, no large message would ever get across. */
        if (parcel->begun)
            continue;
        flow_drop(outbox, parcel);
        count++;
    }
    return count;
}

static bool is_short(const struct outbox *outbox, const struct flow *flow)
{
    return waiting_in(flow).bytes <= outbox->live_flow_bytes &&
           (waiting_in(flow).messages <= LIVE_FLOW_MESSAGES || !(flow->bulk || flow->held));
}

static bool stays_live(const struct outbox *outbox, const struct flow *flow, const struct arrival *arrival)
{
    return outbox->online && !arrival->large && (!flow || is_short(outbox, flow));
}

static uint64_t choose_key(const struct outbox *outbox, const struct arrival *arrival)
{
    if (!arrival->live_first || arrival->latest_only)
        return arrival->key;
    const struct flow *backlog = flow_find(outbox, arrival->key);
    const struct flow *ahead = flow_find(outbox, arrival->key ^ AHEAD_KEY_BIT);
    bool passes = ahead || (backlog && backlog->bulk);
    return passes && stays_live(outbox, ahead, arrival) ? arrival->key ^ AHEAD_KEY_BIT : arrival->key;
}

/* A burst over many topics fills the live lane with flows that each look quiet. They all make way, and a topic that
 * really is quiet comes back with its next message. */
static void clear_live_lane(struct outbox *outbox)
{
    while (outbox->live) {
        struct flow *flow = outbox->live->flow;
        flow_enlist(&flow->live, NULL, false);
        flow_set_bulk(outbox, flow, true);
        flow_place(outbox, flow);
    }
}

static bool belongs_in_memory(const struct outbox *outbox, const struct parcel *parcel)
{
    const struct flow *flow = parcel->flow;
    if (!outbox->online || flow->shelved.messages || flow->fetching || parcel->body->source)
        return false;
    if (flow->urgent && outbox->waiting[FLOW_URGENT].bytes < outbox->live_flow_bytes)
        return outbox->shelf->can_spare(outbox->context, 0, NEED_URGENT);
    bool live = lane_of(flow) == FLOW_LIVE;
    return (live || (outbox->ready_bytes < READY_BYTES && flow->ready_bytes < READY_BYTES)) &&
           outbox->shelf->can_spare(outbox->context, 0, live ? NEED_TO_GO_ON : NEED_USEFUL);
}

int64_t outbox_add(struct outbox *outbox, struct parcel *parcel, const struct arrival *arrival)
{
    if (outbox->waiting[FLOW_LIVE].bytes > outbox->live_bytes)
        clear_live_lane(outbox);
    struct flow *flow = flow_for(outbox, choose_key(outbox, arrival), arrival->urgent, parcel->id);
    if (!flow)
        return -1;
    flow_set_kind(outbox, flow, arrival, flow->last_id == 0);
    uint64_t replaced = arrival->latest_only && !flow_is_shared(flow) ? flow_drop_waiting(outbox, flow, parcel->id) : 0;

    flow_set_bulk(outbox, flow, !flow->urgent && !stays_live(outbox, flow, arrival));
    flow_enlist(&flow->live, flow->bulk || flow->urgent ? NULL : &outbox->live, false);

    parcel->flow = flow;
    bool in_memory = belongs_in_memory(outbox, parcel);
    parcel->stored = arrival->durable || !in_memory;
    if (parcel->stored && !outbox->shelf->put(outbox->context, parcel)) {
        flow_place(outbox, flow);
        return -1 - (int64_t)replaced;
    }
    gain(&outbox->all, one(parcel));
    flow_gain(outbox, flow, one(parcel));
    flow->last_id = parcel->id;
    authors_note(&flow->authors, parcel->author, parcel->id, flow->first_id);
    if (in_memory) {
        flow->shelved_after_id = parcel->id;
        flow_enter_memory(outbox, parcel, false);
    } else {
        gain(&flow->shelved, one(parcel));
        flow_note_expiry(outbox, flow, parcel->expires_at_s);
        parcel_free(parcel);
    }
    outbox->changes++;
    flow_place(outbox, flow);
    return (int64_t)replaced;
}

bool outbox_may_hold(const struct outbox *outbox, uint64_t key, uint64_t id)
{
    const struct flow *backlog = flow_find(outbox, key);
    const struct flow *ahead = flow_find(outbox, key ^ AHEAD_KEY_BIT);
    return (backlog && id >= backlog->first_id) || (ahead && id >= ahead->first_id);
}

static void release_wills(struct outbox *outbox)
{
    bool idle = !outbox->lists[FLOWS_READY + FLOW_BULK] && !outbox->fetch_count && !outbox->slicing_count;
    if (outbox->changes == 0 || (!idle && outbox->changes * WILLS_PER_CHANGE < outbox->waiting_wills))
        return;
    outbox->changes = outbox->waiting_wills = 0;
    struct flow_link *link, *next;
    DL_FOREACH_SAFE (outbox->lists[FLOWS_BEHIND], link, next) {
        outbox->waiting_wills++;
        flow_place(outbox, link->flow);
    }
}

struct parcel *outbox_peek(struct outbox *outbox, enum flow_lane lane)
{
    for (;;) {
        if (outbox->lists[FLOWS_BEHIND])
            release_wills(outbox);
        struct flow_link *link = outbox->lists[FLOWS_READY + lane];
        if (link && link->flow->parcels->after_id)
            flow_place(outbox, link->flow);
        if (link == outbox->lists[FLOWS_READY + lane])
            return link ? link->flow->parcels : NULL;
    }
}

void outbox_hold(struct outbox *outbox, uint64_t number, bool held)
{
    struct flow *flow = number < outbox->number_capacity ? outbox->numbered[number] : NULL;
    if (!flow || flow->held == held)
        return;
    flow->held = held;
    outbox->ready_bytes += held ? -flow->ready_bytes : flow->ready_bytes;
    flow_place(outbox, flow);
}

void outbox_release_all(struct outbox *outbox)
{
    for (struct flow *flow = outbox->flows; flow; flow = flow->hh.next)
        outbox_hold(outbox, flow->number, false);
}

void outbox_take(struct outbox *outbox, struct parcel *parcel)
{
    struct flow *flow = parcel->flow;
    flow_leave_memory(outbox, parcel);
    flow_lose(outbox, flow, one(parcel));
    flow->taken++;
    flow->unparked = false;
    outbox->changes++;
    if (!flow->bulk)
        flow_enlist(&flow->turn, NULL, false);
    flow_place(outbox, flow);
}

void outbox_end_turn(struct outbox *outbox, enum flow_lane lane)
{
    struct flow_link **ready = &outbox->lists[FLOWS_READY + lane];
    if (*ready)
        flow_enlist(*ready, ready, false);
}

void outbox_park(struct outbox *outbox, enum flow_lane lane)
{
    flow_enlist(outbox->lists[FLOWS_READY + lane], &outbox->lists[FLOWS_PARKED + lane], false);
}

void outbox_take_to_slice(struct outbox *outbox, struct parcel *parcel)
{
    parcel->begun = parcel->flow->slicing = true;
    outbox->slicing_count++;
    outbox_take(outbox, parcel);
}

void outbox_sliced(struct outbox *outbox, struct parcel *parcel)
{
    parcel->flow->slicing = false;
    outbox->slicing_count--;
    windows_drop(parcel->body);
    outbox->changes++;
    flow_place(outbox, parcel->flow);
}

void outbox_unpark(struct outbox *outbox, enum flow_lane lane)
{
    struct flow_link *parked = outbox->lists[FLOWS_PARKED + lane];
    struct flow_link **ready = &outbox->lists[FLOWS_READY + lane];
    if (!parked || (*ready && (*ready)->flow->unparked))
        return;
    parked->flow->unparked = true;
    flow_enlist(parked, ready, true);
}

void outbox_put_back(struct outbox *outbox, struct parcel *parcel)
{
    struct flow *flow = parcel->flow;
    flow->taken--;
    flow->unparked = parcel->begun;
    flow_enter_memory(outbox, parcel, true);
    flow_gain(outbox, flow, one(parcel));
    /* The flow may have turned live behind a large message, which can only resume in its own lane. */
    if (!flow->urgent && (parcel->begun || waiting_in(flow).bytes > outbox->live_flow_bytes))
        flow_set_bulk(outbox, flow, true);
    flow_unrank(outbox, flow);
    outbox->recalls++;
    outbox->changes++;
    flow_enlist(&flow->turn, &outbox->lists[FLOWS_READY + lane_of(flow)], true);
    flow_place(outbox, flow);
}

void outbox_finish(struct outbox *outbox, struct parcel *parcel)
{
    struct flow *flow = parcel->flow;
    if (outbox->finished)
        outbox->finished(outbox->context, parcel);
    if (parcel->stored)
        outbox->shelf->erase(outbox->context, flow->number, parcel->id - 1, parcel->id);
    lose(&outbox->all, one(parcel));
    if (--flow->taken == 0)
        flow->first_id = parcel->id + 1;
    parcel_free(parcel);
    flow_place(outbox, flow);
}
