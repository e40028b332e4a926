/* Messages on their way into an outbox. */
#include "outbox/host/outlet.h"
#include "outbox/spooled.h"

/* Kept for a connection that is being made, of what would not be kept for one that is down. */
#define HANDSHAKE_BYTES (256 << 10)

/* A message has one flow, which must hold all that its key ties it to. Publishers share topics, so that is every
 * grouped message. Its key is that of the first keep_order filter. */
static uint64_t flow_key(const struct outlet *outlet, struct order_key key, const char *topic)
{
    const struct text_list *filters = &outlet->lanes->sched->options.rules.keep_order;
    /* A flow from before a change of keep_order, or from the first release, is followed until it has drained. */
    if (!key.grouped || outbox_may_hold(&outlet->keeper.outbox, key.topic, UINT64_MAX))
        return key.topic;
    const char *filter = filters_match(filters, topic);
    uint64_t own = filter ? ~order_hash(filter) : key.topic;
    return outbox_may_hold(&outlet->keeper.outbox, own, UINT64_MAX) ? own : ~order_hash(filters->items[0]);
}

static struct arrival arrival_of(const struct outlet *outlet, const struct mosquitto_entry_info *info)
{
    const struct message_class *class = class_of(outlet->lanes, info->msg);
    const struct sched *sched = outlet->lanes->sched;
    struct order_key key = class->key;
    /* A reload may have taken its keep_order line away, while the group's flow still holds its topic. */
    if (sched->order_has_changed && filters_match(&sched->ever_in_order, info->msg->topic))
        key.grouped |= outbox_may_hold(&outlet->keeper.outbox, ~order_hash(sched->ever_in_order.items[0]), UINT64_MAX);
    bool alone = !key.grouped;
    return (struct arrival){
        .key = flow_key(outlet, key, info->msg->topic),
        .large = class->lane == LANE_LARGE,
        .urgent = alone && class->urgent,
        .latest_only = alone && class->latest_only,
        .live_first = alone && filters_match(&outlet->lanes->outlets->options.live_first, info->msg->topic),
        .durable = info->qos > 0 && outlet_is_journaled(outlet),
        .vital = class->urgent,
        .grouped = !alone,
        .keep_newest = class->keep_newest,
    };
}

static bool is_short_and_in_ram(const struct spool *spool, const struct mosquitto_base_msg *msg)
{
    const struct spool_buffer *buffer = buffer_at(spool, msg->payload);
    return buffer && buffer->stored_pages == 0 && msg->payloadlen <= JOURNAL_STREAMED_BYTES;
}

/* Returns a new reference, or NULL. All bridges that are offered a message share one copy. A payload in the spool is
 * left there, for the journal's thread to read. */
struct body *publish_body(struct lanes *lanes, const struct mosquitto_base_msg *msg)
{
    struct publish *publish = publish_of(lanes, msg);
    if (publish->body)
        return body_hold(publish->body);
    struct spool *spool = lanes->memory->spool;
    bool spooled = msg->paged && msg->payloadlen > 0 && !is_short_and_in_ram(spool, msg);
    uint32_t length = packed_bytes(msg->properties);
    uint8_t *properties = length ? malloc(length) : NULL;
    struct carried_message message = {
        .topic = {(const uint8_t *)msg->topic, strlen(msg->topic)},
        .properties = {properties, length},
        .payload = {spooled ? NULL : msg->payload, msg->payloadlen},
    };
    struct body *body = NULL;
    if (!length || (properties && !mosquitto_properties_pack(msg->properties, properties)))
        body = body_of(&lanes->memory->bridge_bytes, &message);
    free(properties);
    if (body && spooled && !(body->source = spooled_hold(spool, msg->payload, msg->payloadlen))) {
        body_release(body);
        return NULL;
    }
    publish->body = body;
    return body ? body_hold(body) : NULL;
}

/* Mosquitto takes a bridge for connected from when it has a socket, however long the far end leaves it unanswered. */
static bool is_only_for_a_connection(const struct outlet *outlet, const struct mosquitto_entry_info *info)
{
    struct mosquitto_bridge_terms terms;
    if (outlet->keeper.outbox.online || info->on_subscribe)
        return false;
    mosquitto_client_bridge_terms(outlet->session->client, &terms);
    return outlet->keep_s == 0 || (info->qos == 0 && !terms.queues_qos0);
}

void publish_await_journal(struct lanes *lanes, const struct mosquitto_base_msg *msg, bool durable)
{
    const struct journal_status *status = journal_status(lanes->scribe->journal);
    bool lags = scribe_lags(lanes->scribe);
    struct session *publisher = durable || lags ? publisher_of(msg) : NULL;
    if (durable)
        lanes->outlets->synced_commit = status->gathering;
    if (durable && publisher)
        acks_await_commit(publisher, status->gathering);
    if (lags && publisher)
        memory_pause_for_commit(publisher);
}

