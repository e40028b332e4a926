#include "mqtt.h"
#include "reading.h"

#include <string.h>

enum {
    VARINT_MAX_BYTES = 4,
    VARINT_MORE = 0x80,
    CLEAN_START = 0x02,
    RESERVED_FLAGS = 0x02, /* of PUBREL and SUBSCRIBE */
    PROPERTY_SESSION_EXPIRY = 0x11,
    PROPERTY_RECEIVE_MAXIMUM = 0x21,
    PROPERTY_USER = 0x26,
    /* The lab limits topics to 256 bytes, and names and threshold_l to 64. */
    BODY_MAX_BYTES = 512,
};

static uint8_t *put_u16(uint8_t *out, size_t value)
{
    *out++ = (uint8_t)(value >> 8);
    *out++ = (uint8_t)value;
    return out;
}

static uint8_t *put_text(uint8_t *out, const char *text)
{
    size_t length = strlen(text);
    return mempcpy(put_u16(out, length), text, length);
}

static uint8_t *put_varint(uint8_t *out, size_t value)
{
    for (; value >= VARINT_MORE; value >>= 7)
        *out++ = (uint8_t)(value | VARINT_MORE);
    *out++ = (uint8_t)value;
    return out;
}

/* Returns the bytes that it took: 0 if more are needed, -1 if it is too long. */
static int get_varint(const uint8_t *bytes, size_t length, size_t *value)
{
    *value = 0;
    for (int i = 0; i < VARINT_MAX_BYTES; i++) {
        if ((size_t)i == length)
            return 0;
        *value |= (size_t)(bytes[i] & (VARINT_MORE - 1)) << (7 * i);
        if (!(bytes[i] & VARINT_MORE))
            return i + 1;
    }
    return -1;
}

/* With no stamp, the payload is part of the body. */
static void send_packet(struct transport *out, int first_byte, const uint8_t *body, const uint8_t *body_end,
                        const struct stamp *stamp, size_t payload_bytes)
{
    size_t body_bytes = (size_t)(body_end - body);
    uint8_t header[1 + VARINT_MAX_BYTES] = {(uint8_t)first_byte};
    size_t header_bytes = (size_t)(put_varint(header + 1, body_bytes + payload_bytes) - header);
    size_t length = header_bytes + body_bytes + payload_bytes;
    uint8_t *payload = mempcpy(mempcpy(transport_reserve(out, length), header, header_bytes), body, body_bytes);
    if (stamp)
        payload_write(payload, payload_bytes, stamp);
    transport_commit(out, length);
}

static uint8_t *put_connect_properties(uint8_t *out, const struct mqtt_session *session)
{
    uint8_t properties[BODY_MAX_BYTES];
    uint8_t *end = properties;
    if (session->persistent) {
        *end++ = PROPERTY_SESSION_EXPIRY;
        end = put_u16(put_u16(end, UINT16_MAX), UINT16_MAX);
    }
    if (session->receive_maximum) {
        *end++ = PROPERTY_RECEIVE_MAXIMUM;
        end = put_u16(end, session->receive_maximum);
    }
    if (*session->threshold_l) {
        *end++ = PROPERTY_USER;
        end = put_text(put_text(end, "threshold_l"), session->threshold_l);
    }
    size_t length = (size_t)(end - properties);
    return mempcpy(put_varint(out, length), properties, length);
}

void mqtt_send_connect(struct transport *out, const struct mqtt_session *session, const char *client_id)
{
    uint8_t body[BODY_MAX_BYTES];
    uint8_t *end = put_text(body, "MQTT");
    *end++ = session->version_5 ? 5 : 4;
    *end++ = session->persistent ? 0 : CLEAN_START;
    end = put_u16(end, session->keepalive_s);
    if (session->version_5)
        end = put_connect_properties(end, session);
    send_packet(out, MQTT_CONNECT << 4, body, put_text(end, client_id), NULL, 0);
}

void mqtt_send_subscribe(struct transport *out, bool version_5, uint16_t packet_id, const char *filter, int qos)
{
    uint8_t body[BODY_MAX_BYTES];
    uint8_t *end = put_u16(body, packet_id);
    if (version_5)
        *end++ = 0;
    end = put_text(end, filter);
    *end++ = (uint8_t)qos;
    send_packet(out, MQTT_SUBSCRIBE << 4 | RESERVED_FLAGS, body, end, NULL, 0);
}

