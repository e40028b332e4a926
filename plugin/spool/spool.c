#include "spool/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "spool/buffer.h"

static int write_all(int file, const uint8_t *bytes, size_t length, off_t offset)
{
    while (length > 0) {
        ssize_t written = pwrite(file, bytes, length, offset);
        if (written <= 0)
            return written < 0 ? errno : ENOSPC;
        bytes += written;
        length -= (size_t)written;
        offset += written;
    }
    return 0;
}

static void write_page(struct spool_write *write, uint32_t index, const uint8_t *bytes)
{
    uint32_t number = write->run.first + index;
    size_t length = least(write->length - page_bytes(index), SPOOL_PAGE_BYTES);
    page_seal(&write->pages->table[number], bytes, length);
    write->error = write_all(write->pages->file, bytes, length, (off_t)page_bytes(number));
}

/* Adds bytes to the staging page, and writes it whenever it is complete. */
static void gather(struct spool_write *write, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length && !write->error;) {
        size_t offset = write->gathered % SPOOL_PAGE_BYTES;
        size_t count = least(length - done, SPOOL_PAGE_BYTES - offset);
        memcpy(write->staging + offset, (const uint8_t *)bytes + done, count);
        done += count;
        write->gathered += count;
        if (offset + count == SPOOL_PAGE_BYTES || write->gathered == write->length)
            write_page(write, pages_for(write->gathered) - 1, write->staging);
    }
}

static void gather_piece(struct spool_write *write, size_t index)
{
    const struct spool_piece *piece = &write->pieces[index];
    const uint8_t *address = page_address(write->pages, write->run.first) + write->gathered + CHECKSUM_BYTES;
    struct payload_span payload = {address, piece->length};
    struct part ends[] = {[CHECKSUM_BEFORE] = part_at(write->pages, payload, address),
                          [CHECKSUM_AFTER] = part_at(write->pages, payload, address + piece->length - 1)};
    /* Both before the bytes are copied, so that an edit after either shows when the batch is done. */
    for (int i = CHECKSUM_BEFORE; i <= (is_one_part(piece->length) ? CHECKSUM_BEFORE : CHECKSUM_AFTER); i++)
        write->checksums[index][i] = part_checksum(&ends[i], (const uint8_t *)piece->bytes + (ends[i].start - address));
    gather(write, &write->checksums[index][CHECKSUM_BEFORE], CHECKSUM_BYTES);
    gather(write, piece->bytes, piece->length);
    gather(write, "", 1); /* Plugins expect a zero after a payload */
    if (!is_one_part(piece->length))
        gather(write, &write->checksums[index][CHECKSUM_AFTER], CHECKSUM_BYTES);
}

/* The copy in RAM is given up on the strength of this, so an error must show now and not in some later writeback. */
static void write_pages(struct job *job)
{
    struct spool_write *write = (struct spool_write *)job;
    write->error = 0;
    write->gathered = 0;
    if (!write->buffer && write->piece_count == 0)
        memset(write->staging, 0, SPOOL_PAGE_BYTES);
    for (size_t i = 0; i < write->piece_count && !write->error; i++)
        gather_piece(write, i);
    for (uint32_t i = 0; write->piece_count == 0 && i < write->run.count && !write->error; i++)
        write_page(write, i, write->buffer ? page_address(write->pages, write->run.first + i) : write->staging);
    if (!write->error && fdatasync(write->pages->file) != 0)
        write->error = errno;
}

/* On a file system without holes the space stays with the file, which uses it again. */
static void punch_holes(struct job *job)
{
    const struct spool_punch *punch = (struct spool_punch *)job;
    for (size_t i = 0; i < punch->count; i++) {
        fallocate(punch->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)page_bytes(punch->holes[i].first),
                  (off_t)page_bytes(punch->holes[i].count));
    }
}

struct spool *spool_open(const struct spool_settings *settings)
{
    struct spool *spool = calloc(1, sizeof *spool);
    if (!spool) {
        close(settings->file);
        errno = ENOMEM;
        return NULL;
    }
    spool->context = settings->context;
    spool->batch_bytes = settings->batch_bytes;
    spool->first_dead = NO_PAGE;
    spool->write.job.run = write_pages;
    spool->write.pages = &spool->pages;
    spool->punch.job.run = punch_holes;
    spool->punch.file = settings->file;

