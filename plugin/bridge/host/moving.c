/* Moves a backlog from mosquitto.db to the journal at a start, and back at a stop if the operator asks. */
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "bridge/host/bridge.h"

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
    struct statvfs disk;
    /* A persistence plugin would have to be told of each message, and at a time when the journal is sure to have it. */
    if (mosquitto_persistence_plugin_file() || !*scribe->folder || statvfs(scribe->folder, &disk) != 0 ||
        (uint64_t)disk.f_bavail * disk.f_frsize < 2 * scribe->database_bytes)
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
    if (!bridge->taken_over_messages)
        return;
    /* Before mosquitto.db can be saved without them. */
    scribe_finish(bridge->outlet.lanes->scribe);
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has taken over %" PRIu64 " message(s) from mosquitto.db.",
              bridge_name(bridge), bridge->taken_over_messages);
}

struct handing_back {
    struct backlog_walk walk;
    bool ended, failed;
};

static bool hand_back_one(struct backlog_walk *walk, const struct backlog_item *item)
{
    struct handing_back *back = (struct handing_back *)walk;
    struct bridge *bridge = bridge_of(container_of(walk->keeper, struct outlet, keeper));
    const struct carried_message *message = &item->oldest;
    uint8_t *mapped = item->stream ? stream_map(item->stream) : NULL;
    struct mosquitto_base_msg msg = {
        .topic = (char *)message->topic.at,
        .payload = item->stream ? mapped : (void *)message->payload.at,
        .payloadlen = (uint32_t)message->payload.bytes,
        .qos = message->qos,
        .retain = message->retain,
        .expiry_time = item->expires_at_s,
    };
    int error = msg.payload ? MOSQ_ERR_SUCCESS : MOSQ_ERR_NOMEM;
    if (!error && message->properties.bytes)
        error =
            mosquitto_properties_unpack(message->properties.at, (uint32_t)message->properties.bytes, &msg.properties);
    bridge->outlet.lanes->bridges->handing_back = true;
    if (!error)
        error = mosquitto_client_enqueue(mosquitto_client(bridge->outlet.client_id), &msg);
    bridge->outlet.lanes->bridges->handing_back = false;
    back->failed |= error && error != MOSQ_ERR_ACL_DENIED;
    mosquitto_property_free_all(&msg.properties);
    if (mapped)
        stream_unmap(item->stream, mapped);
    return false;
}

static void hand_back_ended(struct backlog_walk *walk, bool whole)
{
    struct handing_back *back = (struct handing_back *)walk;
    back->ended = true;
    back->failed |= !whole;
}

static void hand_back(struct bridge *bridge)
{
    struct scribe *scribe = bridge->outlet.lanes->scribe;
    struct handing_back back = {
        .walk = {&bridge->outlet.keeper, BACKLOG_MESSAGES_ALL, hand_back_one, .ended = hand_back_ended}};
    sender_recall(&bridge->sender);
    courier_put_back_returned(&bridge->courier);
    backlog_end_all(&bridge->walks);
    backlog_begin(&bridge->walks, &back.walk);
    /* Each job answers a page, unless the disk fails. */
    for (uint64_t jobs = 4 * bridge->outlet.keeper.outbox.all.messages + 4; !back.ended && jobs > 0; jobs--)
        scribe_finish(scribe);
    backlog_end_all(&bridge->walks);
    bridge->handed_back = !back.failed;
}

static uint64_t database_file(void)
{
    struct stat about;
    return mosquitto_persistence_file() && stat(mosquitto_persistence_file(), &about) == 0 ? about.st_ino : 0;
}

void hand_back_all(struct lanes *lanes)
{
    if (lanes->bridges->options.hand_back == HAND_BACK_OFF)
        return;
    lanes->bridges->database_file = database_file();
    FOR_EACH_BRIDGE (lanes, bridge) {
        if (bridge->outlet.keeper.outbox.flows && !bridge->displaced && bridge->outlet.keep_s > 0 &&
            mosquitto_client(bridge->outlet.client_id))
            hand_back(bridge);
    }
}

/* A save writes a new file and renames it. */
void hand_back_end(struct bridge *bridge)
{
    struct bridges *bridges = bridge->outlet.lanes->bridges;
    uint64_t count = bridge->outlet.keeper.outbox.all.messages;
    if (bridges->options.hand_back == HAND_BACK_OFF || count == 0)
        return;
    if (!bridge->handed_back || database_file() == bridges->database_file) {
        lanes_log(MOSQ_LOG_ERR,
                  "Bridge %s could not hand its %" PRIu64 " message(s) back, so they stay in the journal. "
                  "That needs persistence true, and room for mosquitto.db.",
                  bridge->outlet.client_id, count);
        return;
    }
    courier_recall(&bridge->courier, NULL, NULL);
    keeper_discard_all(&bridge->outlet.keeper);
    outlet_clear_retained(&bridge->outlet);
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has handed %" PRIu64 " message(s) back to mosquitto.db.",
              bridge->outlet.client_id, count);
}
