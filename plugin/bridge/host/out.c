#include <xxhash.h>

#include "aside/host/aside.h"
#include "bridge/host/bridge.h"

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

/* ACLs and plugins may look at the payload, and a plugin may make another of it. */
static enum fate pass_checks(struct bridge *bridge, const struct parcel *parcel, struct mosquitto_base_msg *msg,
                             struct outgoing *outgoing)
{
    struct journal_stream *stream = parcel->body->stream;
    uint8_t *mapped = stream ? stream_map(stream) : NULL;
    if (stream && !mapped)
        return FATE_NO_MEMORY;
    if (stream)
        outgoing->message.payload.at = msg->payload = mapped;
    enum fate fate = fate_of(mosquitto_client_outgoing(bridge->outlet.session->client, msg, keep_outgoing, outgoing));
    if (!stream)
        return fate;
    if (outgoing->message.payload.at == mapped)
        outgoing->message.payload.at = NULL;
    else if (!stream_matches(stream, 0, mapped, stream->bytes))
        fate = FATE_DAMAGED;
    stream_unmap(stream, mapped);
    return fate;
}

static enum fate prepare(void *context, const struct parcel *parcel, struct outgoing *outgoing)
{
    struct bridge *bridge = context;
    struct carried_message *message = &outgoing->message;
    struct mosquitto_base_msg msg;
    enum fate fate = outlet_unpack(&bridge->outlet, parcel, message, &msg);
    if (fate == FATE_DELIVERED)
        fate = pass_checks(bridge, parcel, &msg, outgoing);
    mosquitto_property_free_all(&msg.properties);
    if (fate != FATE_DELIVERED)
        return fate;
    message->will = parcel->after_id != 0;
    if (bridge->connection.tells_ages && parcel->taken_at_ms && parcel->taken_at_ms < bridge->connection.began_at_ms)
        message->age_ms = (uint32_t)earlier(bridge->connection.began_at_ms - parcel->taken_at_ms, UINT32_MAX);
    if (parcel->expires_at_s)
        message->expiry_s = (uint32_t)later(parcel->expires_at_s - time(NULL), 1);

    /* The far end checks its own limits, but does not know of bridge_max_packet_size. */
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(bridge->outlet.session->client, &terms);
    bool fits = !terms.maximum_packet_size || carried_message_bytes(message) < terms.maximum_packet_size;
    return fits && message->topic.bytes > 0 && message->topic.bytes <= UINT16_MAX ? FATE_DELIVERED : FATE_REFUSED;
}

static void count_delivered(struct counters *counters, enum lane lane, size_t payload_bytes)
{
    counters->delivered++;
    gain(&counters->sent[lane], (struct tally){1, payload_bytes});
}

static void finished(void *context, const struct parcel *parcel, enum fate fate, uint8_t reason)
{
    struct bridge *bridge = context;
    struct lanes *lanes = bridge->outlet.lanes;
    struct carried_message message = {0};
    body_read(parcel->body, &message);
    if (fate == FATE_DELIVERED) {
        enum lane lane = message.payload.bytes > lanes->sched->options.rules.threshold_bytes ? LANE_LARGE : LANE_SMALL;
        count_delivered(&lanes->counters, lane, message.payload.bytes);
        if (bridge->outlet.session)
            count_delivered(&bridge->outlet.session->counters, lane, message.payload.bytes);
        bridge->counters.sent_messages++;
        bridge->counters.sent_bytes += carried_message_bytes(&message);
        return;
    }
    if (fate == FATE_REFUSED && message.topic.at)
        ordinary_note_refusal(bridge, parcel, (const char *)message.topic.at, reason);
    outlet_count_unsent(&bridge->outlet, parcel, fate);
    if (fate != FATE_REFUSED)
        return;
    bridge->counters.refused_messages++;
    bridge->refused_reason = reason;
    report_note_topic(bridge->refused_topic, message.topic);
    bridge_review_soon(bridge);
    outlet_set_aside(&bridge->outlet, parcel, reason);
    aside_put(lanes, bridge->outlet.client_id, 0, parcel, ASIDE_FAR_END, refusal_text(reason));
}

const struct sender_hooks bridge_sender_hooks = {prepare, finished};
