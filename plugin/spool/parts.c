#include "spool/parts.h"

#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"

static const struct page *page_of(const struct pages *pages, const uint8_t *address)
{
    return &pages->table[page_at(pages, address)];
}

static const uint8_t *block_start(const struct pages *pages, const uint8_t *address)
{
    return address - (size_t)(address - pages->base) % SPOOL_BLOCK_BYTES;
}

static struct part block_at(const struct pages *pages, const uint8_t *address)
{
    const struct page *page = page_of(pages, address);
    const uint8_t *start = block_start(pages, address);
    size_t offset = (size_t)(start - pages->base) % SPOOL_PAGE_BYTES;
    return (struct part){start, (uint32_t)least(page_stored_bytes(page) - offset, SPOOL_BLOCK_BYTES), CHECKSUM_IN_INDEX,
                         page->checksums[offset / SPOOL_BLOCK_BYTES]};
}

static bool has_an_edited_end(const struct pages *pages, const uint8_t *start, size_t length)
{
    return page_of(pages, start)->state == PAGE_EDITED || page_of(pages, start + length - 1)->state == PAGE_EDITED;
}

static struct part beside_checksum(const struct pages *pages, const uint8_t *start, const uint8_t *end,
                                   enum checksum_place place)
{
    return (struct part){start, (uint32_t)(end - start), place, page_of(pages, start)->generation};
}

struct part part_at(const struct pages *pages, struct payload_span payload, const uint8_t *at)
{
    const uint8_t *end = payload.address + payload.length;
    if (page_of(pages, at)->buffer || has_an_edited_end(pages, payload.address, payload.length))
        return block_at(pages, at);
    if (is_one_part(payload.length))
        return beside_checksum(pages, payload.address, end, CHECKSUM_BEFORE);
    const uint8_t *start = block_start(pages, at);
    if (start <= payload.address)
        return beside_checksum(pages, payload.address, start + SPOOL_BLOCK_BYTES, CHECKSUM_BEFORE);
    if (start + SPOOL_BLOCK_BYTES >= end)
        return beside_checksum(pages, start, end, CHECKSUM_AFTER);
    return block_at(pages, at);
}

bool part_is_current(const struct pages *pages, const struct part *part)
{
    if (part->place == CHECKSUM_IN_INDEX)
        return block_at(pages, part->start).from_index == part->from_index;
    return !has_an_edited_end(pages, part->start, part->length);
}

/* The seed keeps a payload and its checksum from passing at another place, or as what a lost write left behind. */
uint32_t part_checksum(const struct part *part, const uint8_t *bytes)
{
    if (part->place == CHECKSUM_IN_INDEX)
        return block_checksum(bytes, part->length);
    return (uint32_t)XXH3_64bits_withSeed(bytes, part->length,
                                          (uint64_t)(uintptr_t)part->start << 8 | part->from_index);
}

bool part_is_intact(const struct part *part, const uint8_t *bytes)
{
    uint32_t expected = part->from_index;
    if (part->place != CHECKSUM_IN_INDEX)
        memcpy(&expected, part->place == CHECKSUM_BEFORE ? bytes - CHECKSUM_BYTES : bytes + part->length + 1,
               CHECKSUM_BYTES);
    return part_checksum(part, bytes) == expected;
}