    /* A payload needs one unbroken run of addresses, so leave as many again for the gaps. */
    uint64_t limit_bytes = settings->file < 0 ? 0 : least(settings->limit_bytes, UINT64_MAX / 8);
    uint64_t wanted_bytes = 2 * (limit_bytes + least(settings->buffer_bytes, UINT64_MAX / 8));
    wanted_bytes = settings->address_bytes ? least(wanted_bytes, settings->address_bytes) : wanted_bytes;
    int error = pages_open(&spool->pages, settings->file, wanted_bytes);
    cache_open(&spool->cache, &spool->pages, settings->cache_bytes);
    if (error) {
        spool_close(spool);
        errno = error;
        return NULL;
    }
    spool_set_limit(spool, limit_bytes);
    return spool;
}

void spool_set_limit(struct spool *spool, uint64_t limit_bytes)
{
    spool->disk_limit_bytes = limit_bytes;
    spool->limit_bytes = least(limit_bytes, page_bytes(spool->pages.count) / 4 * 3);
}

void spool_close(struct spool *spool)
{
    worker_stop(&spool->writer);
    for (size_t i = 0; i < spool->write.piece_count; i++)
        spool->write.pieces[i].done(spool->context, &spool->write.pieces[i], NULL);
    buffers_free_all(spool);
    cache_close(&spool->cache);
    pages_close(&spool->pages);
    if (spool->pages.file >= 0)
        close(spool->pages.file);
    free(spool);
}

uint64_t spool_used_bytes(const struct spool *spool)
{
    return page_bytes(spool->charged_pages) + spool->journal_bytes;
}

uint64_t spool_room_bytes(const struct spool *spool)
{
    uint64_t left_by_journal = spool->disk_limit_bytes - least(spool->journal_bytes, spool->disk_limit_bytes);
    uint64_t limit_bytes = spool->failure ? 0 : least(spool->limit_bytes, left_by_journal);
    return limit_bytes - least(page_bytes(spool->charged_pages) + spool->kept_bytes, limit_bytes);
}

/* A dead page is not free until its hole is punched, or the hole could land on its next contents. */
void spool_bury(struct spool *spool, struct page_run run)
{
    for (uint32_t number = run.first; number < run.first + run.count; number++) {
        struct page *page = &spool->pages.table[number];
        if (page->state == PAGE_DAMAGED || page->state == PAGE_OPEN)
            pages_map_file(&spool->pages, (struct page_run){number, 1});
        cache_forget_page(&spool->cache, number);
        *page = (struct page){.next_dead = NO_PAGE};
        *(spool->first_dead == NO_PAGE ? &spool->first_dead : &spool->pages.table[spool->last_dead].next_dead) = number;
        spool->last_dead = number;
    }
}

static void start_punch(struct spool *spool)
{
    struct spool_punch *punch = &spool->punch;
    if (punch->count > 0 || spool->first_dead == NO_PAGE || spool->keeps_dead)
        return;
    for (; spool->first_dead != NO_PAGE; spool->first_dead = spool->pages.table[spool->first_dead].next_dead) {
        struct page_run *last = punch->count > 0 ? &punch->holes[punch->count - 1] : NULL;
        if (last && last->first + last->count == spool->first_dead)
            last->count++;
        else if (punch->count < SPOOL_MOST_HOLES)
            punch->holes[punch->count++] = (struct page_run){spool->first_dead, 1};
        else
            break;
    }
    worker_submit(&spool->writer, &punch->job);
}

static void finish_punch(struct spool *spool)
{
    for (size_t i = 0; i < spool->punch.count; i++) {
        struct page_run hole = spool->punch.holes[i];
        memset(&spool->pages.table[hole.first], 0, hole.count * sizeof(struct page));
        pages_give_back(&spool->pages, hole);
    }
    spool->punch.count = 0;
}

void spool_start_write(struct spool *spool, struct page_run run, uint64_t length, struct spool_buffer *buffer)
{
    struct spool_write *write = &spool->write;
    write->run = run;
    write->length = length;
    write->buffer = buffer;
    write->busy = true;
    start_punch(spool);
    worker_submit(&spool->writer, &write->job);
}

bool spool_batch_begin(struct spool *spool, size_t first_length)
{
    uint32_t needed = pages_for(framed_bytes(first_length));
    uint32_t allowed = (uint32_t)(least(spool_room_bytes(spool), spool->batch_bytes) / SPOOL_PAGE_BYTES);
    if (spool->write.busy || page_bytes(needed) > spool_room_bytes(spool))
        return false;
    spool->write.run = pages_find(&spool->pages, needed, (uint32_t)most(allowed, needed));
    spool->write.length = 0;
    return spool->write.run.count > 0;
}

