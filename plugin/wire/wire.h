/* The frames of the bridge protocol, as docs/internals/bridge-protocol.md specifies them. */
#pragma once

#include "outbox/message.h"
#include "session/clearance.h"

#define WIRE_TOPIC "$lanes/bridge"
#define WIRE_OFFER "lanes-bridge"
#define WIRE_ACCEPT "lanes-bridge-accept"
#define WIRE_VERSIONS "2,1"
#define WIRE_VERSION 2

enum {
    WIRE_FRAME_MAX_BYTES = 1 << 20,
    /* A PUBLISH around a frame: fixed header, topic, and a topic alias. */
    WIRE_PACKET_OVERHEAD_BYTES = 5 + 2 + sizeof(WIRE_TOPIC) - 1 + 4,
    /* An end that takes less than this in one packet does not offer the protocol. A HELLO always fits. */
    WIRE_PACKET_MIN_BYTES = 256,
    /* The most that a frame's numbers, or one record's, can take. */
    WIRE_NUMBERS_MAX_BYTES = 64,
    WIRE_PAYLOAD_MAX_BYTES = 268435455, /* MQTT's own limit */
    WIRE_BATCH_MAX_MESSAGES = 1024,
    WIRE_UNSETTLED_MAX_MESSAGES = 32768,
    WIRE_KNOWN_STREAMS = 4,
    /* On strands, how far a frame may be beyond those that have all been received. */
    WIRE_AHEAD_MAX_FRAMES = 8192,
    /* From version 2. Added to the type of a BATCH whose ACK may wait. */
    WIRE_PATIENT = 0x20,
    /* The type of a compressed frame that stands alone. One for each lane's history follows. */
    WIRE_PACKED = 0x40,
};

enum wire_type {
    WIRE_HELLO = 1,
    WIRE_ACK = 2,
    WIRE_BATCH = 3,
    WIRE_OPEN = 4,
    WIRE_SLICE = 5,
};

/* What became of a message that was not published. From 0x80 up, a verdict is an MQTT reason code. */
enum {
    VERDICT_DUPLICATE = 0x01,
    VERDICT_EXPIRED = 0x02,
    /* These two name a flow, and go only to an end whose HELLO is `extended`. */
    VERDICT_HOLD = 0x04,
    VERDICT_RELEASE = 0x05,
    VERDICT_CLEARANCE = 0x06, /* From version 2. It has the HELLO's `clearance` in place of an id */
    VERDICT_REFUSED = 0x80,
    VERDICT_TOO_LARGE = 0x95,
    VERDICT_NO_ROOM = 0x97,
};

/* How much of a sliced message a receiver holds. */
struct wire_position {
    uint64_t id;
    uint64_t edition; /* Tells apart two payloads that a plugin made of one message */
    uint64_t offset;
};

struct wire_hello {
    uint64_t run;        /* Changes when the broker restarts */
    uint64_t stream;     /* Changes when the sender's ids begin anew */
    uint64_t connection; /* Names this connection's frame numbers */
    uint64_t packet_max_bytes;
    uint64_t room;
    /* What this end has of the other's stream. */
    uint64_t known_stream;
    uint64_t known_connection;
    uint64_t settled;
    struct wire_position partial[FLOW_LANES];
    /* The first release sends none of the rest. */
    bool extended;
    bool wants_ages, takes_strands;
    struct wire_known {
        uint64_t stream, connection;
    } others[WIRE_KNOWN_STREAMS - 1]; /* Further streams that this end has marks for */
    /* From version 2. */
    uint32_t packing;         /* 0 if it takes no PACKED frames, or else 1 more than the bytes of each history */
    enum clearance clearance; /* What its quota lets it be sent */
};

struct wire_ack {
    uint64_t received;
    uint64_t settled;
    uint64_t room;
};

struct wire_verdict {
    uint64_t id;
    uint8_t code;
};

/* Reading past the end, or a value out of range, sets `failed` and yields zeroes. */
struct wire_reader {
    struct span rest;
    bool failed;
    struct carried_message previous; /* A record leaves out what it shares with the one before */
};

/* The caller makes sure that there is room. */
struct wire_writer {
    uint8_t *start;
    size_t bytes;
    uint64_t previous_id;
    struct span previous_topic;
};

/* A parsed frame. It points into the bytes that it was parsed from. */
struct wire_frame {
    enum wire_type type;
    uint64_t number; /* BATCH, OPEN and SLICE count from 1 on each connection */
    bool patient;
    enum flow_lane lane;
    struct wire_hello hello;
    struct wire_ack ack;
    struct carried_message message; /* OPEN */
    struct wire_position position;  /* OPEN; of a SLICE only the offset */
    struct span slice;
    struct wire_reader items; /* A BATCH's records or an ACK's verdicts */
};

/* Checks the whole frame, items and all. Returns NULL, or what is wrong. */
const char *wire_parse(struct span bytes, struct wire_frame *frame);
/* Return false after the last item. */
bool wire_next_message(struct wire_reader *items, struct carried_message *message);
bool wire_next_verdict(struct wire_reader *items, struct wire_verdict *verdict);

void wire_put_hello(struct wire_writer *writer, const struct wire_hello *hello);
void wire_put_ack(struct wire_writer *writer, const struct wire_ack *ack);
void wire_put_verdict(struct wire_writer *writer, struct wire_verdict verdict);
void wire_put_batch(struct wire_writer *writer, uint64_t number);
void wire_put_message(struct wire_writer *writer, const struct carried_message *message);
void wire_put_open(struct wire_writer *writer, uint64_t number, enum flow_lane lane,
                   const struct carried_message *message, const struct wire_position *position);
void wire_put_slice(struct wire_writer *writer, uint64_t number, enum flow_lane lane, uint64_t offset,
                    struct span slice);
