/* What the journal keeps of a bridge, and the bridges that an earlier run left in it. */
#include <inttypes.h>

#include "aside/host/aside.h"
#include "bridge/host/bridge.h"
#include "transform/host/transform.h"

void bridge_save(struct bridge *bridge)
{
    struct outlet *outlet = &bridge->outlet;
    uint64_t flags = (bridge->ordinary ? JOURNAL_ORDINARY : 0) | (bridge->outgoing ? JOURNAL_OUTGOING : 0) |
                     (bridge->courier.ids_may_be_held ? JOURNAL_IDS_MAY_BE_HELD : 0);
    struct journal_step step = {JOURNAL_SET, JOURNAL_PROMPT,
                                .fact = {0, JOURNAL_BRIDGE_FACT,
                                         .values = {bridge->stream, bridge->receiver.known->stream, bridge->far_run,
                                                    flags, (uint64_t)outlet->seen_at_s, (uint64_t)outlet->keep_s}}};
    if (!outlet->lanes->scribe->durable)
        return;
    bridge->unsaved = !keeper_note(&outlet->keeper, step, outlet->client_id);
    step.fact = (struct journal_fact){.kind = JOURNAL_OWNER_FACT};
    bridge->unsaved |= bridge->owner && !keeper_note(&outlet->keeper, step, bridge->owner);
    if (bridge->unsaved)
        bridge_review_soon(bridge);
}

static bool found_bridge(struct lanes *lanes, const struct journal_fact *fact, const char *client_id)
{
    const uint64_t *values = fact->values;
    struct bridge *bridge = bridge_new(lanes, client_id, fact->bridge);
    if (!bridge)
        return false;
    bridge->stream = values[0];
    bridge->receiver.known->stream = values[1];
    bridge->far_run = values[2];
    bridge->outgoing = values[3] & JOURNAL_OUTGOING;
    bridge->courier.ids_may_be_held = values[3] & JOURNAL_IDS_MAY_BE_HELD;
    bridge->outlet.seen_at_s = (int64_t)values[4];
    bridge->ordinary = values[3] & JOURNAL_ORDINARY;
    outlet_set_terms(&bridge->outlet, bridge->ordinary && !bridge->outgoing, (int64_t)values[5]);
    return true;
}

static bool found_fact(void *context, const struct journal_fact *fact, const char *text)
{
    struct lanes *lanes = context;
    struct outlet *outlet = outlet_numbered(lanes->outlets, fact->bridge);
    struct retained *entry;
    bool taken;
    if (intakes_found_fact(lanes->transforms, fact, text, &taken))
        return taken;
    if (aside_found_fact(lanes->aside, fact))
        return true;
    switch (fact->kind) {
    case JOURNAL_BRIDGE_FACT:
        return found_bridge(lanes, fact, text);
    case JOURNAL_OWNER_FACT:
        return bridge_set_owner(bridge_of(outlet), text);
    case JOURNAL_SESSION_FACT:
        return subscriptions_found_session(outlet, fact->values, text);
    case JOURNAL_SUBSCRIPTION_FACT:
        return subscriptions_found(outlet, fact->values, text);
    case JOURNAL_MARK_FACT:
        position_found_mark(&bridge_of(outlet)->position, fact);
        return true;
    case JOURNAL_PAUSE_FACT:
        return bridge_pause(bridge_of(outlet), text, true);
    case JOURNAL_TAKEN_OVER_FACT:
        bridge_of(outlet)->taken_before = (struct store_ids){fact->values[0], fact->values[1]};
        return true;
    case JOURNAL_RETAINED_FACT:
        if ((entry = retained_find_or_add(&outlet->retained, fact->key, &lanes->scribe->state))) {
            entry->id = fact->values[0];
            entry->store_id = fact->values[1];
        }
        return true;
    default:
        return true;
    }
}

static bool found_flow(void *context, const struct journal_flow *flow)
{
    struct lanes *lanes = context;
    struct outlet *outlet = outlet_numbered(lanes->outlets, flow->bridge);
    bool taken;
    if (intakes_found_flow(lanes->transforms, flow, &taken))
        return taken;
    if (aside_found_flow(lanes->aside, flow) || position_found_flow(&bridge_of(outlet)->position, flow) ||
        flow->number >= FLOW_NUMBERS)
        return true;
    lanes->counters.offered += flow->tally.messages;
    outlet->added_bytes += flow->tally.bytes;
    return keeper_restore(&outlet->keeper, flow);
}

static void found_damage(void *context, uint64_t number, uint64_t messages)
{
    struct lanes *lanes = context;
    struct outlet *outlet = outlet_numbered(lanes->outlets, number);
    lanes->counters.offered += messages;
    lanes->counters.discarded[DISCARD_DAMAGED] += messages;
    if (outlet)
        outlet->discarded_messages += messages;
    lanes_log(MOSQ_LOG_ERR, "The bridge journal is damaged: %" PRIu64 " message(s) for %s are lost.", messages,
              outlet ? outlet->client_id : "a bridge");
}

bool bridges_open_journal(struct lanes *lanes, bool exists)
{
    const struct journal_finder finder = {lanes, found_fact, found_flow, found_damage};
    if (!scribe_open(lanes->scribe, exists ? &finder : NULL)) {
        bridge_free_all(lanes);
        return false;
    }
    lanes->outlets->last_number = journal_status(lanes->scribe->journal)->last_bridge;
    return true;
}
