/* Messages on their way into an outbox. */
#include "outbox/host/outlet.h"

/* A message has one flow, which must hold all that its key ties it to. Publishers share topics, so that is every
 * grouped message. Its key is that of the first keep_order filter. */
static uint64_t flow_key(const struct outlet *outlet, struct order_key key, const char *topic)
{
    const struct text_list *filters = &outlet->lanes->sched->options.rules.keep_order;
    if (!key.grouped)
        return key.topic;
    /* A journal of the first release has a flow for each filter or other topic, followed until it has drained. */
    const char *filter = filters_match(filters, topic);
    uint64_t own = filter ? ~order_hash(filter) : key.topic;
    return outbox_may_hold(&outlet->outbox, own, UINT64_MAX) ? own : ~order_hash(filters->items[0]);
}

static struct arrival arrival_of(const struct outlet *outlet, const struct mosquitto_entry_info *info)
{
    const struct message_class *class = class_of(outlet->lanes, info->msg);
    bool alone = !class->key.grouped;
    return (struct arrival){
        .key = flow_key(outlet, class->key, info->msg->topic),
        .large = class->lane == LANE_LARGE,
        .urgent = alone && class->urgent,
        .latest_only = alone && class->latest_only,
        .live_first = alone && filters_match(&outlet->lanes->outlets->options.live_first, info->msg->topic),
        .durable = info->qos > 0 && outlet_is_journaled(outlet),
    };
}

/* Returns a new reference, or NULL. All bridges that are offered a message share one copy. */
static struct body *body_for(struct outlet *outlet, const struct mosquitto_base_msg *msg)
{
    struct publish *publish = publish_of(outlet->lanes, msg);
    if (publish->body)
        return body_hold(publish->body);
    uint32_t length = packed_bytes(msg->properties);
    uint8_t *properties = length ? malloc(length) : NULL;
    struct carried_message message = {
        .topic = {(const uint8_t *)msg->topic, strlen(msg->topic)},
        .properties = {properties, length},
        .payload = {msg->payload, msg->payloadlen},
    };
    if (!length || (properties && !mosquitto_properties_pack(msg->properties, properties)))
        publish->body = body_of(outlet_memory(outlet), &message);
    free(properties);
    return publish->body ? body_hold(publish->body) : NULL;
}

/* With the spool full, only a connected bridge can have its publishers paused. Returns false to discard. */
static bool make_room(struct outlet *outlet, const struct mosquitto_entry_info *info, size_t sent_bytes)
{
    struct lanes *lanes = outlet->lanes;
    bool flows_freely = outlet->outbox.online && outlet->outbox.all.bytes < outlet->outbox.live_bytes + sent_bytes;
    if (flows_freely || scribe_has_room(lanes->scribe, info->msg->payloadlen))
        return true;
    if (info->qos == 0 || !outlet->outbox.online || lanes->memory->options.overflow == OVERFLOW_DROP)
        return false;
    struct session *publisher = publisher_of(info->msg);
    if (publisher)
        memory_pause_for_spool(publisher);
    outlet->has_paused_publishers = true;
    return true;
}

static void hold_publisher(struct lanes *lanes, const struct mosquitto_base_msg *msg, bool durable)
{
    const struct journal_status *status = journal_status(lanes->scribe->journal);
    bool lags = scribe_lags(lanes->scribe);
    struct session *publisher = durable || lags ? publisher_of(msg) : NULL;
    if (durable)
        lanes->outlets->synced_commit = status->gathering;
    if (durable && publisher)
        acks_await_commit(publisher, status->gathering);
    if (lags && publisher)
        memory_pause_for_commit(publisher, status->committed + 1);
}

static void add(struct outlet *outlet, const struct mosquitto_entry_info *info)
{
    const struct mosquitto_base_msg *msg = info->msg;
    if (msg->paged && !cache_check_now(&outlet->lanes->memory->spool->cache, msg->payload, msg->payloadlen)) {
        outlet_count_discards(outlet, DISCARD_DAMAGED, 1);
        return;
    }
    struct parcel *parcel = calloc(1, sizeof(*parcel));
    if (!parcel || !(parcel->body = body_for(outlet, msg))) {
        free(parcel);
        outlet_count_discards(outlet, DISCARD_NO_MEMORY, 1);
        return;
    }
    parcel->id = scribe_new_id(outlet->lanes->scribe);
    parcel->expires_at_s = msg->expiry_time;
    parcel->qos = info->qos;
    parcel->retain = info->retain;
    uint64_t *last_id = &outlet->last_ids[class_of(outlet->lanes, msg)->key.publisher % PUBLISHER_BUCKETS];
    if (info->is_will)
        parcel->after_id = *last_id;
    *last_id = parcel->id;

    struct arrival arrival = arrival_of(outlet, info);
    if (info->retain && !outlet_note_retained(outlet, msg, parcel->id, arrival.durable))
        arrival.live_first = false;
    size_t bytes = parcel->body->bytes;
    int64_t replaced = outbox_add(&outlet->outbox, parcel, &arrival);
    if (replaced < 0) {
        parcel_free(parcel);
        outlet_count_discards(outlet, DISCARD_NO_MEMORY, 1);
        return;
    }
    outlet->added_bytes += bytes;
    outlet_count_discards(outlet, DISCARD_SUPERSEDED, (uint64_t)replaced);
    hold_publisher(outlet->lanes, msg, arrival.durable);
}

void outlet_take(struct outlet *outlet, const struct mosquitto_entry_info *info, size_t sent_bytes)
{
    if (info->on_subscribe && outlet_has_retained(outlet, info->msg))
        return;
    outlet->session->counters.offered++;
    outlet->lanes->counters.offered++;
    /* The second is a line that another plugin logs to a bridged topic, about a message that is being sent. */
    if (!make_room(outlet, info, sent_bytes) || outlet->in_use)
        outlet_count_discards(outlet, DISCARD_OVERFLOW, 1);
    else
        add(outlet, info);
    if (outlet->outbox.online)
        mosquitto_client_wake(outlet->session->client);
}

uint64_t outlet_route_early(void *session, bool dup)
{
    struct lanes *lanes = ((struct session *)session)->lanes;
    if (lanes->outlets->journaled_count == 0)
        return 0;
    /* Its first copy may have come just now, on another connection. */
    if (dup)
        acks_await_commit(session, lanes->outlets->synced_commit);
    /* After a crash, a stored receipt may be for a message that the journal never got. */
    return journal_status(lanes->scribe->journal)->crashes + 1;
}
