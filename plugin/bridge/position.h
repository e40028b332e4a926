/* Keeps a bridge's two ends agreed on the past, through the journal.
 *
 * The receiver's marks are stored with the connection that brought them. When the far end names a connection that this
 * journal never made, it holds marks from a copy of the journal, or from a time that a restore has undone. They could
 * pass for those of new messages, so the sender begins a new stream.
 *
 * A message that is slow to arrive is also stored, in pieces, as the messages of a flow beyond the outbox's. */
#pragma once

#include "outbox/keeper.h"
#include "wire/receiver.h"
#include "wire/sender.h"

/* What the journal has of the message in one lane. */
struct kept_part {
    struct wire_position position;
    uint64_t last_id; /* Of its pieces; 0 if there are none */
    bool given_up;
    uint64_t restored_id; /* While they are read back: the last so far */
    bool restoring;
    struct journal_step *fetch;
};

struct position {
    struct keeper *keeper;
    struct sender *sender;
    struct receiver *receiver;
    struct kept_part parts[FLOW_LANES];
};

/* Whether the far end's marks for `stream` are not this journal's doing. */
bool position_is_rewound(const struct position *position, const struct wire_hello *hello, uint64_t stream);
/* For the receiver's `marked`. If it cannot be stored, messages may come twice after a restart. */
void position_store_mark(struct position *position, uint32_t flow, uint64_t id);

/* Stores what has come of the messages that are half here, or with no `room` stops doing so, and erases what is no
 * longer needed. Returns when to be called again, or NEVER. With `now` NEVER, nothing is left for later. */
instant_t position_keep_parts(struct position *position, bool room, instant_t now);
/* These take what an earlier run left. The second returns false if the flow is not one of its own. */
void position_found_mark(struct position *position, const struct journal_fact *fact);
bool position_found_flow(struct position *position, const struct journal_flow *flow);
/* Reads back some more of those pieces, or with no `room` waits. Returns whether the HELLO must wait for more. */
bool position_restore_parts(struct position *position, bool room);
void position_stop_restoring(struct position *position);
