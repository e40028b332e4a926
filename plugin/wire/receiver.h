/* The receiving half of a bridge: puts messages together, publishes each once, and says how far it has got.
 *
 * A sender numbers its messages, and sends those of one flow in order. So one number per flow, its mark, is all
 * that is needed to know a message that comes a second time. */
#pragma once

#include "base/time.h"
#include "segment/purse.h"
#include "wire/figures.h"
#include "wire/packer.h"

/* This end has failed, which says nothing about the message. The connection ends, so that it comes again. */
#define RECEIVER_FAILED 0x03

/* `check` and `publish` return 0, a verdict, or RECEIVER_FAILED. The last two may be NULL. */
struct receiver_hooks {
    /* Would the message be accepted? Its payload may be yet to come. */
    uint8_t (*check)(void *context, const struct carried_message *message);
    uint8_t (*publish)(void *context, const struct carried_message *message);
    /* Room for a payload, or NULL. */
    uint8_t *(*allocate)(void *context, enum flow_lane lane, size_t bytes);
    void (*release)(void *context, enum flow_lane lane);
    /* A mark that must be stored before the frame that moved it is settled. */
    void (*marked)(void *context, uint32_t flow, uint64_t id);
    /* The marks of this stream are gone. */
    void (*forgot)(void *context, uint64_t stream);
    /* Whether to publish a message again, although it has been here. */
    bool (*misses)(void *context, const struct carried_message *message);
};

/* How far one far end has got. */
struct positions {
    uint64_t stream;
    uint64_t connection; /* Its last on which data came, or 0 if that is not known */
    uint64_t *marks;
    size_t mark_count;
    uint64_t restored_id; /* The highest that an earlier run stored */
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

    struct purse *purse;
    struct packer packer;

    /* The present far end's first. A bridge with several addresses has had others. */
    struct positions known[WIRE_KNOWN_STREAMS];
    struct assembly assemblies[FLOW_LANES];

    uint64_t connection;      /* Whose frames `received` counts */
    uint64_t next_connection; /* From the HELLO, until a frame of it comes */
    uint64_t received;
    uint64_t handling; /* The frame that is being taken */
    /* If set, frames may come out of order. WIRE_AHEAD_MAX_FRAMES bits, for those taken beyond `received`. */
    uint8_t *ahead;
    uint64_t settled;
    uint64_t first_refusal; /* The frame, or 0 */
    uint64_t pressed;       /* The last frame that was not patient */
    struct wire_ack told;
    enum clearance told_clearance;
    instant_t received_at; /* Of the first frame that the sender has not been told of, and likewise */
    instant_t settled_at;
    bool ack_forced;

    struct wire_verdict *verdicts;
    size_t verdict_count;
    size_t verdict_capacity;
};

/* Drops partial messages, and keeps the marks. */
void receiver_drop_partials(struct receiver *receiver);
void receiver_free(struct receiver *receiver);
/* An id that came on this connection in an earlier run. With `flow` below FLOW_NUMBERS it is that flow's mark. */
void receiver_restore(struct receiver *receiver, uint64_t stream, uint64_t connection, uint64_t flow, uint64_t id);

/* Fills in this half's part of the HELLO that starts a connection. All that was received must be settled. */
void receiver_greet(struct receiver *receiver, struct wire_hello *hello);
/* Takes the far end's HELLO. Returns true if its stream is not known here. */
bool receiver_greeted(struct receiver *receiver, const struct wire_hello *hello);
/* Takes a BATCH, OPEN or SLICE. Returns NULL, or why the connection must end. */
const char *receiver_take(struct receiver *receiver, const struct wire_frame *frame, instant_t now);
/* The marks of all frames up to `number` are stored. */
void receiver_settle(struct receiver *receiver, uint64_t number, instant_t now);

/* Asks the sender to hold or release a flow, with the next ACK. Returns false if that must wait. */
bool receiver_hold(struct receiver *receiver, uint32_t flow, bool held);

/* Tells a sender of version 2 what this end's quota lets it send, if that is news. */
void receiver_clear(struct receiver *receiver, enum clearance clearance);

/* When the next ACK is due, or NEVER. */
instant_t receiver_ack_due(const struct receiver *receiver);
/* `room` is how many messages of a backlog may be on their way. */
void receiver_put_ack(struct receiver *receiver, struct wire_writer *writer, size_t frame_max_bytes, uint64_t room);