static void add(struct outlet *outlet, const struct mosquitto_entry_info *info, struct arrival arrival)
{
    const struct mosquitto_base_msg *msg = info->msg;
    struct outbox *outbox = &outlet->keeper.outbox;
    uint64_t id = journal_new_id(outlet->lanes->scribe->journal);
    struct parcel *parcel = parcel_new(&(struct parcel){
        id, info->is_will ? id - 1 : 0, msg->expiry_time, publish_body(outlet->lanes, msg),
        .author = author_of(class_of(outlet->lanes, msg)->key.publisher), .qos = info->qos, .retain = info->retain,
        .restores = info->on_subscribe && outlet->restores_retained && outlet_is_source_of(outlet, msg),
        .taken_at_ms = calendar_ms()});
    if (!parcel) {
        outlet_count_discards(outlet, DISCARD_NO_MEMORY, 1);
        return;
    }
    arrival.live_first &= !info->retain || outlet_can_note_retained(outlet, msg);
    size_t bytes = parcel->body->bytes;
    int64_t replaced = outbox_add(outbox, parcel, &arrival);
    outlet_count_discards(outlet, DISCARD_SUPERSEDED, (uint64_t)(replaced < 0 ? -1 - replaced : replaced));
    if (replaced < 0) {
        parcel_free(parcel);
        outlet_count_discards(outlet, DISCARD_NO_MEMORY, 1);
        return;
    }
    if (info->retain)
        outlet_note_retained(outlet, msg, id, arrival.durable);
    outlet->added_bytes += bytes;
    if (msg->expiry_time)
        outlet_expire_soon(outlet);
    publish_await_journal(outlet->lanes, msg, arrival.durable);
}

void outlet_take(struct outlet *outlet, const struct mosquitto_entry_info *info, size_t sent_bytes)
{
    const struct outbox *outbox = &outlet->keeper.outbox;
    if (info->on_subscribe && outlet_has_retained(outlet, info->msg))
        return;
    outlet->session->counters.offered++;
    outlet->lanes->counters.offered++;
    bool unwanted =
        is_only_for_a_connection(outlet, info) && outbox->all.bytes + info->msg->payloadlen > HANDSHAKE_BYTES;
    struct arrival arrival = arrival_of(outlet, info);
    /* The second is a line that another plugin logs to a bridged topic, about a message that is being sent. */
    if (!info->restored && (unwanted || outlet->in_use || !outlet_make_room(outlet, info, &arrival, sent_bytes)))
        outlet_count_discards(outlet, DISCARD_OVERFLOW, 1);
    else
        add(outlet, info, arrival);
    if (outbox->online)
        mosquitto_client_wake(outlet->session->client);
}

bool outlet_add_again(struct outlet *outlet, struct parcel *parcel)
{
    struct lanes *lanes = outlet->lanes;
    struct carried_message message;
    if (!body_read(parcel->body, &message))
        return false;
    struct mosquitto_base_msg msg = {
        .topic = (char *)message.topic.at, .payloadlen = (uint32_t)message.payload.bytes, .source_id = ""};
    struct arrival arrival = arrival_of(outlet, &(struct mosquitto_entry_info){&msg, .qos = parcel->qos});
    publish_end(lanes);
    /* It is older than what waits, so it replaces nothing and has no claim to go ahead. */
    arrival.latest_only = arrival.live_first = false;
    size_t bytes = parcel->body->bytes;
    if (outbox_add(&outlet->keeper.outbox, parcel, &arrival) < 0)
        return false;
    outlet->added_bytes += bytes;
    lanes->counters.offered++;
    if (outlet->session)
        outlet->session->counters.offered++;
    outlet_expire_soon(outlet);
    if (outlet->keeper.outbox.online)
        mosquitto_client_wake(outlet->session->client);
    return true;
}

uint64_t outlet_route_early(void *session, bool dup)
{
    struct lanes *lanes = ((struct session *)session)->lanes;
    if (lanes->outlets->journaled_count == 0)
        return 0;
    /* Its first copy may have come just now, on another connection. */
    if (dup && lanes->scribe->journal)
        acks_await_commit(session, lanes->outlets->synced_commit);
    /* After a crash, a stored receipt may be for a message that the journal never got. A transform makes one late. */
    return lanes->scribe->journal ? journal_status(lanes->scribe->journal)->crashes + 1 : 1;
}
