/* Compresses one connection's data frames across messages, and expands the far end's.
 *
 * Both ends remember the last bytes of the frames that were packed, and zstd refers back into them. That is all the
 * state there is, so a connection takes 2 to 64 KB where a zstd stream would take hundreds. Each lane has a history of
 * its own, so that only the frames of one lane need to arrive in order. */
#pragma once

#include "wire/codec.h"
#include "wire/wire.h"

struct packer_history {
    uint8_t *at; /* NULL until it is used */
    uint32_t bytes;
};

/* One direction of a connection, at either end. With no codec, nothing is packed. */
struct packer {
    struct codec *codec;
    uint32_t history_bytes; /* The most in each */
    struct packer_history histories[FLOW_LANES];
    float ratios[FLOW_LANES]; /* Of late; at the sending end */
};

/* Starts the receiving end, with a fair share of the purse among `bridges`. Returns the `packing` for its HELLO. */
uint32_t packer_offer(struct packer *packer, struct codec *codec, size_t bridges);
/* Starts the sending end, given the far end's `packing`. */
void packer_accept(struct packer *packer, struct codec *codec, size_t bridges, uint32_t packing);
void packer_close(struct packer *packer);

/* How many bytes like these a frame should get, to have about `packed_bytes` on the link. */
size_t packer_content_bytes(const struct packer *packer, enum flow_lane lane, struct span like, size_t packed_bytes);
/* Replaces a data frame with a PACKED one, if that is worth it. With a `lane` of FLOW_LANES or more it stands alone. */
void packer_pack(struct packer *packer, unsigned lane, struct wire_writer *writer, size_t frame_max_bytes,
                 instant_t now);
/* As wire_parse(), for a frame that may be PACKED. It lasts until the codec next expands one. */
const char *packer_parse(struct packer *packer, struct span bytes, struct wire_frame *frame);
