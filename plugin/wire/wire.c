#include "wire/wire.h"

#include <string.h>

#define EXTENSION_MARK 0x4C
#define WISH_AGES 0x01
#define WISH_STRANDS 0x08

enum {
    FLAG_QOS = 0x03,
    FLAG_RETAIN = 0x04,
    FLAG_WILL = 0x08,
    FLAG_RESTORES = 0x10,
    FLAG_AGE = 0x20,
    FLAGS_KNOWN = 0x3F,
};

static uint64_t reject(struct wire_reader *reader)
{
    reader->failed = true;
    reader->rest.bytes = 0;
    return 0;
}

/* Seven bits a byte, lowest first, like MQTT's Variable Byte Integer but up to 64 bits. */
static uint64_t get(struct wire_reader *reader, uint64_t max)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && reader->rest.bytes > 0; shift += 7) {
        uint8_t byte = *reader->rest.at++;
        reader->rest.bytes--;
        if (shift == 63 && byte > 1)
            break;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (!(byte & 0x80))
            return value <= max ? value : reject(reader);
    }
    return reject(reader);
}

static uint64_t get_any(struct wire_reader *reader)
{
    return get(reader, UINT64_MAX);
}

static struct span get_bytes(struct wire_reader *reader, size_t bytes)
{
    if (bytes > reader->rest.bytes)
        bytes = reject(reader);
    struct span span = {reader->rest.at, bytes};
    reader->rest.at += bytes;
    reader->rest.bytes -= bytes;
    return span;
}

static void get_header(struct wire_reader *reader, struct carried_message *message)
{
    uint64_t flags = get(reader, FLAGS_KNOWN);
    *message = (struct carried_message){
        .qos = flags & FLAG_QOS,
        .retain = flags & FLAG_RETAIN,
        .will = flags & FLAG_WILL,
        .restores = flags & FLAG_RESTORES,
    };
    message->flow = (uint32_t)get(reader, FLOW_NUMBERS - 1);
    message->id = reader->previous.id ^ get_any(reader);
    message->expiry_s = (uint32_t)get(reader, UINT32_MAX);
    message->age_ms = flags & FLAG_AGE ? (uint32_t)get(reader, UINT32_MAX) : 0;
    message->topic = get_bytes(reader, get(reader, UINT16_MAX));
    if (message->topic.bytes == 0)
        message->topic = reader->previous.topic;
    message->properties = get_bytes(reader, get(reader, WIRE_FRAME_MAX_BYTES));
    message->payload.bytes = get(reader, WIRE_PAYLOAD_MAX_BYTES);
    if (message->qos > 2 || message->id == 0 || message->id > INT64_MAX || message->topic.bytes == 0)
        reject(reader);
    reader->previous = *message;
}

bool wire_next_message(struct wire_reader *items, struct carried_message *message)
{
    if (items->rest.bytes == 0)
        return false;
    get_header(items, message);
    message->payload = get_bytes(items, message->payload.bytes);
    return !items->failed;
}

bool wire_next_verdict(struct wire_reader *items, struct wire_verdict *verdict)
{
    if (items->rest.bytes == 0)
        return false;
    verdict->id = get_any(items);
    verdict->code = (uint8_t)get(items, UINT8_MAX);
    if (verdict->code != VERDICT_DUPLICATE && verdict->code != VERDICT_EXPIRED && verdict->code != VERDICT_HOLD &&
        verdict->code != VERDICT_RELEASE && verdict->code < VERDICT_REFUSED &&
        (verdict->code != VERDICT_CLEARANCE || verdict->id > CLEAR_URGENT))
        reject(items);
    return !items->failed;
}

