/* zstd for all of a broker's bridges. It keeps nothing from one frame to the next, so one serves them all: what a
 * connection remembers is in its packer and unpacker. */
#pragma once

#include "base/time.h"
#include "outbox/message.h"
#include "segment/purse.h"

/* The most that is compressed as one, and so the most that a far end can make of one packet. */
#define CODEC_CONTENT_MAX_BYTES (64 << 10)

/* Zero it, and set the purse. Each half is made, and paid for, when it is first needed. */
struct codec {
    struct purse *purse;
    struct compressor *compressor;
    struct expander *expander;
    instant_t rested_at; /* When the thorough work done so far will have been made up for */
};

/* A look at a sample, which takes a fraction of a microsecond. Encrypted data, images and archives look random. */
bool looks_random(struct span bytes);

/* These return false if there is no memory for it. */
bool codec_open_compressor(struct codec *codec);
bool codec_open_expander(struct codec *codec);
void codec_free(struct codec *codec);
/* What zstd holds beyond what was paid for. */
size_t codec_excess_bytes(const struct codec *codec);

/* Both return bytes that last until the next call, or none on failure. `history` is what came before; the expander's
 * must end with all of the compressor's. */
struct span codec_compress(struct codec *codec, struct span history, struct span content, instant_t now);
struct span codec_expand(struct codec *codec, struct span history, struct span packed);
