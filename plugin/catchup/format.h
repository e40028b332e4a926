/* The messages of docs/internals/catch-up-protocol.md: binary from the device, JSON to it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CATCHUP_VERSION 1
#define CATCHUP_HEADER_BYTES 48
/* The largest integer that every JSON parser reads exactly. */
#define CATCHUP_NUMBER_MAX ((UINT64_C(1) << 53) - 1)
/* 9999-12-31T23:59:59.999Z, the last time that RFC 3339 can spell. */
#define CATCHUP_TIME_MAX_MS UINT64_C(253402300799999)
/* Above the 52 MB of the largest batch that Domingues et al. (2024) tried. */
#define CATCHUP_BATCH_MAX_BYTES ((size_t)64 << 20)
/* Live records are published at once, so their number bounds the work of one callback. */
#define CATCHUP_LIVE_MAX_RECORDS 100
/* Mosquitto appends a property in time that grows with the list. */
#define CATCHUP_RECORD_MAX_PROPERTIES 64
/* With the longest texts and numbers, any message to a device fits in this. */
#define CATCHUP_NOTICE_BYTES 384

enum catchup_kind {
    CATCHUP_LIVE,
    CATCHUP_REP,
    CATCHUP_END,
};

enum catchup_reason {
    CATCHUP_MALFORMED,
    CATCHUP_OVERSIZED,
    CATCHUP_UNSUPPORTED_VERSION,
    CATCHUP_NO_CREDIT,
    CATCHUP_HISTORY_REWOUND,
    CATCHUP_BUSY,
    CATCHUP_NOT_AUTHORIZED,
    CATCHUP_WRONG_TOPIC,
};

struct catchup_refusal {
    enum catchup_reason reason;
    uint64_t record;    /* The record at fault, or 0 */
    const char *detail; /* A literal that needs no escaping in JSON */
};

/* A message holds every record that the device has in (after, through]. */
struct catchup_header {
    uint16_t count;
    uint32_t request;
    uint64_t history;
    uint64_t after;
    uint64_t through;
    uint64_t newest;
    uint64_t clock_ms;
};

/* A view into a message. Texts are not terminated. */
struct catchup_bytes {
    const uint8_t *data;
    size_t size;
};

struct catchup_record {
    uint64_t number;
    uint64_t time_ms;
    uint8_t qos;
    bool retain;
    struct catchup_bytes topic;
    struct catchup_bytes properties;
    struct catchup_bytes payload;
};

/* The MQTT 5 identifiers of the properties that a record may carry. */
enum catchup_property_id {
    CATCHUP_PAYLOAD_FORMAT = 1,
    CATCHUP_CONTENT_TYPE = 3,
    CATCHUP_RESPONSE_TOPIC = 8,
    CATCHUP_CORRELATION_DATA = 9,
    CATCHUP_USER_PROPERTY = 38,
};

struct catchup_property {
    enum catchup_property_id id;
    struct catchup_bytes name; /* Of a user property */
    struct catchup_bytes value;
};

/* Walks the records of a message that catchup_parse() has accepted. */
struct catchup_reader {
    struct catchup_bytes rest;
    struct catchup_bytes topic;
};

/* All that a device needs to know. Sending it twice does no harm. */
struct catchup_request {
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
typedef bool (*catchup_text_check)(struct catchup_bytes text, bool is_topic);

/* Checks a whole message. On failure `refusal` says why, and `header` holds as much as could be read. */
bool catchup_parse(struct catchup_bytes message, enum catchup_kind kind, catchup_text_check check_text,
                   struct catchup_header *header, struct catchup_refusal *refusal);

struct catchup_reader catchup_reader_start(struct catchup_bytes message);
bool catchup_read_record(struct catchup_reader *reader, struct catchup_record *record);
bool catchup_read_property(struct catchup_bytes *rest, struct catchup_property *property);

const char *catchup_reason_name(enum catchup_reason reason);

/* Each returns the length of the text. */
size_t catchup_write_request(char text[CATCHUP_NOTICE_BYTES], const struct catchup_request *request);
size_t catchup_write_refusal(char text[CATCHUP_NOTICE_BYTES], const struct catchup_refusal *refusal,
                             const struct catchup_header *header);
