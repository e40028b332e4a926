#include "bridge/sync_format.h"

#include <inttypes.h>
#include <stdio.h>

#define FLAG_QOS 0x03U
#define FLAG_RETAIN 0x04U
#define RECORD_HEADER_BYTES 25

static bool take(struct sync_bytes *rest, size_t size, struct sync_bytes *taken)
{
    if (size > rest->size)
        return false;
    *taken = (struct sync_bytes){rest->data, size};
    rest->data += size;
    rest->size -= size;
    return true;
}

static uint64_t big_endian(const uint8_t *data, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | data[i];
    return value;
}

static bool take_prefixed(struct sync_bytes *rest, struct sync_bytes *taken)
{
    struct sync_bytes length;
    return take(rest, 2, &length) && take(rest, big_endian(length.data, 2), taken);
}

static bool refuse(struct sync_refusal *refusal, enum sync_reason reason, uint64_t record, const char *detail)
{
    *refusal = (struct sync_refusal){reason, record, detail};
    return false;
}

struct sync_reader sync_reader_start(struct sync_bytes message)
{
    return (struct sync_reader){.rest = {message.data + SYNC_HEADER_BYTES, message.size - SYNC_HEADER_BYTES}};
}

/* Returns what is wrong with the record's layout, or NULL. */
static const char *read_record(struct sync_reader *reader, struct sync_record *record)
{
    struct sync_bytes fixed;
    *record = (struct sync_record){0};
    if (!take(&reader->rest, RECORD_HEADER_BYTES, &fixed))
        return "the message ends before the last of its counted records";

    unsigned flags = fixed.data[16];
    record->number = big_endian(fixed.data, 8);
    record->time_ms = big_endian(fixed.data + 8, 8);
    record->qos = flags & FLAG_QOS;
    record->retain = flags & FLAG_RETAIN;
    if (flags & ~(FLAG_QOS | FLAG_RETAIN) || record->qos > 2)
        return "flags must hold a QoS of 0 to 2 and the retain bit, and nothing else";
    if (!take(&reader->rest, big_endian(fixed.data + 17, 2), &record->topic) ||
        !take(&reader->rest, big_endian(fixed.data + 19, 2), &record->properties) ||
        !take(&reader->rest, big_endian(fixed.data + 21, 4), &record->payload))
        return "the record is longer than the rest of the message";

    if (record->topic.size == 0)
        record->topic = reader->topic;
    reader->topic = record->topic;
    return record->topic.size ? NULL : "the first record of a message needs a topic";
}

bool sync_read_record(struct sync_reader *reader, struct sync_record *record)
{
    return read_record(reader, record) == NULL;
}

bool sync_read_property(struct sync_bytes *rest, struct sync_property *property)
{
    struct sync_bytes id;
    if (!take(rest, 1, &id))
        return false;
    *property = (struct sync_property){.id = id.data[0]};
    switch (id.data[0]) {
    case SYNC_PAYLOAD_FORMAT:
        return take(rest, 1, &property->value) && property->value.data[0] <= 1;
    case SYNC_CONTENT_TYPE:
    case SYNC_RESPONSE_TOPIC:
    case SYNC_CORRELATION_DATA:
        return take_prefixed(rest, &property->value);
    case SYNC_USER_PROPERTY:
        return take_prefixed(rest, &property->name) && take_prefixed(rest, &property->value);
    default:
        return false;
    }
}

static const char *check_properties(struct sync_bytes rest, sync_text_check check_text)
{
    uint64_t seen = 0;
    for (int count = 0; rest.size; count++) {
        struct sync_property property;
        if (count == SYNC_RECORD_MAX_PROPERTIES)
            return "a record may have 64 properties at most";
        if (!sync_read_property(&rest, &property))
            return "a property is cut short, has a bad value, or is not one of 1, 3, 8, 9 and 38";
        if (property.id != SYNC_USER_PROPERTY && seen >> property.id & 1)
            return "only user properties may be repeated";
        seen |= UINT64_C(1) << property.id;

        bool is_text = property.id != SYNC_PAYLOAD_FORMAT && property.id != SYNC_CORRELATION_DATA;
        if (is_text && !check_text(property.value, property.id == SYNC_RESPONSE_TOPIC))
            return "a property's value is not valid MQTT text";
        if (property.id == SYNC_USER_PROPERTY && (property.name.size == 0 || !check_text(property.name, false)))
            return "a user property's name is empty or not valid MQTT text";
    }
    return NULL;
}

