/* The sending half of a bridge: makes frames of the outbox's messages, and keeps each until the far end has settled
 * it. Urgent messages go first, and have places of their own in flight. */
#pragma once

#include "outbox/shares.h"
#include "outbox/window.h"
#include "wire/figures.h"
#include "wire/order.h"
#include "wire/pacer.h"
#include "wire/packer.h"

/* A message in the form in which it leaves. A payload at NULL is read from the parcel's stream. */
struct outgoing {
    struct carried_message message;
    uint64_t edition;
    uint8_t *copy; /* From malloc(): whatever the message points to that is not in the parcel's body */
};

struct sender_hooks {
    /* Fills in all of the message but id and flow, and returns FATE_DELIVERED; or says why it stays here. */
    enum fate (*prepare)(void *context, const struct parcel *parcel, struct outgoing *outgoing);
    /* Called once for each message, just before it is freed. `reason` goes with FATE_REFUSED. */
    void (*finished)(void *context, const struct parcel *parcel, enum fate fate, uint8_t reason);
};

struct transfer {
    struct parcel *parcel;
    struct outgoing outgoing;
    size_t offset;
};

struct flight {
    struct flight *prev, *next;
    struct pacer_stamp stamp;
    uint32_t bulk_messages, content_bytes;
    enum flow_lane lane; /* The class that it was sent for */
    bool patient;        /* Its ack may come late, so the pacer does not know of it */
};

struct sender {
    const struct sender_hooks *hooks;
    void *context;
    struct bridge_counters *counters;
    struct outbox *outbox;
    size_t small_bytes;        /* A payload up to this size is never sliced */
    size_t fixed_batch_bytes;  /* Or 0 to follow the link */
    size_t capped_batch_bytes; /* The most that it may then be, or 0 */
    bool patient;              /* Acks for a trickle of messages may wait */
    /* If set, the transport says when a class may send, in place of the pacer's window. */
    bool (*link_has_room)(void *link, enum flow_lane lane);
    void *link;
    enum clearance clearance;

    struct pacer pacer;
    struct packer packer;
    struct frame_order order;
    enum clearance far_clearance;
    size_t patient_bytes, unpressed_bytes; /* Of patient frames: all in flight, and those since any other */
    size_t frame_max_bytes;
    bool extended; /* The far end's HELLO was */
    uint64_t connection;
    uint64_t sent, received, settled; /* Frame numbers */
    struct flight *flights;           /* The frames that are not yet received */
    struct parcel *unsettled;         /* By id, and in the order sent */
    size_t unsettled_bytes;
    uint64_t room, bulk_in_flight; /* Messages */
    struct transfer transfers[FLOW_LANES];
    struct wire_position resumable[FLOW_LANES];
    size_t urgent_in_flight_bytes;
    size_t content_in_flight_bytes; /* As the far end will have it, expanded */
    struct shares shares;
    bool slice_next[FLOW_CLASSES]; /* A lane's slices and batches take turns */
    bool interrupted;              /* sender_next() stopped to bound its work, and wants to be called again */
};

/* Takes the far end's HELLO, and starts a connection whose own HELLO names `stream` and `connection`. */
void sender_greeted(struct sender *sender, const struct wire_hello *hello, uint64_t stream, uint64_t connection);
/* Puts all that is not settled back in the outbox. */
void sender_recall(struct sender *sender);

/* Writes the next frame, if one may go now. `writer` is empty, and has room for WIRE_FRAME_MAX_BYTES. */
bool sender_next(struct sender *sender, struct wire_writer *writer, instant_t now);
/* Returns NULL, or why the connection must end. */
const char *sender_take_ack(struct sender *sender, const struct wire_frame *frame, instant_t now);

/* When the oldest frame that the far end has not acknowledged left, or NEVER. */
instant_t sender_waiting_since(const struct sender *sender);
size_t sender_batch_bytes(const struct sender *sender);
/* What is left to send, and what is on its way. */
uint64_t sender_remaining_bytes(const struct sender *sender);

void outgoing_clear(struct outgoing *outgoing);
