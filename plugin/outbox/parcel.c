#include "outbox/parcel.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "outbox/spooled.h"
#include "outbox/window.h"

struct body *body_adopt(size_t *total_bytes, struct body *body, size_t bytes)
{
    if (!body)
        return NULL;
    *body = (struct body){.total_bytes = total_bytes, .references = 1, .bytes = bytes, .held_bytes = bytes};
    body->data[bytes] = 0;
    *total_bytes += sizeof(*body) + bytes;
    return body;
}

struct body *body_new(size_t *total_bytes, size_t bytes)
{
    return body_adopt(total_bytes, malloc(sizeof(struct body) + bytes + 1), bytes);
}

static uint8_t *append(uint8_t *at, struct span span)
{
    return span.at ? mempcpy(at, span.at, span.bytes) : at;
}

struct body *body_of(size_t *total_bytes, const struct carried_message *message)
{
    size_t bytes = BODY_FRAMING_BYTES + carried_message_bytes(message);
    struct body *body = body_new(total_bytes, bytes - (message->payload.at ? 0 : message->payload.bytes));
    if (!body)
        return NULL;
    body->bytes = bytes;
    uint32_t length = htole32((uint32_t)message->properties.bytes);
    uint8_t *at = mempcpy(body->data, &length, sizeof(length));
    at = append(append(at, message->properties), message->topic);
    *at++ = 0;
    append(at, message->payload);
    return body;
}

static bool read_data(const uint8_t *data, size_t held_bytes, size_t bytes, struct carried_message *message)
{
    uint32_t length;
    if (held_bytes < BODY_FRAMING_BYTES)
        return false;
    memcpy(&length, data, sizeof(length));
    length = le32toh(length);
    if (length > held_bytes - BODY_FRAMING_BYTES)
        return false;
    message->properties = (struct span){data + sizeof(length), length};
    const uint8_t *topic = message->properties.at + length;
    const uint8_t *end = data + held_bytes;
    const uint8_t *terminator = memchr(topic, 0, (size_t)(end - topic));
    if (!terminator || terminator == topic)
        return false;
    message->topic = (struct span){topic, (size_t)(terminator - topic)};
    message->payload = (struct span){terminator + 1, (size_t)(end - terminator - 1)};
    if (held_bytes == bytes)
        return true;
    message->payload = (struct span){NULL, bytes - held_bytes};
    return terminator + 1 == end;
}

bool body_read(const struct body *body, struct carried_message *message)
{
    return read_data(body->data, body->held_bytes, body->bytes, message);
}

bool row_read(const struct journal_row *row, struct carried_message *message)
{
    return read_data(row->data, row->data_bytes, row->bytes, message);
}

struct body *body_hold(struct body *body)
{
    body->references++;
    return body;
}

void body_release(struct body *body)
{
    if (!body || --body->references > 0)
        return;
    *body->total_bytes -= sizeof(*body) + body->held_bytes;
    windows_drop(body);
    stream_release(body->stream);
    spooled_release(body->source);
    free(body);
}

struct parcel *parcel_new(const struct parcel *fields)
{
    struct parcel *parcel = fields->body ? malloc(sizeof(*parcel)) : NULL;
    if (!parcel) {
        body_release(fields->body);
        return NULL;
    }
    *parcel = *fields;
    *parcel->body->total_bytes += sizeof(*parcel);
    return parcel;
}

void parcel_free(struct parcel *parcel)
{
    *parcel->body->total_bytes -= sizeof(*parcel);
    body_release(parcel->body);
    free(parcel);
}
