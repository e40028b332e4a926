/* A part is the least of a spooled payload that can be read and checked by itself.
 *
 *   short:   c[payload]0
 *   long:    c[head|block|block|block|tail]0c          | is a multiple of SPOOL_BLOCK_BYTES
 *
 * Whole blocks have their checksums in the index in RAM. What shares a block with other payloads has its checksum `c`
 * beside it in the file, so neither the reads nor the index grow as payloads get shorter. A buffer shares nothing and
 * is all blocks. So is a payload on an edited page, where nobody knows which `c` has gone out of date.
 */
#pragma once

#include "spool/pages.h"

#define CHECKSUM_BYTES sizeof(uint32_t)

enum checksum_place {
    CHECKSUM_BEFORE,
    CHECKSUM_AFTER,
    CHECKSUM_IN_INDEX,
};

struct part {
    const uint8_t *start;
    uint32_t length;
    enum checksum_place place;
    uint32_t from_index; /* Its checksum, or else its page's generation */
};

struct payload_span {
    const uint8_t *address;
    size_t length;
};

/* The part that holds the payload's byte at `at`. A block may reach beyond the payload. */
struct part part_at(const struct pages *pages, struct payload_span payload, const uint8_t *at);
/* False once an edit has changed it. */
bool part_is_current(const struct pages *pages, const struct part *part);

/* `bytes` is the part's start, or a copy. part_is_intact() also looks at the margins. */
uint32_t part_checksum(const struct part *part, const uint8_t *bytes);
bool part_is_intact(const struct part *part, const uint8_t *bytes);

static inline const uint8_t *part_end(const struct part *part)
{
    return part->start + part->length;
}

static inline size_t part_margin_before(const struct part *part)
{
    return part->place == CHECKSUM_BEFORE ? CHECKSUM_BYTES : 0;
}

static inline size_t part_margin_after(const struct part *part)
{
    return part->place == CHECKSUM_AFTER ? 1 + CHECKSUM_BYTES : 0;
}

static inline bool is_one_part(size_t payload_length)
{
    return payload_length <= SPOOL_BLOCK_BYTES;
}

/* What a payload takes in a batch, from CHECKSUM_BYTES before its address. */
static inline size_t framed_bytes(size_t payload_length)
{
    return CHECKSUM_BYTES + payload_length + 1 + (is_one_part(payload_length) ? 0 : CHECKSUM_BYTES);
}
