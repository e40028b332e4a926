/* Where each class has a stream of its own, a frame may arrive before those of other classes that were sent earlier.
 * This finds the frame that it must not pass: the last that had a message of the same flow, or a slice of the same
 * lane. */
#pragma once

#include "outbox/outbox.h"

struct frame_order {
    bool kept;
    uint64_t after;  /* For the frame that is being made: all up to this must be handled first. 0 is none */
    uint64_t serial; /* Counts frames across connections, so that a flow's trail never goes stale */
    uint64_t first_serial;
    enum flow_lane lane;
    uint64_t slices[FLOW_LANES]; /* Trails: each is a frame's serial and class in one number */
};

/* The frames of a new connection count from 1. */
void order_begin_connection(struct frame_order *order, bool kept);
void order_begin_frame(struct frame_order *order, enum flow_lane lane);
/* The frame has this message, or its OPEN or a slice. */
void order_add_message(struct frame_order *order, const struct outbox *outbox, const struct parcel *parcel,
                       bool retain);
void order_add_slice(struct frame_order *order, enum flow_lane wire_lane);
void order_end_frame(struct frame_order *order);
