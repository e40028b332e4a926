/* When room runs out, waiting messages make way for new ones. */
#include "outbox/flow.h"

/* What the shelf takes for a message beside its body, at most. */
#define SHELVED_EXTRA_BYTES 128
/* Finding the largest flow visits them all, so it then gives so much for each. */
#define BYTES_PER_VISIT 16

static uint64_t oldest_id(const struct flow *flow)
{
    const struct parcel *parcel = flow_oldest_unbegun(flow);
    return parcel ? parcel->id : flow->shelved_after_id + 1;
}

static bool can_give(const struct flow *flow)
{
    return flow_oldest_unbegun(flow) || flow->shelved.bytes > flow->owed_bytes;
}

void flow_rank(struct outbox *outbox, struct flow *flow)
{
    struct heap *heap = &outbox->expendable[flow->vital];
    if (flow->keep_newest && !heap_holds(heap, &flow->age) && can_give(flow))
        heap_push(heap, &flow->age, (int64_t)oldest_id(flow));
}

void flow_unrank(struct outbox *outbox, struct flow *flow)
{
    heap_remove(&outbox->expendable[flow->vital], &flow->age);
}

/* A flow's place in the heap is put right only when it comes to the top. */
static struct flow *oldest_expendable(struct outbox *outbox, bool vital)
{
    for (struct heap_node *node; (node = outbox->expendable[vital].least);) {
        struct flow *flow = container_of(node, struct flow, age);
        if (can_give(flow) && node->key == (int64_t)oldest_id(flow))
            return flow;
        flow_unrank(outbox, flow);
        flow_rank(outbox, flow);
    }
    return NULL;
}

static struct flow *largest_ordinary(const struct outbox *outbox)
{
    struct flow *largest = NULL;
    for (struct flow *flow = outbox->flows; flow; flow = flow->hh.next)
        if (!flow->vital && can_give(flow) &&
            (!largest || waiting_in(flow).bytes - flow->owed_bytes > waiting_in(largest).bytes - largest->owed_bytes))
            largest = flow;
    return largest;
}

/* One message from memory, or else up to `bytes` that the shelf is to erase. Returns how many bytes that frees. */
static uint64_t give(struct outbox *outbox, struct flow *flow, uint64_t bytes)
{
    struct parcel *parcel = flow_oldest_unbegun(flow);
    if (parcel) {
        bytes = parcel->body->bytes;
        flow_drop(outbox, parcel);
        outbox->shed_messages++;
        outbox->changes++;
    } else {
        bytes = least(bytes, flow->shelved.bytes - flow->owed_bytes);
        flow_set_owed(outbox, flow, flow->owed_bytes + bytes);
        flow_pay(outbox, flow);
    }
    flow_place(outbox, flow);
    return bytes;
}

static struct flow *next_to_give(struct outbox *outbox, const struct arrival *arrival, uint64_t *bytes)
{
    /* Or other topics would in time take the newest too. */
    bool may = arrival->keep_newest || arrival->vital || outbox->expendable_bytes > outbox->all.bytes / 2;
    struct flow *flow = may ? oldest_expendable(outbox, false) : NULL;
    if (flow || !arrival->vital)
        return flow;
    if (!(flow = largest_ordinary(outbox)))
        return oldest_expendable(outbox, true);
    *bytes = most(*bytes, (uint64_t)HASH_COUNT(outbox->flows) * BYTES_PER_VISIT);
    return flow;
}

bool outbox_make_way(struct outbox *outbox, const struct arrival *arrival, uint64_t bytes)
{
    struct flow *flow = flow_to_join(outbox, arrival->key, arrival->urgent);
    if (flow)
        flow_set_kind(outbox, flow, arrival, false);
    uint64_t available_bytes = arrival->vital ? outbox->all.bytes : outbox->expendable_bytes;
    if (available_bytes < outbox->owed_bytes + bytes)
        return false;
    uint64_t wanted_bytes = bytes + SHELVED_EXTRA_BYTES, given_bytes = 0;
    while (given_bytes < wanted_bytes) {
        uint64_t part_bytes = wanted_bytes - given_bytes;
        if (!(flow = next_to_give(outbox, arrival, &part_bytes)))
            break;
        given_bytes += give(outbox, flow, part_bytes);
    }
    return given_bytes >= bytes;
}
