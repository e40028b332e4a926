/* What the journal keeps of a bridge, and the bridges that an earlier run left in it. */
#include "bridge/host/bridge.h"

enum {
    STORED_ORDINARY = 0x01,
    STORED_OUTGOING = 0x02
};

void bridge_save(struct bridge *bridge)
{
    struct outlet *outlet = &bridge->outlet;
    struct journal_step step = {
        JOURNAL_BRIDGE,
        .values = {outlet->number, (int64_t)bridge->stream, (int64_t)bridge->receiver.stream, (int64_t)bridge->far_run,
                   (outlet->ordinary ? STORED_ORDINARY : 0) | (bridge->outgoing ? STORED_OUTGOING : 0),
                   outlet->seen_at_s, outlet->keep_s},
    };
    if (outlet->lanes->scribe->durable)
        outlet_store_text(outlet, step, outlet->client_id, JOURNAL_PROMPT);
}

static bool found_bridge(struct lanes *lanes, const int64_t *values, const char *client_id)
{
    struct bridge *bridge = bridge_new(lanes, client_id, values[0]);
    if (!bridge)
        return false;
    bridge->stream = (uint64_t)values[1];
    bridge->receiver.stream = (uint64_t)values[2];
    bridge->far_run = (uint64_t)values[3];
    bridge->outlet.seen_at_s = values[5];
    bridge->outgoing = values[4] & STORED_OUTGOING;
    outlet_set_terms(&bridge->outlet, values[4] & STORED_ORDINARY, values[6]);
    return bridge->stream != 0;
}

static bool found(void *context, enum journal_record_kind kind, const int64_t *values, const char *text)
{
    struct lanes *lanes = context;
    if (kind == JOURNAL_FOUND_BRIDGE)
        return found_bridge(lanes, values, text);
    struct outlet *outlet = outlet_numbered(lanes->outlets, values[0]);
    if (!outlet)
        return false;
    if (kind == JOURNAL_FOUND_SESSION)
        return subscriptions_found_session(outlet, values, text);
    if (kind == JOURNAL_FOUND_SUBSCRIPTION)
        return subscriptions_found(outlet, values, text);
    if (kind == JOURNAL_FOUND_MARK)
        return receiver_restore_mark(&bridge_of(outlet)->receiver, (uint32_t)values[1], (uint64_t)values[2]);
    if (kind == JOURNAL_FOUND_FLOW) {
        struct tally shelved = {(uint64_t)values[3], (uint64_t)values[4]};
        lanes->counters.offered += shelved.messages;
        outlet->added_bytes += shelved.bytes;
        return outbox_restore(&outlet->outbox, (uint32_t)values[1], (uint64_t)values[2], shelved);
    }
    struct retained *entry = retained_find_or_add(&outlet->retained, (uint64_t)values[1]);
    if (entry) {
        entry->id = (uint64_t)values[2];
        entry->store_id = (uint64_t)values[3];
    }
    return true;
}

bool bridges_open_journal(struct lanes *lanes)
{
    struct journal_settings settings = {
        .headroom_bytes = offsetof(struct body, data), .context = lanes, .found = found, .done = outlet_step_done};
    if (!lanes->bridges->frame)
        lanes->bridges->frame = malloc(WIRE_FRAME_MAX_BYTES);
    if (!lanes->bridges->frame || !scribe_open(lanes->scribe, settings)) {
        bridge_free_all(lanes);
        return false;
    }
    /* It is not stored who published what, so a Will waits for all of it. */
    FOR_EACH_BRIDGE (lanes, bridge)
        for (size_t i = 0; i < PUBLISHER_BUCKETS && bridge->outlet.outbox.flows; i++)
            bridge->outlet.last_ids[i] = lanes->scribe->next_id - 1;
    return true;
}
