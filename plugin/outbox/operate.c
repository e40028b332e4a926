/* What the operator can do to an outbox: pause it, and discard from it. */
#include <utlist.h>

#include "outbox/flow.h"

bool flow_must_pause(const struct outbox *outbox, const struct flow *flow)
{
    struct carried_message next;
    bool known = flow->parcels && body_read(flow->parcels->body, &next);
    for (size_t i = 0; i < outbox->pauses->count; i++) {
        const char *filter = outbox->pauses->items[i];
        if (!*filter || (known && filter_matches(filter, (const char *)next.topic.at)))
            return true;
    }
    return false;
}

void outbox_set_pauses(struct outbox *outbox, const struct text_list *pauses)
{
    struct flow *flow, *next;
    outbox->pauses = pauses->count ? pauses : NULL;
    HASH_ITER (hh, outbox->flows, flow, next) {
        flow->paused = false;
        flow_place(outbox, flow);
    }
}

uint64_t outbox_purge_flow(struct outbox *outbox, struct flow *flow)
{
    for (struct parcel *parcel = flow->parcels; parcel; parcel = parcel->next)
        parcel->begun = false;
    uint64_t count = flow_drop_waiting(outbox, flow, flow->last_id + 1);
    outbox->changes++;
    flow_place(outbox, flow);
    return count;
}

bool outbox_purge_one(struct outbox *outbox, struct flow *flow, uint64_t id, size_t bytes)
{
    struct parcel *parcel = NULL;
    struct tally one_shelved = {1, bytes};
    if (id <= flow->shelved_after_id)
        DL_SEARCH_SCALAR(flow->parcels, parcel, id, id);
    if (parcel) {
        flow_drop(outbox, parcel);
    } else if (id > flow->shelved_after_id && flow->shelved.messages && flow->shelved.bytes >= bytes) {
        outbox->shelf->erase(outbox->context, flow->number, id - 1, id);
        lose(&flow->shelved, one_shelved);
        flow_forget(outbox, flow, one_shelved);
    } else {
        return false;
    }
    outbox->changes++;
    flow_place(outbox, flow);
    return true;
}