void mqtt_send_publish(struct transport *out, bool version_5, const struct mqtt_publish *publish,
                       const struct stamp *stamp)
{
    uint8_t body[BODY_MAX_BYTES + READING_MAX_BYTES];
    uint8_t *end = put_text(body, publish->topic);
    if (publish->qos)
        end = put_u16(end, publish->packet_id);
    if (version_5)
        *end++ = 0;
    if (publish->payload_bytes == 0)
        end += reading_write((char *)end, stamp);
    send_packet(out, MQTT_PUBLISH << 4 | publish->qos << 1, body, end, publish->payload_bytes ? stamp : NULL,
                publish->payload_bytes);
}

void mqtt_send_ack(struct transport *out, enum mqtt_type type, uint16_t packet_id)
{
    uint8_t body[2];
    send_packet(out, (int)type << 4 | (type == MQTT_PUBREL ? RESERVED_FLAGS : 0), body, put_u16(body, packet_id), NULL,
                0);
}

void mqtt_send_empty(struct transport *out, enum mqtt_type type)
{
    uint8_t body[1] = {0};
    send_packet(out, (int)type << 4, body, body, NULL, 0);
}

/* Returns the bytes that the head takes, fixed header included: 0 if more are needed, -1 if it is malformed. */
static ssize_t find_head(const uint8_t *bytes, size_t length, struct mqtt_head *head)
{
    size_t body_bytes = 0;
    int varint_bytes = get_varint(bytes + 1, length - 1, &body_bytes);
    if (varint_bytes <= 0)
        return varint_bytes;
    size_t header_bytes = 1 + (size_t)varint_bytes;
    size_t wanted = smaller(header_bytes + body_bytes, MQTT_HEAD_BYTES);
    if (length < wanted)
        return 0;
    *head = (struct mqtt_head){.type = bytes[0] >> 4,
                               .flags = bytes[0] & 0x0f,
                               .bytes = bytes + header_bytes,
                               .length = wanted - header_bytes,
                               .tail_bytes = header_bytes + body_bytes - wanted};
    return (ssize_t)wanted;
}

bool mqtt_read(struct mqtt_reader *reader, const uint8_t *bytes, size_t length, const struct mqtt_handlers *handlers,
               void *context)
{
    while (length) {
        size_t taken = smaller(length, reader->tail_left_bytes);
        if (taken) {
            reader->tail_left_bytes -= taken;
            handlers->tail(context, bytes, taken, !reader->tail_left_bytes);
        } else {
            /* A head is copied only when a read has split it. */
            struct mqtt_head head;
            size_t held = reader->partial_length;
            ssize_t head_bytes = held ? 0 : find_head(bytes, length, &head);
            if (!head_bytes) {
                size_t copied = smaller(length, MQTT_HEAD_BYTES - held);
                memcpy(reader->partial + held, bytes, copied);
                reader->partial_length += copied;
                head_bytes = find_head(reader->partial, reader->partial_length, &head);
            }
            if (head_bytes <= 0)
                return head_bytes == 0;
            taken = (size_t)head_bytes - held;
            reader->partial_length = 0;
            reader->tail_left_bytes = head.tail_bytes;
            handlers->head(context, &head);
        }
        bytes += taken;
        length -= taken;
    }
    return true;
}

bool mqtt_parse_publish(const struct mqtt_head *head, bool version_5, struct mqtt_publish *publish)
{
    if (head->length < 2)
        return false;
    publish->qos = head->flags >> 1 & 3;
    publish->topic = (const char *)head->bytes + 2;
    publish->topic_length = mqtt_u16(head->bytes);
    size_t at = 2 + publish->topic_length + (publish->qos ? 2 : 0);
    if (at > head->length)
        return false;
    publish->packet_id = publish->qos ? mqtt_u16(head->bytes + at - 2) : 0;
    if (version_5) {
        size_t property_bytes = 0;
        int varint_bytes = get_varint(head->bytes + at, head->length - at, &property_bytes);
        if (varint_bytes <= 0 || property_bytes > head->length - at - (size_t)varint_bytes)
            return false;
        at += (size_t)varint_bytes + property_bytes;
    }
    publish->payload = head->bytes + at;
    publish->payload_in_head_bytes = head->length - at;
    publish->payload_bytes = publish->payload_in_head_bytes + head->tail_bytes;
    return true;
}
