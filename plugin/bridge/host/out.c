#include <xxhash.h>

#include "bridge/host/bridge.h"

/* An ordinary far end is handed the outbox a little at a time, so that the rest stays on disk. */
#define HAND_BACK_MESSAGES 64
#define HAND_BACK_BYTES (1 << 20)
/* A refused message is kept for the operator up to this size, and beyond it without its payload. */
#define SET_ASIDE_MAX_BYTES (64 << 10)

/* The parcel as the broker knew it. The caller frees its properties. */
static enum fate unpack(const struct bridge *bridge, const struct parcel *parcel, struct carried_message *stored,
                        struct mosquitto_base_msg *msg)
{
    *msg = (struct mosquitto_base_msg){.qos = parcel->qos, .expiry_time = parcel->expires_at_s};
    if (parcel->expires_at_s && time(NULL) > parcel->expires_at_s)
        return FATE_EXPIRED;
    if (parcel->qos > 2 || !body_read(parcel->body, stored) ||
        (stored->properties.bytes &&
         mosquitto_properties_unpack(stored->properties.at, (uint32_t)stored->properties.bytes, &msg->properties)))
        return FATE_DAMAGED;
    msg->topic = (char *)stored->topic.at;
    msg->payload = stored->payload.bytes ? (void *)stored->payload.at : NULL;
    msg->payloadlen = (uint32_t)stored->payload.bytes;
    msg->retain = parcel->retain;

    /* A newer value may have gone ahead, and this one must not replace it. */
    if (msg->retain && filters_match(&bridge->outlet.lanes->outlets->options.live_first, msg->topic)) {
        const struct retained *newest = retained_find(bridge->outlet.retained, order_hash(msg->topic));
        msg->retain = !newest || newest->id <= parcel->id;
    }
    return FATE_DELIVERED;
}

/* `outgoing` holds the stored message. Whatever has changed is copied, for it lasts only as long as this call. */
static int keep_outgoing(void *context, const struct mosquitto_base_msg *msg)
{
    struct outgoing *outgoing = context;
    struct carried_message *message = &outgoing->message;
    bool new_payload =
        msg->payloadlen != message->payload.bytes || (msg->payloadlen && msg->payload != message->payload.at);
    message->qos = msg->qos;
    message->retain = msg->retain;
    if (!new_payload && !msg->properties && (const uint8_t *)msg->topic == message->topic.at) {
        message->properties.bytes = 0;
        return MOSQ_ERR_SUCCESS;
    }
    size_t topic_bytes = strlen(msg->topic), property_bytes = packed_bytes(msg->properties);
    uint8_t *at = outgoing->copy = malloc(topic_bytes + property_bytes + (new_payload ? msg->payloadlen : 0) + 1);
    if (!at || (property_bytes && mosquitto_properties_pack(msg->properties, at + topic_bytes)))
        return MOSQ_ERR_NOMEM;
    message->topic = (struct span){memcpy(at, msg->topic, topic_bytes + !property_bytes), topic_bytes};
    message->properties = (struct span){at + topic_bytes, property_bytes};
    if (new_payload) {
        message->payload = (struct span){at + topic_bytes + property_bytes, msg->payloadlen};
        if (msg->payloadlen)
            memcpy(at + topic_bytes + property_bytes, msg->payload, msg->payloadlen);
        outgoing->edition = XXH3_64bits(msg->payload, msg->payloadlen);
    }
    return MOSQ_ERR_SUCCESS;
}

static enum fate fate_of(int error)
{
    return error == MOSQ_ERR_SUCCESS ? FATE_DELIVERED : error == MOSQ_ERR_NOMEM ? FATE_NO_MEMORY : FATE_DENIED;
}

static enum fate prepare(void *context, const struct parcel *parcel, struct outgoing *outgoing)
{
    struct bridge *bridge = context;
    struct carried_message *message = &outgoing->message;
    struct mosquitto_base_msg msg;
    enum fate fate = unpack(bridge, parcel, message, &msg);
    if (fate == FATE_DELIVERED)
        fate = fate_of(mosquitto_client_outgoing(bridge->outlet.session->client, &msg, keep_outgoing, outgoing));
    mosquitto_property_free_all(&msg.properties);
    if (fate != FATE_DELIVERED)
        return fate;
    message->will = parcel->after_id != 0;
    if (parcel->expires_at_s)
        message->expiry_s = (uint32_t)later(parcel->expires_at_s - time(NULL), 1);

    /* The far end checks its own limits, but does not know of bridge_max_packet_size. */
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(bridge->outlet.session->client, &terms);
    bool fits = !terms.maximum_packet_size || carried_message_bytes(message) < terms.maximum_packet_size;
    return fits && message->topic.bytes > 0 && message->topic.bytes <= UINT16_MAX ? FATE_DELIVERED : FATE_REFUSED;
}

