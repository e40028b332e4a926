/* Keeps payloads on disk for as long as the broker runs. It is no persistence: nothing in it outlives the process.
 *
 * Payloads get there in two ways. Those on the heap are gathered into a batch, and given a new address once it is
 * synced. A buffer (spool/buffer.h) has its address in the spool from the start. One write is under way at a time.
 */
#pragma once

#include "spool/cache.h"

/* Enough for a batch of the shortest payloads to be worth its sync. */
#define SPOOL_MOST_PIECES 8192
#define SPOOL_MOST_HOLES 64

struct spool_piece;

/* Tells what became of a piece: `address` is where it now lies, followed by a zero, or NULL if the write failed
 * or the bytes were edited meanwhile. */
typedef void spool_piece_done(void *context, struct spool_piece *piece, uint8_t *address);

/* A payload or a run in a batch. Until the batch is done, `bytes` must stay where they are. */
struct spool_piece {
    void *bytes;
    size_t length;
    void *owner;
    spool_piece_done *done;
};

struct spool_write {
    struct job job;
    struct pages *pages;
    struct page_run run;
    uint64_t length, gathered;
    size_t piece_count;          /* Of a batch */
    struct spool_buffer *buffer; /* Or of a buffer. With neither, zeros test whether a failed disk has recovered. */
    bool busy;
    uint8_t generation;
    int error;
    struct spool_piece pieces[SPOOL_MOST_PIECES];
    uint32_t checksums[SPOOL_MOST_PIECES][CHECKSUM_IN_INDEX]; /* By enum checksum_place */
    uint8_t staging[SPOOL_PAGE_BYTES];
};

/* Returns the disk space of dead pages. */
struct spool_punch {
    struct job job;
    int file;
    size_t count; /* 0 when not under way */
    struct page_run holes[SPOOL_MOST_HOLES];
};

struct spool {
    struct pages pages;
    struct cache cache;
    struct worker writer;
    void *context;
    uint64_t disk_limit_bytes; /* With the journal, which needs no addresses */
    uint64_t limit_bytes, batch_bytes;
    uint64_t journal_bytes; /* Another file's share of the limit */
    uint64_t kept_bytes;    /* Of the limit, not to be used yet */
    uint32_t charged_pages; /* Written, or claimed by a buffer */
    uint32_t first_dead, last_dead;
    bool keeps_dead; /* Another process is reading the file, as it was when this was set */

    struct spool_buffer *buffers; /* Those with pages in RAM */
    uint32_t buffer_count;
    uint64_t buffer_bytes; /* What they count for in the budget */

    int failure; /* The errno of the last write, if it failed */
    uint32_t failed_pages;
    uint64_t write_errors; /* Ever */
    struct spool_punch punch;
    struct spool_write write;
};

struct spool_settings {
    int file; /* The spool's from now on, whatever happens. With -1 nothing is ever written. */
    uint64_t limit_bytes, batch_bytes, cache_bytes;
    uint64_t buffer_bytes; /* The most that open buffers are long between them */
    void *context;
    uint64_t address_bytes; /* The most that it may map, or 0 for no limit */
};

/* Returns NULL with errno set. Where address space is short, limit_bytes ends up lower than asked. */
struct spool *spool_open(const struct spool_settings *settings);
/* A batch that is under way is reported as failed. */
void spool_close(struct spool *spool);

uint64_t spool_used_bytes(const struct spool *spool);
/* None while the disk fails. */
uint64_t spool_room_bytes(const struct spool *spool);
/* It cannot pass the addresses that the spool took when it was opened. */
void spool_set_limit(struct spool *spool, uint64_t limit_bytes);

/* Begins a batch that has room for a first payload of this length, if no write is under way. */
bool spool_batch_begin(struct spool *spool, size_t first_length);
/* Returns NULL if it does not fit. */
struct spool_piece *spool_batch_add(struct spool *spool, struct spool_piece piece);
void spool_batch_write(struct spool *spool);
/* Keeps a payload through one more spool_release(). */
void spool_hold(struct spool *spool, const uint8_t *address, size_t length);
/* Frees a payload at the address that its piece was given. */
void spool_release(struct spool *spool, const uint8_t *address, size_t length);

/* Takes in what the writer has done, and starts to return freed space. */
void spool_turn(struct spool *spool);
/* About once a second while `failure` is set. */
void spool_retry(struct spool *spool);

/* For spool/buffer.c */
void spool_start_write(struct spool *spool, struct page_run run, uint64_t length, struct spool_buffer *buffer);
void spool_bury(struct spool *spool, struct page_run run);
