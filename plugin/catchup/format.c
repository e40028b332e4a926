#include "catchup/format.h"

#include <inttypes.h>
#include <stdio.h>

#define FLAG_QOS 0x03U
#define FLAG_RETAIN 0x04U
#define RECORD_HEADER_BYTES 25

static bool take(struct catchup_bytes *rest, size_t size, struct catchup_bytes *taken)
{
    if (size > rest->size)
        return false;
    *taken = (struct catchup_bytes){rest->data, size};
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

static bool take_prefixed(struct catchup_bytes *rest, struct catchup_bytes *taken)
{
    struct catchup_bytes length;
    return take(rest, 2, &length) && take(rest, big_endian(length.data, 2), taken);
}

static bool refuse(struct catchup_refusal *refusal, enum catchup_reason reason, uint64_t record, const char *detail)
{
    *refusal = (struct catchup_refusal){reason, record, detail};
    return false;
}

struct catchup_reader catchup_reader_start(struct catchup_bytes message)
{
    return (struct catchup_reader){.rest = {message.data + CATCHUP_HEADER_BYTES, message.size - CATCHUP_HEADER_BYTES}};
}

/* Returns what is wrong with the record's layout, or NULL. */
static const char *read_record(struct catchup_reader *reader, struct catchup_record *record)
{
    struct catchup_bytes fixed;
    *record = (struct catchup_record){0};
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

bool catchup_read_record(struct catchup_reader *reader, struct catchup_record *record)
{
    return read_record(reader, record) == NULL;
}

bool catchup_read_property(struct catchup_bytes *rest, struct catchup_property *property)
{
    struct catchup_bytes id;
    if (!take(rest, 1, &id))
        return false;
    *property = (struct catchup_property){.id = id.data[0]};
    switch (id.data[0]) {
    case CATCHUP_PAYLOAD_FORMAT:
        return take(rest, 1, &property->value) && property->value.data[0] <= 1;
    case CATCHUP_CONTENT_TYPE:
    case CATCHUP_RESPONSE_TOPIC:
    case CATCHUP_CORRELATION_DATA:
        return take_prefixed(rest, &property->value);
    case CATCHUP_USER_PROPERTY:
        return take_prefixed(rest, &property->name) && take_prefixed(rest, &property->value);
    default:
        return false;
    }
}

static const char *check_properties(struct catchup_bytes rest, catchup_text_check check_text)
{
    uint64_t seen = 0;
    for (int count = 0; rest.size; count++) {
        struct catchup_property property;
        if (count == CATCHUP_RECORD_MAX_PROPERTIES)
            return "a record may have 64 properties at most";
        if (!catchup_read_property(&rest, &property))
            return "a property is cut short, has a bad value, or is not one of 1, 3, 8, 9 and 38";
        if (property.id != CATCHUP_USER_PROPERTY && seen >> property.id & 1)
            return "only user properties may be repeated";
        seen |= UINT64_C(1) << property.id;

        bool is_text = property.id != CATCHUP_PAYLOAD_FORMAT && property.id != CATCHUP_CORRELATION_DATA;
        if (is_text && !check_text(property.value, property.id == CATCHUP_RESPONSE_TOPIC))
            return "a property's value is not valid MQTT text";
        if (property.id == CATCHUP_USER_PROPERTY && (property.name.size == 0 || !check_text(property.name, false)))
            return "a user property's name is empty or not valid MQTT text";
    }
    return NULL;
}

static bool parse_header(struct catchup_bytes message, struct catchup_header *header, struct catchup_refusal *refusal)
{
    const uint8_t *data = message.data;
    *header = (struct catchup_header){0};
    if (message.size && data[0] != CATCHUP_VERSION)
        return refuse(refusal, CATCHUP_UNSUPPORTED_VERSION, 0, "the first byte is the version, which must be 1");
    if (message.size < CATCHUP_HEADER_BYTES)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "the message is shorter than the header of 48 bytes");

    *header = (struct catchup_header){
        .count = (uint16_t)big_endian(data + 2, 2),
        .request = (uint32_t)big_endian(data + 4, 4),
        .history = big_endian(data + 8, 8),
        .after = big_endian(data + 16, 8),
        .through = big_endian(data + 24, 8),
        .newest = big_endian(data + 32, 8),
        .clock_ms = big_endian(data + 40, 8),
    };
    if (data[1] != 0)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "the second byte is reserved and must be 0");
    if (header->history == 0)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "history must not be 0");
    if (header->after > header->through || header->through > header->newest || header->newest > CATCHUP_NUMBER_MAX)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "after <= through <= newest < 2^53 must hold");
    if (header->clock_ms > CATCHUP_TIME_MAX_MS)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "clock must be in milliseconds since 1970");
    return true;
}