static void set_aside(struct bridge *bridge, const struct parcel *parcel, struct carried_message message,
                      uint8_t reason)
{
    bridge->counters.refused_messages++;
    bridge->refused_reason = reason;
    report_note_topic(bridge->refused_topic, message.topic);
    bridge_review_soon(bridge);
    if (!bridge->outlet.lanes->scribe->durable)
        return;
    if (parcel->body->bytes > SET_ASIDE_MAX_BYTES)
        message.payload.bytes = message.properties.bytes = 0;
    struct body *body = body_of(outlet_memory(&bridge->outlet), &message);
    struct journal_step step = {JOURNAL_SET_ASIDE,
                                .values = {bridge->outlet.number, (int64_t)parcel->id, reason, time(NULL)}};
    if (body)
        outlet_store(&bridge->outlet, step, body, JOURNAL_LAZY);
    body_release(body);
}

static void count_delivered(struct counters *counters, enum lane lane, size_t payload_bytes)
{
    counters->delivered++;
    gain(&counters->sent[lane], (struct tally){1, payload_bytes});
}

static void finished(void *context, const struct parcel *parcel, enum fate fate, uint8_t reason)
{
    static const enum discard_reason discards[] = {
        [FATE_EXPIRED] = DISCARD_EXPIRED,     [FATE_DENIED] = DISCARD_DENIED,   [FATE_DAMAGED] = DISCARD_DAMAGED,
        [FATE_NO_MEMORY] = DISCARD_NO_MEMORY, [FATE_REFUSED] = DISCARD_REFUSED,
    };
    struct bridge *bridge = context;
    struct lanes *lanes = bridge->outlet.lanes;
    struct carried_message message = {0};
    bool readable = body_read(parcel->body, &message);
    if (fate == FATE_DELIVERED) {
        enum lane lane = message.payload.bytes > lanes->sched->options.rules.threshold_bytes ? LANE_LARGE : LANE_SMALL;
        count_delivered(&lanes->counters, lane, message.payload.bytes);
        count_delivered(&bridge->outlet.session->counters, lane, message.payload.bytes);
        bridge->counters.sent_messages++;
        bridge->counters.sent_bytes += carried_message_bytes(&message);
        return;
    }
    outlet_count_discards(&bridge->outlet, discards[fate], 1);
    if (fate == FATE_REFUSED)
        set_aside(bridge, parcel, message, reason);
    /* It is offered again at the next connection, when the reason may be gone. */
    struct retained *entry = parcel->retain && readable
                                 ? retained_find(bridge->outlet.retained, order_hash((const char *)message.topic.at))
                                 : NULL;
    if (entry && entry->id == parcel->id)
        outlet_forget_retained(&bridge->outlet, entry);
}

const struct sender_hooks bridge_sender_hooks = {prepare, finished};

static bool session_wants_more(const struct session *session, const struct parcel *parcel)
{
    struct tally waiting = session_waiting(session);
    struct session_limits limits = session_limits(session);
    return waiting.messages < HAND_BACK_MESSAGES && waiting.bytes < HAND_BACK_BYTES &&
           allowance_place(&session->sched->allowance, &limits, parcel->qos > 0) != ACCOUNT_REFUSED;
}

static void hand_back_one(struct bridge *bridge, struct parcel *parcel)
{
    struct session *session = bridge->outlet.session;
    struct carried_message stored;
    struct mosquitto_base_msg msg;
    outbox_take(&bridge->outlet.outbox, parcel);
    enum fate fate = unpack(bridge, parcel, &stored, &msg);
    bridge->outlet.in_use = bridge->handing_back = true;
    if (fate == FATE_DELIVERED)
        fate = fate_of(mosquitto_client_enqueue(session->client, &msg));
    bridge->outlet.in_use = bridge->handing_back = false;
    mosquitto_property_free_all(&msg.properties);
    if (fate == FATE_DELIVERED) {
        /* The session has counted it again. */
        session->counters.offered--;
        session->lanes->counters.offered--;
    } else {
        finished(bridge, parcel, fate, 0);
    }
    outbox_finish(&bridge->outlet.outbox, parcel);
}

static struct parcel *next_to_hand_back(struct outbox *outbox)
{
    outbox_unpark(outbox, FLOW_LIVE);
    outbox_unpark(outbox, FLOW_BULK);
    outbox_end_turn(outbox, FLOW_BULK);
    struct parcel *live = outbox_peek(outbox, FLOW_LIVE);
    return live ? live : outbox_peek(outbox, FLOW_BULK);
}

void bridge_hand_back(struct bridge *bridge)
{
    struct outbox *outbox = &bridge->outlet.outbox;
    for (int count = 0; outbox->flows; count++) {
        struct parcel *parcel = next_to_hand_back(outbox);
        if (!parcel || !session_wants_more(bridge->outlet.session, parcel))
            break;
        if (count == HAND_BACK_MESSAGES) {
            bridge_review_soon(bridge);
            break;
        }
        hand_back_one(bridge, parcel);
    }
    outbox_prefetch(outbox);
    if (!outbox->flows && bridge->outlet.retained) {
        retained_clear(&bridge->outlet.retained);
        outlet_store_clearing(&bridge->outlet, JOURNAL_CLEAR_RETAINED);
    }
}
