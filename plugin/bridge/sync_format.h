/* The messages of device catch-up, as docs/catch-up.md specifies them: binary from the device, JSON to it. */
#ifndef LANES_BRIDGE_SYNC_FORMAT_H
#define LANES_BRIDGE_SYNC_FORMAT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SYNC_VERSION 1
#define SYNC_HEADER_BYTES 48
/* The largest integer that every JSON parser reads exactly. */
#define SYNC_NUMBER_MAX ((UINT64_C(1) << 53) - 1)
/* 9999-12-31T23:59:59.999Z, the last time that RFC 3339 can spell. */
#define SYNC_TIME_MAX_MS UINT64_C(253402300799999)
/* Above the 52 MB of the largest batch that Domingues et al. (2024) tried. */
#define SYNC_BATCH_MAX_BYTES ((size_t)64 << 20)
/* Live records are published at once, so their number bounds the work of one callback. */
#define SYNC_LIVE_MAX_RECORDS 100
/* Mosquitto appends a property in time that grows with the list. */
#define SYNC_RECORD_MAX_PROPERTIES 64
/* With the longest texts and numbers, any message to a device fits in this. */
#define SYNC_NOTICE_BYTES 384

enum sync_kind {
    SYNC_LIVE,
    SYNC_REP,
    SYNC_END,
};

enum sync_reason {
    SYNC_MALFORMED,
    SYNC_OVERSIZED,
    SYNC_UNSUPPORTED_VERSION,
    SYNC_NO_CREDIT,
    SYNC_HISTORY_REWOUND,
    SYNC_BUSY,
    SYNC_NOT_AUTHORIZED,
    SYNC_WRONG_TOPIC,
};

struct sync_refusal {
    enum sync_reason reason;
    uint64_t record;    /* The record at fault, or 0 */
    const char *detail; /* A literal that needs no escaping in JSON */
};

/* A message holds every record that the device has in (after, through]. */
struct sync_header {
    uint16_t count;
    uint32_t request;
    uint64_t history;
    uint64_t after;
    uint64_t through;
    uint64_t newest;
    uint64_t clock_ms;
};

/* A view into a message. Texts are not terminated. */
struct sync_bytes {
    const uint8_t *data;
    size_t size;
};

struct sync_record {
    uint64_t number;
    uint64_t time_ms;
    uint8_t qos;
    bool retain;
    struct sync_bytes topic;
    struct sync_bytes properties;
    struct sync_bytes payload;
};

/* The MQTT 5 identifiers of the properties that a record may carry. */
enum sync_property_id {
    SYNC_PAYLOAD_FORMAT = 1,
    SYNC_CONTENT_TYPE = 3,
    SYNC_RESPONSE_TOPIC = 8,
    SYNC_CORRELATION_DATA = 9,
    SYNC_USER_PROPERTY = 38,
};

struct sync_property {
    enum sync_property_id id;
    struct sync_bytes name; /* Of a user property */
    struct sync_bytes value;
};

/* Walks the records of a message that sync_parse() has accepted. */
struct sync_reader {
    struct sync_bytes rest;
    struct sync_bytes topic;
};

/* All that a device needs to know. Sending it twice does no harm. */
struct sync_request {
    uint32_t id;
    uint64_t after;
    uint64_t until; /* Equal to `after` when nothing is wanted */
    uint64_t credit_bytes;
    size_t batch_bytes;
    size_t max_batch_bytes;
    uint64_t history;
    uint64_t settled;
};

/* The broker's own rules for an MQTT string, and for a topic name if `is_topic`. */
typedef bool (*sync_text_check)(struct sync_bytes text, bool is_topic);

/* Checks a whole message. On failure `refusal` says why, and `header` holds as much as could be read. */
bool sync_parse(struct sync_bytes message, enum sync_kind kind, sync_text_check check_text, struct sync_header *header,
                struct sync_refusal *refusal);

struct sync_reader sync_reader_start(struct sync_bytes message);
bool sync_read_record(struct sync_reader *reader, struct sync_record *record);
bool sync_read_property(struct sync_bytes *rest, struct sync_property *property);

const char *sync_reason_name(enum sync_reason reason);

/* Each returns the length of the text. */
size_t sync_write_request(char text[SYNC_NOTICE_BYTES], const struct sync_request *request);
size_t sync_write_refusal(char text[SYNC_NOTICE_BYTES], const struct sync_refusal *refusal,
                          const struct sync_header *header);

#endif