bool catchup_parse(struct catchup_bytes message, enum catchup_kind kind, catchup_text_check check_text,
                   struct catchup_header *header, struct catchup_refusal *refusal)
{
    if (!parse_header(message, header, refusal))
        return false;
    if (kind == CATCHUP_END && header->count)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "an end marker holds no records");
    if (kind == CATCHUP_LIVE && header->count > CATCHUP_LIVE_MAX_RECORDS)
        return refuse(refusal, CATCHUP_OVERSIZED, 0, "a live message may hold 100 records at most");

    struct catchup_reader reader = catchup_reader_start(message);
    uint64_t previous = header->after;
    for (unsigned i = 0; i < header->count; i++) {
        /* A repeated topic is checked once, or a long one would make the work quadratic. */
        const uint8_t *checked_topic = reader.topic.data;
        struct catchup_record record;
        const char *fault = read_record(&reader, &record);
        if (!fault && (record.number <= previous || record.number > header->through))
            fault = "numbers must rise, from above after up to through";
        if (!fault && record.time_ms > CATCHUP_TIME_MAX_MS)
            fault = "time must be in milliseconds since 1970";
        if (!fault && record.topic.data != checked_topic && !check_text(record.topic, true))
            fault = "the topic is not a valid MQTT topic name";
        if (!fault)
            fault = check_properties(record.properties, check_text);
        if (fault)
            return refuse(refusal, CATCHUP_MALFORMED, record.number, fault);
        previous = record.number;
    }
    if (reader.rest.size)
        return refuse(refusal, CATCHUP_MALFORMED, 0, "bytes follow the last of the counted records");
    return true;
}

const char *catchup_reason_name(enum catchup_reason reason)
{
    static const char *const names[] = {
        [CATCHUP_MALFORMED] = "malformed",
        [CATCHUP_OVERSIZED] = "oversized",
        [CATCHUP_UNSUPPORTED_VERSION] = "unsupported_version",
        [CATCHUP_NO_CREDIT] = "no_credit",
        [CATCHUP_HISTORY_REWOUND] = "history_rewound",
        [CATCHUP_BUSY] = "busy",
        [CATCHUP_NOT_AUTHORIZED] = "not_authorized",
        [CATCHUP_WRONG_TOPIC] = "wrong_topic",
    };
    return names[reason];
}

static size_t written(int length)
{
    return length < CATCHUP_NOTICE_BYTES ? (size_t)length : CATCHUP_NOTICE_BYTES - 1;
}

size_t catchup_write_request(char text[CATCHUP_NOTICE_BYTES], const struct catchup_request *request)
{
    return written(snprintf(text, CATCHUP_NOTICE_BYTES,
                            "{\"version\":%d,\"type\":\"request\",\"request\":%" PRIu32 ",\"after\":%" PRIu64
                            ",\"until\":%" PRIu64 ",\"credit\":%" PRIu64 ",\"batch\":%zu,\"max\":%zu"
                            ",\"history\":\"%016" PRIx64 "\",\"settled\":%" PRIu64 "}",
                            CATCHUP_VERSION, request->id, request->after, request->until, request->credit_bytes,
                            request->batch_bytes, request->max_batch_bytes, request->history, request->settled));
}

size_t catchup_write_refusal(char text[CATCHUP_NOTICE_BYTES], const struct catchup_refusal *refusal,
                             const struct catchup_header *header)
{
    return written(snprintf(text, CATCHUP_NOTICE_BYTES,
                            "{\"version\":%d,\"type\":\"refused\",\"reason\":\"%s\",\"history\":\"%016" PRIx64
                            "\",\"after\":%" PRIu64 ",\"through\":%" PRIu64 ",\"record\":%" PRIu64
                            ",\"detail\":\"%s\"}",
                            CATCHUP_VERSION, catchup_reason_name(refusal->reason), header->history, header->after,
                            header->through, refusal->record, refusal->detail));
}
