/* At a stop, puts an outbox in its session's own queue, where Mosquitto's persistence keeps it for stock Mosquitto. */
#include <inttypes.h>

#include "backlog/host/backlog.h"
#include "plain/host/courier.h"
#include "plain/host/persistence.h"

/* What mosquitto.db adds to a message and its place in a queue, with a client id of usual length. */
#define SAVED_HEAD_BYTES 100

struct handing_back {
    struct backlog_walk walk;
    struct courier *courier;
    bool ended, failed;
};

static bool hand_back_one(struct backlog_walk *walk, const struct backlog_item *item)
{
    struct handing_back *back = (struct handing_back *)walk;
    struct courier *courier = back->courier;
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
    courier->is_handing_back = true;
    if (!error)
        error = mosquitto_client_enqueue(mosquitto_client(courier->outlet->client_id), &msg);
    courier->is_handing_back = false;
    courier->handed_back_messages += !error && msg.qos > 0;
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

/* A save that fails for a backlog's sake would also lose what waits for other clients. */
bool hand_back_fits(const struct lanes *lanes)
{
    const char *folder = mosquitto_persistence_location();
    uint64_t bytes = lanes->scribe->database_bytes;
    if (!mosquitto_persistence_enabled())
        return sqlite_store_bytes() > 0;
    for (const struct outlet *each = lanes->outlets->by_id; each; each = each->by_id.next)
        bytes += each->keeper.outbox.all.bytes + each->keeper.outbox.all.messages * SAVED_HEAD_BYTES;
    return disk_has_room(folder && *folder ? folder : ".", bytes);
}

/* Stock Mosquitto applies its queue limits to what a persistence plugin restores. Copies in flight may come on top. */
static bool stock_would_restore(const struct courier *courier, const struct mosquitto *client)
{
    struct mosquitto_queue_limits limits;
    struct tally stored = courier->outlet->keeper.outbox.all;
    mosquitto_client_limits(client, &limits);
    for (const struct copy *copy = courier->copies; copy; copy = copy->next)
        gain(&stored, (struct tally){1, copy->parcel ? copy->parcel->body->bytes : 0});
    if (mosquitto_persistence_enabled() ||
        ((!limits.max_queued_messages || stored.messages <= (uint64_t)limits.max_queued_messages) &&
         (!limits.max_queued_bytes || stored.bytes <= limits.max_queued_bytes)))
        return true;
    lanes_log(MOSQ_LOG_ERR,
              "Stock Mosquitto would restore only a part of the backlog of bridge %s. "
              "Set max_queued_messages and max_queued_bytes to 0, here and there.",
              courier->outlet->client_id);
    return false;
}

/* A copy can stand for its original, once it no longer names it. But a persistence plugin has not been told of one at
 * QoS 1, and stock would not send one at QoS 2 again to a far end that has lost the session. */
static void settle_copies(struct courier *courier)
{
    bool suffice = mosquitto_persistence_enabled();
    for (const struct copy *copy = courier->copies; copy; copy = copy->next)
        suffice &= !copy->parcel || !copy->packet_id;
    if (!suffice)
        courier_recall(courier, NULL, NULL);
    courier_put_back_returned(courier);
    for (struct copy *copy = courier->copies; copy; copy = copy->next)
        if (copy->parcel)
            *copy->source = 0;
}

void courier_hand_back(struct courier *courier, struct backlog_walk **walks)
{
    struct outlet *outlet = courier->outlet;
    const struct mosquitto *client = mosquitto_client(outlet->client_id);
    struct handing_back back = {{&outlet->keeper, BACKLOG_MESSAGES_ALL, hand_back_one, .ended = hand_back_ended},
                                .courier = courier};
    if (!outlet->keeper.outbox.flows || outlet->keep_s == 0 || !client || !stock_would_restore(courier, client))
        return;
    settle_copies(courier);
    backlog_end_all(walks);
    backlog_begin(walks, &back.walk);
    /* Each job answers a page, unless the disk fails. */
    for (uint64_t jobs = 4 * outlet->keeper.outbox.all.messages + 4; !back.ended && jobs > 0; jobs--)
        scribe_finish(outlet->lanes->scribe);
    backlog_end_all(walks);
    courier->has_handed_back = !back.failed;
    courier->database_version = database_version();
}

static bool database_has_all(const struct courier *courier)
{
    if (mosquitto_persistence_enabled())
        return database_version() != courier->database_version;
    return sqlite_store_count(courier->outlet->client_id) >= (int64_t)courier->handed_back_messages;
}

void courier_end_hand_back(struct courier *courier)
{
    struct outlet *outlet = courier->outlet;
    uint64_t count = outlet->keeper.outbox.all.messages;
    if (count == 0)
        return;
    if (!courier->has_handed_back || !database_has_all(courier)) {
        lanes_log(MOSQ_LOG_ERR,
                  "Bridge %s could not hand its %" PRIu64 " message(s) back, so they stay in the journal. "
                  "That needs persistence true or SQLite persistence, and room on its disk.",
                  outlet->client_id, count);
        return;
    }
    courier_recall(courier, NULL, NULL);
    keeper_discard_all(&outlet->keeper);
    outlet_clear_retained(outlet);
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has handed %" PRIu64 " message(s) back to %s.", outlet->client_id, count,
              database_name());
}