static const char *parse_hello(struct wire_reader *reader, struct wire_hello *hello)
{
    hello->run = get_any(reader);
    hello->stream = get_any(reader);
    hello->connection = get_any(reader);
    hello->packet_max_bytes = get(reader, UINT32_MAX);
    hello->room = get(reader, UINT32_MAX);
    hello->known_stream = get_any(reader);
    hello->known_connection = get_any(reader);
    hello->settled = get_any(reader);
    for (int lane = 0; lane < FLOW_LANES; lane++) {
        hello->partial[lane].id = get_any(reader);
        hello->partial[lane].edition = get_any(reader);
        hello->partial[lane].offset = get(reader, WIRE_PAYLOAD_MAX_BYTES);
    }
    hello->extended = reader->rest.bytes > 0 && get_any(reader) == EXTENSION_MARK;
    uint64_t wishes = hello->extended ? get_any(reader) : 0;
    hello->wants_ages = wishes & WISH_AGES;
    hello->takes_strands = wishes & WISH_STRANDS;
    for (int i = 0; hello->extended && i < WIRE_KNOWN_STREAMS - 1; i++) {
        hello->others[i].stream = get_any(reader);
        hello->others[i].connection = get_any(reader);
    }
    /* In version 1 anything may follow, and in version 2 anything after these. */
    struct wire_reader rest = {.rest = hello->extended ? reader->rest : (struct span){0}};
    hello->packing = rest.rest.bytes ? (uint32_t)get(&rest, UINT32_MAX) : 0;
    hello->clearance = rest.rest.bytes ? (enum clearance)get(&rest, CLEAR_URGENT) : CLEAR_ALL;
    bool sound = !reader->failed && hello->run && hello->stream && hello->connection &&
                 hello->packet_max_bytes >= WIRE_PACKET_MIN_BYTES;
    return sound ? NULL : "malformed HELLO";
}

static const char *parse_ack(struct wire_reader *reader, struct wire_frame *frame)
{
    frame->ack.received = get_any(reader);
    frame->ack.settled = get(reader, frame->ack.received);
    frame->ack.room = get(reader, UINT32_MAX);
    frame->items = *reader;
    struct wire_verdict verdict;
    while (wire_next_verdict(reader, &verdict))
        continue;
    return reader->failed ? "malformed ACK" : NULL;
}

static const char *parse_batch(struct wire_reader *reader, struct wire_frame *frame)
{
    frame->number = get_any(reader);
    frame->items = *reader;
    struct carried_message message;
    unsigned count = 0;
    while (wire_next_message(reader, &message))
        if (++count > WIRE_BATCH_MAX_MESSAGES)
            return "too many messages in a BATCH";
    return reader->failed || count == 0 ? "malformed BATCH" : NULL;
}

static const char *parse_open(struct wire_reader *reader, struct wire_frame *frame)
{
    frame->number = get_any(reader);
    frame->lane = (enum flow_lane)get(reader, FLOW_LANES - 1);
    frame->position.edition = get_any(reader);
    frame->position.offset = get(reader, WIRE_PAYLOAD_MAX_BYTES);
    get_header(reader, &frame->message);
    frame->position.id = frame->message.id;
    bool sound = !reader->failed && reader->rest.bytes == 0 && frame->position.offset < frame->message.payload.bytes;
    return sound ? NULL : "malformed OPEN";
}

static const char *parse_slice(struct wire_reader *reader, struct wire_frame *frame)
{
    frame->number = get_any(reader);
    frame->lane = (enum flow_lane)get(reader, FLOW_LANES - 1);
    frame->position.offset = get(reader, WIRE_PAYLOAD_MAX_BYTES);
    frame->slice = reader->rest;
    return frame->slice.bytes == 0 ? "malformed SLICE" : NULL;
}

const char *wire_parse(struct span bytes, struct wire_frame *frame)
{
    if (bytes.bytes == 0 || bytes.bytes > WIRE_FRAME_MAX_BYTES)
        return "a frame must have from 1 byte to 1 MiB";
    struct wire_reader reader = {.rest = bytes};
    uint64_t type = get_any(&reader);
    bool patient = type == WIRE_BATCH + WIRE_PATIENT;
    *frame = (struct wire_frame){.type = patient ? WIRE_BATCH : (enum wire_type)(type <= WIRE_SLICE ? type : 0),
                                 .patient = patient};
    switch (frame->type) {
    case WIRE_HELLO:
        return parse_hello(&reader, &frame->hello);
    case WIRE_ACK:
        return parse_ack(&reader, frame);
    case WIRE_BATCH:
        return parse_batch(&reader, frame);
    case WIRE_OPEN:
        return parse_open(&reader, frame);
    case WIRE_SLICE:
        return parse_slice(&reader, frame);
    }
    return "unknown frame type";
}

