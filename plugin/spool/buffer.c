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

static uint32_t pages_in_ram(const struct spool_buffer *buffer)
{
    bool counts_in_full = buffer->promise == PROMISED_RAM || buffer->filled == buffer->length;
    return (counts_in_full ? buffer->run.count : pages_for(buffer->filled)) - buffer->stored_pages;
}

static void charge(struct spool *spool, struct spool_buffer *buffer, uint32_t pages)
{
    bool filling = buffer->promise == PROMISED_DISK && buffer->filled < buffer->length && !buffer->closed;
    spool->filling_count += (uint32_t)filling - (uint32_t)buffer->filling;
    buffer->filling = filling;
    spool->buffer_bytes += page_bytes(pages) - buffer->charged_bytes;
    buffer->charged_bytes = page_bytes(pages);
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
    for (uint32_t i = 0; i < run.count; i++)
        spool->pages.table[run.first + i] = (struct page){.buffer = buffer, .live_bytes = SPOOL_PAGE_BYTES};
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
    buffer->closed = true;
    if (spool->write.busy && spool->write.buffer == buffer)
        return;
    charge(spool, buffer, 0);
    spool->charged_pages -= buffer->promise == PROMISED_DISK ? buffer->run.count : 0;
    if (!is_all_stored(buffer))
        unlist(spool, buffer);
    /* Addresses that still show RAM must never be given to a batch, so they stay taken. */
    if (is_all_stored(buffer) || pages_map_file(&spool->pages, buffer->run)) {
        spool_bury(spool, buffer->run);
    } else {
        pages_let_go(&spool->pages, buffer->run);
        for (uint32_t i = 0; i < buffer->run.count; i++)
            spool->pages.table[buffer->run.first + i].buffer = NULL;
    }
    free(buffer);
}

struct spool_buffer *buffer_at(const struct spool *spool, const void *address)
{
    return pages_contain(&spool->pages, address) ? spool->pages.table[page_at(&spool->pages, address)].buffer : NULL;
}

bool buffer_promise_disk(struct spool *spool, struct spool_buffer *buffer)
{
    if (buffer->promise != PROMISED_DISK && page_bytes(buffer->run.count) <= spool_room_bytes(spool)) {
        buffer->promise = PROMISED_DISK;
        spool->charged_pages += buffer->run.count;
        charge(spool, buffer, pages_in_ram(buffer));
    }
    return buffer->promise == PROMISED_DISK;
}

void buffer_promise_ram(struct spool *spool, struct spool_buffer *buffer)
{
    buffer->promise = PROMISED_RAM;
    charge(spool, buffer, pages_in_ram(buffer));
}

void buffer_set_filled(struct spool *spool, struct spool_buffer *buffer, size_t filled)
{
    buffer->filled = filled;
    charge(spool, buffer, pages_in_ram(buffer));
}

/* Counted from the buffer's first page. */
static struct page_run next_to_write(const struct spool_buffer *buffer)
{
    bool whole = buffer->filled == buffer->length;
    uint32_t first = 1 + buffer->stored_pages;
    uint32_t end = whole ? buffer->run.count : (uint32_t)(buffer->filled / SPOOL_PAGE_BYTES);
    return first < end ? (struct page_run){first, end - first} : (struct page_run){0, whole ? 1 : 0};
}

bool buffers_write_some(struct spool *spool)
{
    if (spool->write.busy || spool->failure)
        return false;
    for (struct spool_buffer *buffer = spool->buffers; buffer; buffer = buffer->next) {
        struct page_run run = next_to_write(buffer);
        if (run.count == 0 || !buffer_promise_disk(spool, buffer))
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
    if (error || !pages_map_file(&spool->pages, run))
        return error ? error : ENOMEM;
    for (uint32_t i = 0; i < run.count; i++)
        spool->pages.table[run.first + i].state = PAGE_STORED;
    buffer->stored_pages += run.count;
    charge(spool, buffer, pages_in_ram(buffer));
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