struct spool_piece *spool_batch_add(struct spool *spool, struct spool_piece piece)
{
    struct spool_write *write = &spool->write;
    if (write->piece_count == SPOOL_MOST_PIECES ||
        write->length + framed_bytes(piece.length) > page_bytes(write->run.count))
        return NULL;
    write->length += framed_bytes(piece.length);
    write->pieces[write->piece_count] = piece;
    return &write->pieces[write->piece_count++];
}

void spool_batch_write(struct spool *spool)
{
    struct page_run run = {spool->write.run.first, pages_for(spool->write.length)};
    pages_take(&spool->pages, run);
    spool->charged_pages += run.count;
    spool->write.generation++;
    for (uint32_t i = 0; i < run.count; i++)
        spool->pages.table[run.first + i].generation = spool->write.generation;
    spool_start_write(spool, run, spool->write.length, NULL);
}

void spool_hold(struct spool *spool, const uint8_t *address, size_t length)
{
    address -= CHECKSUM_BYTES;
    for (const uint8_t *end = address + framed_bytes(length); address < end;) {
        uint32_t number = page_at(&spool->pages, address);
        size_t count = least((size_t)(end - address), (size_t)(page_address(&spool->pages, number + 1) - address));
        spool->pages.table[number].live_bytes += (uint32_t)count;
        address += count;
    }
}

void spool_release(struct spool *spool, const uint8_t *address, size_t length)
{
    cache_forget_payload(&spool->cache, (struct payload_span){address, length});
    address -= CHECKSUM_BYTES;
    for (const uint8_t *end = address + framed_bytes(length); address < end;) {
        uint32_t number = page_at(&spool->pages, address);
        size_t count = least((size_t)(end - address), (size_t)(page_address(&spool->pages, number + 1) - address));
        spool->pages.table[number].live_bytes -= (uint32_t)count;
        if (spool->pages.table[number].live_bytes == 0) {
            spool->charged_pages--;
            spool_bury(spool, (struct page_run){number, 1});
        }
        address += count;
    }
}

/* Another plugin may edit a payload in place as it is sent. */
static bool is_as_written(const struct spool_write *write, size_t index, const uint8_t *address)
{
    const struct spool_piece *piece = &write->pieces[index];
    for (const uint8_t *at = address; at < address + piece->length;) {
        struct part part = part_at(write->pages, (struct payload_span){address, piece->length}, at);
        uint32_t written = part.place == CHECKSUM_IN_INDEX ? part.from_index : write->checksums[index][part.place];
        if (part_checksum(&part, (const uint8_t *)piece->bytes + (at - address)) != written)
            return false;
        at = part_end(&part);
    }
    return true;
}

static void finish_batch(struct spool *spool)
{
    struct spool_write *write = &spool->write;
    bool kept = !write->error && write->piece_count > 0;
    for (uint32_t i = 0; kept && i < write->run.count; i++) {
        struct page *page = &spool->pages.table[write->run.first + i];
        page->state = PAGE_STORED;
        page->live_bytes = (uint32_t)page_stored_bytes(page);
    }
    if (!kept) {
        spool->charged_pages -= write->run.count;
        spool_bury(spool, write->run);
    }
    uint8_t *address = page_address(&spool->pages, write->run.first) + CHECKSUM_BYTES;
    for (size_t i = 0; i < write->piece_count; i++) {
        struct spool_piece *piece = &write->pieces[i];
        bool edited = kept && !is_as_written(write, i, address);
        if (edited)
            spool_release(spool, address, piece->length);
        piece->done(spool->context, piece, kept && !edited ? address : NULL);
        address += framed_bytes(piece->length);
    }
    write->piece_count = 0;
}

static void finish_write(struct spool *spool)
{
    struct spool_write *write = &spool->write;
    write->busy = false;
    if (write->buffer)
        write->error = buffer_written(spool, write->buffer, write->run, write->error);
    else
        finish_batch(spool);
    spool->failure = write->error;
    if (write->error) {
        spool->write_errors++;
        spool->failed_pages = (uint32_t)least(write->run.count, pages_for(spool->batch_bytes));
    }
}

void spool_turn(struct spool *spool)
{
    for (struct job *job; (job = worker_collect(&spool->writer));)
        if (job == &spool->punch.job)
            finish_punch(spool);
        else
            finish_write(spool);
    start_punch(spool);
}

/* As much is written as failed, or a disk with a little room would seem to recover and fail by turns. */
void spool_retry(struct spool *spool)
{
    if (spool->failure && !spool->write.busy) {
        spool->write.run = pages_find(&spool->pages, spool->failed_pages, spool->failed_pages);
        spool->write.length = page_bytes(spool->write.run.count);
        if (spool->write.length > 0)
            spool_batch_write(spool);
    }
}
