/* Follows the MQTT packets of one stream as its bytes pass, for their ends and their ids. Mosquitto judges the rest. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOST_HEADER_BYTES 5

enum packet_type {
    PACKET_CONNECT = 1,
    PACKET_CONNACK,
    PACKET_PUBLISH,
    PACKET_PUBACK,
    PACKET_PUBREC,
    PACKET_PUBREL,
    PACKET_PUBCOMP,
    PACKET_SUBSCRIBE,
    PACKET_SUBACK,
    PACKET_UNSUBSCRIBE,
    PACKET_UNSUBACK,
    PACKET_PINGREQ,
    PACKET_PINGRESP,
    PACKET_DISCONNECT,
};

enum scan_phase {
    SCAN_BETWEEN,
    SCAN_LENGTH,
    SCAN_TOPIC_LENGTH,
    SCAN_TOPIC,
    SCAN_ID,
    SCAN_REST
};

/* All zero is the start of a stream. */
struct scan {
    enum scan_phase phase;
    uint8_t first_byte, count;
    uint16_t number; /* The field that is being read */
    uint32_t left;   /* Of the packet */
};

struct scanned {
    size_t bytes;
    bool has_id;
    uint16_t id;
    enum packet_type type;
};

/* Goes at least one byte on, and stops at the latest after a packet's id or its end. */
struct scanned scan_on(struct scan *scan, const uint8_t *bytes, size_t length);

/* The whole length of the packet that starts so, or 0 if that cannot be told yet. */
size_t packet_bytes(const uint8_t *bytes, size_t length);
/* How many of them are its fixed header. */
size_t packet_header_bytes(const uint8_t *bytes, size_t length);

static inline enum packet_type packet_type_of(uint8_t first_byte)
{
    return (enum packet_type)(first_byte >> 4);
}