static bool parse_header(struct sync_bytes message, struct sync_header *header, struct sync_refusal *refusal)
{
    const uint8_t *data = message.data;
    *header = (struct sync_header){0};
    if (message.size && data[0] != SYNC_VERSION)
        return refuse(refusal, SYNC_UNSUPPORTED_VERSION, 0, "the first byte is the version, which must be 1");
    if (message.size < SYNC_HEADER_BYTES)
        return refuse(refusal, SYNC_MALFORMED, 0, "the message is shorter than the header of 48 bytes");

    *header = (struct sync_header){
        .count = (uint16_t)big_endian(data + 2, 2),
        .request = (uint32_t)big_endian(data + 4, 4),
        .history = big_endian(data + 8, 8),
        .after = big_endian(data + 16, 8),
        .through = big_endian(data + 24, 8),
        .newest = big_endian(data + 32, 8),
        .clock_ms = big_endian(data + 40, 8),
    };
    if (data[1] != 0)
        return refuse(refusal, SYNC_MALFORMED, 0, "the second byte is reserved and must be 0");
    if (header->history == 0)
        return refuse(refusal, SYNC_MALFORMED, 0, "history must not be 0");
    if (header->after > header->through || header->through > header->newest || header->newest > SYNC_NUMBER_MAX)
        return refuse(refusal, SYNC_MALFORMED, 0, "after <= through <= newest < 2^53 must hold");
    if (header->clock_ms > SYNC_TIME_MAX_MS)
        return refuse(refusal, SYNC_MALFORMED, 0, "clock must be in milliseconds since 1970");
    return true;
}

bool sync_parse(struct sync_bytes message, enum sync_kind kind, sync_text_check check_text, struct sync_header *header,
                struct sync_refusal *refusal)
{
    if (!parse_header(message, header, refusal))
        return false;
    if (kind == SYNC_END && header->count)
        return refuse(refusal, SYNC_MALFORMED, 0, "an end marker holds no records");
    if (kind == SYNC_LIVE && header->count > SYNC_LIVE_MAX_RECORDS)
        return refuse(refusal, SYNC_OVERSIZED, 0, "a live message may hold 100 records at most");

    struct sync_reader reader = sync_reader_start(message);
    uint64_t previous = header->after;
    for (unsigned i = 0; i < header->count; i++) {
        /* A repeated topic is checked once, or a long one would make the work quadratic. */
        const uint8_t *checked_topic = reader.topic.data;
        struct sync_record record;
        const char *fault = read_record(&reader, &record);
        if (!fault && (record.number <= previous || record.number > header->through))
            fault = "numbers must rise, from above after up to through";
        if (!fault && record.time_ms > SYNC_TIME_MAX_MS)
            fault = "time must be in milliseconds since 1970";
        if (!fault && record.topic.data != checked_topic && !check_text(record.topic, true))
            fault = "the topic is not a valid MQTT topic name";
        if (!fault)
            fault = check_properties(record.properties, check_text);
        if (fault)
            return refuse(refusal, SYNC_MALFORMED, record.number, fault);
        previous = record.number;
    }
    if (reader.rest.size)
        return refuse(refusal, SYNC_MALFORMED, 0, "bytes follow the last of the counted records");
    return true;
}

const char *sync_reason_name(enum sync_reason reason)
{
    static const char *const names[] = {
        [SYNC_MALFORMED] = "malformed",
        [SYNC_OVERSIZED] = "oversized",
        [SYNC_UNSUPPORTED_VERSION] = "unsupported_version",
        [SYNC_NO_CREDIT] = "no_credit",
        [SYNC_HISTORY_REWOUND] = "history_rewound",
        [SYNC_BUSY] = "busy",
        [SYNC_NOT_AUTHORIZED] = "not_authorized",
        [SYNC_WRONG_TOPIC] = "wrong_topic",
    };
    return names[reason];
}

static size_t written(int length)
{
    return length < SYNC_NOTICE_BYTES ? (size_t)length : SYNC_NOTICE_BYTES - 1;
}

size_t sync_write_request(char text[SYNC_NOTICE_BYTES], const struct sync_request *request)
{
    return written(snprintf(text, SYNC_NOTICE_BYTES,
                            "{\"version\":%d,\"type\":\"request\",\"request\":%" PRIu32 ",\"after\":%" PRIu64
                            ",\"until\":%" PRIu64 ",\"credit\":%" PRIu64 ",\"batch\":%zu,\"max\":%zu"
                            ",\"history\":\"%016" PRIx64 "\",\"settled\":%" PRIu64 "}",
                            SYNC_VERSION, request->id, request->after, request->until, request->credit_bytes,
                            request->batch_bytes, request->max_batch_bytes, request->history, request->settled));
}

size_t sync_write_refusal(char text[SYNC_NOTICE_BYTES], const struct sync_refusal *refusal,
                          const struct sync_header *header)
{
    return written(snprintf(text, SYNC_NOTICE_BYTES,
                            "{\"version\":%d,\"type\":\"refused\",\"reason\":\"%s\",\"history\":\"%016" PRIx64
                            "\",\"after\":%" PRIu64 ",\"through\":%" PRIu64 ",\"record\":%" PRIu64
                            ",\"detail\":\"%s\"}",
                            SYNC_VERSION, sync_reason_name(refusal->reason), header->history, header->after,
                            header->through, refusal->record, refusal->detail));
}