static void put(struct wire_writer *writer, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        writer->start[writer->bytes++] = (uint8_t)(value | 0x80);
    writer->start[writer->bytes++] = (uint8_t)value;
}

/* Returns the copy. */
static struct span put_bytes(struct wire_writer *writer, struct span span)
{
    uint8_t *at = writer->start + writer->bytes;
    if (span.bytes > 0)
        memcpy(at, span.at, span.bytes);
    writer->bytes += span.bytes;
    return (struct span){at, span.bytes};
}

static void put_header(struct wire_writer *writer, const struct carried_message *message)
{
    put(writer, (unsigned)(message->qos | (message->retain ? FLAG_RETAIN : 0) | (message->will ? FLAG_WILL : 0) |
                           (message->restores ? FLAG_RESTORES : 0) | (message->age_ms ? FLAG_AGE : 0)));
    put(writer, message->flow);
    put(writer, message->id ^ writer->previous_id);
    writer->previous_id = message->id;
    put(writer, message->expiry_s);
    if (message->age_ms)
        put(writer, message->age_ms);
    if (writer->previous_topic.at && writer->previous_topic.bytes == message->topic.bytes &&
        memcmp(writer->previous_topic.at, message->topic.at, message->topic.bytes) == 0) {
        put(writer, 0);
    } else {
        put(writer, message->topic.bytes);
        writer->previous_topic = put_bytes(writer, message->topic);
    }
    put(writer, message->properties.bytes);
    put_bytes(writer, message->properties);
    put(writer, message->payload.bytes);
}

void wire_put_hello(struct wire_writer *writer, const struct wire_hello *hello)
{
    put(writer, WIRE_HELLO);
    put(writer, hello->run);
    put(writer, hello->stream);
    put(writer, hello->connection);
    put(writer, hello->packet_max_bytes);
    put(writer, hello->room);
    put(writer, hello->known_stream);
    put(writer, hello->known_connection);
    put(writer, hello->settled);
    for (int lane = 0; lane < FLOW_LANES; lane++) {
        put(writer, hello->partial[lane].id);
        put(writer, hello->partial[lane].edition);
        put(writer, hello->partial[lane].offset);
    }
    if (!hello->extended)
        return;
    put(writer, EXTENSION_MARK);
    put(writer, (hello->wants_ages ? WISH_AGES : 0) | (hello->takes_strands ? WISH_STRANDS : 0));
    for (int i = 0; i < WIRE_KNOWN_STREAMS - 1; i++) {
        put(writer, hello->others[i].stream);
        put(writer, hello->others[i].connection);
    }
    put(writer, hello->packing);
    put(writer, hello->clearance);
}

void wire_put_ack(struct wire_writer *writer, const struct wire_ack *ack)
{
    put(writer, WIRE_ACK);
    put(writer, ack->received);
    put(writer, ack->settled);
    put(writer, ack->room);
}

void wire_put_verdict(struct wire_writer *writer, struct wire_verdict verdict)
{
    put(writer, verdict.id);
    put(writer, verdict.code);
}

void wire_put_batch(struct wire_writer *writer, uint64_t number)
{
    put(writer, WIRE_BATCH);
    put(writer, number);
}

void wire_put_message(struct wire_writer *writer, const struct carried_message *message)
{
    put_header(writer, message);
    put_bytes(writer, message->payload);
}

void wire_put_open(struct wire_writer *writer, uint64_t number, enum flow_lane lane,
                   const struct carried_message *message, const struct wire_position *position)
{
    put(writer, WIRE_OPEN);
    put(writer, number);
    put(writer, lane);
    put(writer, position->edition);
    put(writer, position->offset);
    put_header(writer, message);
}

void wire_put_slice(struct wire_writer *writer, uint64_t number, enum flow_lane lane, uint64_t offset,
                    struct span slice)
{
    put(writer, WIRE_SLICE);
    put(writer, number);
    put(writer, lane);
    put(writer, offset);
    put_bytes(writer, slice);
}
