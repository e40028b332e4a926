/* Moves a backlog from Mosquitto's persistence to the journal at a start, and back at a stop if the operator asks. */
#include <inttypes.h>

#include "bridge/host/bridge.h"
#include "plain/host/persistence.h"

/* If the journal cannot take a backlog whole, it is safer where it is. */
static bool journal_is_sound(struct lanes *lanes)
{
    scribe_finish(lanes->scribe);
    const struct journal_status *status = journal_status(lanes->scribe->journal);
    return !status->error && !status->nameless;
}

static bool may_take_over(struct lanes *lanes)
{
    struct scribe *scribe = lanes->scribe;
    if (!disk_has_room(scribe->folder, 2 * (scribe->database_bytes + sqlite_store_bytes())))
        return false;
    return (scribe->journal || bridges_open_journal(lanes, false)) && journal_is_sound(lanes);
}

static struct bridge *bridge_to_fill(struct session *session)
{
    struct lanes *lanes = session->lanes;
    struct bridge *bridge = bridge_of(session->outlet);
    if (!bridge && (bridge = bridge_new(lanes, session_id(session), lanes->outlets->last_number + 1))) {
        bridge->outgoing = true;
        outlet_attach(&bridge->outlet, session);
    }
    if (bridge && bridge->outgoing && !outlet_is_journaled(&bridge->outlet)) {
        outlet_set_terms(&bridge->outlet, false, lanes->outlets->options.expiry / SECOND);
        bridge_save(bridge);
    }
    return bridge && bridge->outgoing ? bridge : NULL;
}

bool takeover_offer(struct session *session, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = session->lanes;
    struct bridges *bridges = lanes->bridges;
    uint64_t store_id = info->msg->store_id;
    /* A QoS 2 exchange that has begun must end under its packet id. */
    if (bridges->started || (info->sent && info->qos == 2))
        return false;
    if (bridges->takeover == TAKEOVER_UNTRIED || (bridges->takeover == TAKEOVER_GOES_ON && scribe_lags(lanes->scribe)))
        bridges->takeover =
            (bridges->takeover ? journal_is_sound(lanes) : may_take_over(lanes)) ? TAKEOVER_GOES_ON : TAKEOVER_GIVEN_UP;
    /* mosquitto.db has not been saved since an earlier run took this one. */
    struct bridge *bridge = bridge_of(session->outlet);
    bool had = bridge && store_id >= bridge->taken_before.first_id && store_id <= bridge->taken_before.last_id;
    if (!had && (bridges->takeover != TAKEOVER_GOES_ON || !(bridge = bridge_to_fill(session))))
        return false;
    bridge->taken_now.first_id = bridge->taken_now.first_id ? least(bridge->taken_now.first_id, store_id) : store_id;
    bridge->taken_now.last_id = most(bridge->taken_now.last_id, store_id);
    if (had)
        return true;
    /* Mosquitto takes whatever had no packet id for a Will. */
    struct mosquitto_entry_info taken = *info;
    taken.is_will &= info->qos > 0 && info->msg->source_id && *info->msg->source_id;
    outlet_take(&bridge->outlet, &taken, 0);
    bridge->taken_over_messages++;
    return true;
}

void takeover_end(struct bridge *bridge)
{
    struct store_ids ids = bridge->taken_now;
    struct journal_fact fact = {0, JOURNAL_TAKEN_OVER_FACT, .values = {ids.first_id, ids.last_id}};
    if (ids.last_id || bridge->taken_before.last_id)
        keeper_note(&bridge->outlet.keeper,
                    (struct journal_step){ids.last_id ? JOURNAL_SET : JOURNAL_UNSET, JOURNAL_SYNCED, .after_puts = true,
                                          .fact = fact},
                    NULL);
    /* The journal has them before the database can be written without them. */
    struct mosquitto *client = mosquitto_client(bridge->outlet.client_id);
    if (ids.last_id && journal_is_sound(bridge->outlet.lanes) && client)
        mosquitto_client_drop_taken(client);
    if (bridge->taken_over_messages)
        lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has taken over %" PRIu64 " message(s) from %s.", bridge_name(bridge),
                  bridge->taken_over_messages, database_name());
}

bool hand_back_all(struct lanes *lanes)
{
    if (lanes->bridges->options.hand_back == HAND_BACK_OFF || !hand_back_fits(lanes))
        return false;
    FOR_EACH_BRIDGE (lanes, bridge) {
        sender_recall(&bridge->sender);
        if (!bridge->displaced)
            courier_hand_back(&bridge->courier, &bridge->walks);
    }
    return !mosquitto_persistence_enabled();
}
