/* A bridge's data frames on QUIC: each class has a one-way stream, its strand, so that a lost packet holds up only its
 * own class. Where order matters across strands, a frame names the frame that it must wait for.
 *
 *   stream     class, then any number of:   after  length  frame
 *   datagram   index                        after  length  frame      a second copy of an urgent frame
 */
#pragma once

#include "outbox/message.h"
#include "quic/bytes.h"

/* Three numbers. */
#define STRAND_HEADER_MAX_BYTES 30

/* Each returns how many bytes it wrote. `index` counts the urgent strand's frames from 0. */
size_t strand_put_header(uint8_t *bytes, uint64_t after, size_t frame_bytes);
size_t strand_put_copy_header(uint8_t *bytes, uint64_t index, uint64_t after, size_t frame_bytes);

struct strand {
    struct byte_queue waiting;
    size_t credited_bytes; /* Of those */
    size_t owed_bytes;     /* Have left the queue with no credit */
    uint64_t index;        /* Of the first frame in the queue */
};

/* The receiving end. Set `account`, and zero the rest. */
struct strands {
    struct quic_account *account;
    struct strand strands[FLOW_CLASSES];
    struct byte_queue copies;
    uint64_t urgent_taken; /* Frames, from either source */
};

void strands_clear(struct strands *strands);
/* Returns false if memory is out. */
bool strands_add(struct strands *strands, enum flow_lane lane, struct span bytes);
/* One that is malformed or finds no room is dropped, for the strand has the frame too. */
void strands_add_copy(struct strands *strands, struct span datagram);

/* Moves the most pressing frame whose turn has come to `buffer`, which has WIRE_FRAME_MAX_BYTES. All frames up to
 * `received` have been handled. Returns its length, which is 0 if there is none or `error` is set. */
size_t strands_next(struct strands *strands, uint64_t received, uint8_t *buffer, const char **error);
/* How many more bytes the far end may now send on this strand. Only its first frame waits here without taking from
 * the stream's window, so a frame may be larger than the window, and what waits is bounded all the same. */
size_t strands_take_credit(struct strands *strands, enum flow_lane lane);
