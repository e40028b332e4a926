#include "spool/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/numbers.h"

#define MOST_BUFFERS_IN_RAM 16384

static bool is_all_stored(const struct spool_buffer *buffer)
{
    return buffer->stored_pages == buffer->run.count;
}

static bool is_whole(const struct spool_buffer *buffer)
{
    return buffer->filled == buffer->length;
}

static uint32_t filled_pages(const struct spool_buffer *buffer)
{
    return is_whole(buffer) ? buffer->run.count : (uint32_t)(buffer->filled / SPOOL_PAGE_BYTES);
}

static void charge(struct spool *spool, struct spool_buffer *buffer)
{
    uint64_t filled_bytes = is_whole(buffer) ? page_bytes(buffer->run.count) : buffer->filled;
    uint64_t bytes = buffer->closed ? 0 : filled_bytes - page_bytes(buffer->stored_pages);
    spool->buffer_bytes += bytes - buffer->charged_bytes;
    buffer->charged_bytes = bytes;
}

/* Even the index takes RAM only for what has come. */
static void index_pages(struct spool *spool, struct spool_buffer *buffer)
{
    for (; buffer->indexed_pages < least(filled_pages(buffer) + 1, buffer->run.count); buffer->indexed_pages++)
        spool->pages.table[buffer->run.first + buffer->indexed_pages].buffer = buffer;
}

struct spool_buffer *buffer_open(struct spool *spool, size_t length)
{
    struct page_run run = pages_find(&spool->pages, pages_for(length + 1), pages_for(length + 1));
    struct spool_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer || run.count == 0 || spool->buffer_count == MOST_BUFFERS_IN_RAM || !pages_map_ram(&spool->pages, run)) {
        free(buffer);
        return NULL;
    }
    *buffer = (struct spool_buffer){.run = run, .bytes = page_address(&spool->pages, run.first), .length = length};
    pages_take(&spool->pages, run);
    index_pages(spool, buffer);
    DL_APPEND(spool->buffers, buffer);
    spool->buffer_count++;
    return buffer;
}

static void unlist(struct spool *spool, struct spool_buffer *buffer)
{
    DL_DELETE(spool->buffers, buffer);
    spool->buffer_count--;
}

void buffer_close(struct spool *spool, struct spool_buffer *buffer)
{
    if (buffer->holders > 0) {
        buffer->holders--;
        return;
    }
    buffer->closed = true;
    if (spool->write.busy && spool->write.buffer == buffer)
        return;
    charge(spool, buffer);
    spool->charged_pages -= buffer->claimed_pages;
    if (!is_all_stored(buffer))
        unlist(spool, buffer);
    /* Addresses that still show RAM must never be given to a batch, so they stay taken. */
    if (is_all_stored(buffer) || pages_map_file(&spool->pages, buffer->run)) {
        uint32_t used = buffer->indexed_pages;
        spool_bury(spool, (struct page_run){buffer->run.first, used});
        if (used < buffer->run.count)
            pages_give_back(&spool->pages, (struct page_run){buffer->run.first + used, buffer->run.count - used});
    } else {
        pages_let_go(&spool->pages, buffer->run);
        for (uint32_t i = 0; i < buffer->indexed_pages; i++)
            spool->pages.table[buffer->run.first + i].buffer = NULL;
    }
    free(buffer);
}

struct spool_buffer *buffer_at(const struct spool *spool, const void *address)
{
    return pages_contain(&spool->pages, address) ? spool->pages.table[page_at(&spool->pages, address)].buffer : NULL;
}

bool buffer_fits_disk(const struct spool *spool, const struct spool_buffer *buffer)
{
    return page_bytes(buffer->run.count - buffer->claimed_pages) <= spool_room_bytes(spool);
}

bool buffer_claim_disk(struct spool *spool, struct spool_buffer *buffer)
{
    if (!buffer_fits_disk(spool, buffer))
        return false;
    spool->charged_pages += filled_pages(buffer) - buffer->claimed_pages;
    buffer->claimed_pages = filled_pages(buffer);
    return true;
}

void buffer_set_filled(struct spool *spool, struct spool_buffer *buffer, size_t filled)
{
    buffer->filled = most(buffer->filled, filled);
    index_pages(spool, buffer);
    charge(spool, buffer);
}

/* Counted from the buffer's first page. */
static struct page_run next_to_write(const struct spool_buffer *buffer)
{
    uint32_t first = 1 + buffer->stored_pages;
    uint32_t end = buffer->claimed_pages;
    return first < end ? (struct page_run){first, end - first} : (struct page_run){0, end == buffer->run.count ? 1 : 0};
}

bool buffers_write_some(struct spool *spool)
{
    if (spool->write.busy || spool->failure)
        return false;
    for (struct spool_buffer *buffer = spool->buffers; buffer; buffer = buffer->next) {
        buffer_claim_disk(spool, buffer);
        struct page_run run = next_to_write(buffer);
        if (run.count == 0)
            continue;
        run.count = (uint32_t)least(run.count, pages_for(spool->batch_bytes));
        uint64_t left_bytes = buffer->length + 1 - page_bytes(run.first);
        run.first += buffer->run.first;
        spool_start_write(spool, run, least(left_bytes, page_bytes(run.count)), buffer);
        DL_DELETE(spool->buffers, buffer);
        DL_APPEND(spool->buffers, buffer);
        return true;
    }
    return false;
}

bool buffers_are_many(const struct spool *spool)
{
    return spool->buffer_count > MOST_BUFFERS_IN_RAM / 2;
}

int buffer_written(struct spool *spool, struct spool_buffer *buffer, struct page_run run, int error)
{
    if (buffer->closed) {
        buffer_close(spool, buffer);
        return error;
    }
    /* Pages that another plugin has edited meanwhile are written again. */
    for (uint32_t number = run.first; !error && number < run.first + run.count; number++)
        if (!page_matches(&spool->pages.table[number], page_address(&spool->pages, number)))
            return 0;
    if (error || !pages_map_file(&spool->pages, run))
        return error ? error : ENOMEM;
    for (uint32_t i = 0; i < run.count; i++)
        spool->pages.table[run.first + i].state = PAGE_STORED;
    buffer->stored_pages += run.count;
    charge(spool, buffer);
    if (is_all_stored(buffer))
        unlist(spool, buffer);
    return 0;
}

void buffers_free_all(struct spool *spool)
{
    for (uint32_t number = 0, seen = 0; seen < spool->pages.taken_count; number++) {
        struct spool_buffer *buffer = spool->pages.table[number].buffer;
        if (!page_is_taken(&spool->pages, number))
            continue;
        seen++;
        if (buffer) {
            seen += buffer->run.count - 1;
            number += buffer->run.count - 1;
            free(buffer);
        }
    }
}
