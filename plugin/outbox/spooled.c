#include "outbox/spooled.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "spool/buffer.h"

/* The first that ends after `at`, or NULL. */
static const struct part *part_after(const struct spooled *spooled, const uint8_t *at)
{
    size_t low = 0;
    for (size_t high = spooled->part_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (part_end(&spooled->parts[middle]) <= at)
            low = middle + 1;
        else
            high = middle;
    }
    return low < spooled->part_count ? &spooled->parts[low] : NULL;
}

static int read_spooled(struct journal_source *source, size_t offset, uint8_t *bytes, size_t length)
{
    const struct spooled *spooled = (struct spooled *)source;
    const struct pages *pages = &spooled->spool->pages;
    uint8_t stored[SPOOL_BLOCK_BYTES + 2 * CHECKSUM_BYTES + 1];
    for (size_t done = 0, count; done < length; done += count) {
        const uint8_t *at = spooled->address + offset + done;
        const struct part *part = part_after(spooled, at);
        if (!part || part->start > at) {
            count = part ? least(length - done, (size_t)(part->start - at)) : length - done;
            memcpy(bytes + done, at, count);
            continue;
        }
        size_t before = part_margin_before(part), framed = before + part->length + part_margin_after(part);
        if (pread(pages->file, stored, framed, part->start - before - pages->base) != (ssize_t)framed ||
            !part_is_intact(part, stored + before))
            return EBADMSG;
        count = least(length - done, (size_t)(part_end(part) - at));
        memcpy(bytes + done, stored + before + (at - part->start), count);
    }
    return 0;
}

struct spooled *spooled_hold(struct spool *spool, const uint8_t *address, size_t bytes)
{
    struct pages *pages = &spool->pages;
    struct spooled *spooled = malloc(sizeof(*spooled) + (bytes / SPOOL_BLOCK_BYTES + 2) * sizeof(struct part));
    if (!spooled)
        return NULL;
    *spooled = (struct spooled){{read_spooled}, spool, address, bytes, 0};
    pages_take_in_edits(pages);
    for (const uint8_t *at = address; at < address + bytes;) {
        if (pages->table[page_at(pages, at)].state == PAGE_UNWRITTEN) {
            at = page_address(pages, page_at(pages, at) + 1);
            continue;
        }
        spooled->parts[spooled->part_count] = part_at(pages, (struct payload_span){address, bytes}, at);
        at = part_end(&spooled->parts[spooled->part_count++]);
    }
    struct spool_buffer *buffer = buffer_at(spool, address);
    if (buffer)
        buffer->holders++;
    else
        spool_hold(spool, address, bytes);
    return spooled;
}

void spooled_release(struct spooled *spooled)
{
    if (!spooled)
        return;
    struct spool_buffer *buffer = buffer_at(spooled->spool, spooled->address);
    if (buffer)
        buffer_close(spooled->spool, buffer);
    else
        spool_release(spooled->spool, spooled->address, spooled->bytes);
    free(spooled);
}
