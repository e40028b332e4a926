/* The receiving half of a bridge: puts messages together, publishes each once, and says how far it has got.
 *
 * A sender numbers its messages, and sends those of one flow in order. So one number per flow, its mark, is all
 * that is needed to know a message that comes a second time. */
#pragma once

#include "base/time.h"
#include "bridge/figures.h"
#include "bridge/wire.h"

/* This end has failed, which says nothing about the message. The connection ends, so that it comes again. */
#define RECEIVER_FAILED 0x03

/* `check` and `publish` return 0, a verdict, or RECEIVER_FAILED. */
struct receiver_hooks {
    /* Would the message be accepted? Its payload may be yet to come. */
    uint8_t (*check)(void *context, const struct carried_message *message);
    uint8_t (*publish)(void *context, const struct carried_message *message);
    /* Room for a payload, or NULL. */
    uint8_t *(*allocate)(void *context, enum flow_lane lane, size_t bytes);
    void (*release)(void *context, enum flow_lane lane);
    /* A mark that must be stored before the frame that moved it is settled. */
    void (*marked)(void *context, uint32_t flow, uint64_t id);
};

/* A sliced message on its way in. */
struct assembly {
    struct wire_position position;
    struct carried_message message;
    uint8_t *header;  /* Owns the message's topic and properties */
    uint8_t *payload; /* NULL while the slices of a refused message are passed over */
    instant_t opened;
    bool open; /* On this connection */
};

struct receiver {
    const struct receiver_hooks *hooks;
    void *context;
    struct bridge_counters *counters;

    uint64_t stream;
    uint64_t *marks;
    size_t mark_count;
    struct assembly assemblies[FLOW_LANES];

    uint64_t connection;      /* Whose frames `received` counts */
    uint64_t next_connection; /* From the HELLO, until a frame of it comes */
    uint64_t received;
    uint64_t settled;
    uint64_t first_refusal; /* The frame, or 0 */
    struct wire_ack told;
    instant_t settled_at;
    bool ack_forced;

    struct wire_verdict *verdicts;
    size_t verdict_count;
    size_t verdict_capacity;
};

/* Drops partial messages, and keeps the marks. */
void receiver_drop_partials(struct receiver *receiver);
void receiver_free(struct receiver *receiver);
/* Returns false if out of memory. */
bool receiver_restore_mark(struct receiver *receiver, uint32_t flow, uint64_t id);

/* Fills in this half's part of the HELLO that starts a connection. All that was received must be settled. */
void receiver_greet(struct receiver *receiver, struct wire_hello *hello);
/* Takes the far end's HELLO. Returns true if it starts a new stream, which clears the marks. */
bool receiver_greeted(struct receiver *receiver, const struct wire_hello *hello);
/* Takes a BATCH, OPEN or SLICE. Returns NULL, or why the connection must end. */
const char *receiver_take(struct receiver *receiver, const struct wire_frame *frame, instant_t now);
/* The marks of all frames up to `number` are stored. */
void receiver_settle(struct receiver *receiver, uint64_t number, instant_t now);

/* When the next ACK is due, or NEVER. */
instant_t receiver_ack_due(const struct receiver *receiver);
/* `room` is how many messages of a backlog may be on their way. */
void receiver_put_ack(struct receiver *receiver, struct wire_writer *writer, size_t frame_max_bytes, uint64_t room);
