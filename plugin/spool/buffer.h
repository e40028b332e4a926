/* Memory for a message that is too large to count on RAM for, while it arrives and afterwards.
 *
 *   [ RAM | file | file | file | RAM | RAM | untouched ... ]
 *     head   written and remapped    ^ filled
 *
 * A buffer is RAM laid over a run of the spool's addresses. Filled pages can be written out and replaced by the file,
 * so its address never changes. The first page goes last, because a packet's header is parsed when its end has come.
 *
 * It is charged for what has come, in RAM and on disk. It may take more of the disk only while all the rest of it would
 * fit. So whichever took some last can be finished, and half-filled ones never wait for each other for ever.
 */
#pragma once

#include "spool/spool.h"

struct spool_buffer {
    struct spool_buffer *prev, *next;
    struct page_run run;
    uint8_t *bytes;
    size_t length, filled;
    uint32_t indexed_pages; /* Those that name it in the table */
    uint32_t claimed_pages; /* Those that count against the spool */
    uint32_t stored_pages;
    uint64_t charged_bytes; /* Against the budget */
    uint32_t holders;       /* Each closes it too, and the last frees it */
    bool passing;           /* Its owner moves the payload elsewhere once it is whole */
    bool closed;            /* But still being written */
};

/* Returns NULL if out of memory or addresses. */
struct spool_buffer *buffer_open(struct spool *spool, size_t length);
void buffer_close(struct spool *spool, struct spool_buffer *buffer);
/* The buffer that holds this address, or NULL. */
struct spool_buffer *buffer_at(const struct spool *spool, const void *address);

bool buffer_fits_disk(const struct spool *spool, const struct spool_buffer *buffer);
/* Takes room in the spool for the pages that are filled, if it fits. Returns whether it does. */
bool buffer_claim_disk(struct spool *spool, struct spool_buffer *buffer);
void buffer_set_filled(struct spool *spool, struct spool_buffer *buffer, size_t filled);

/* Starts to write out some buffer's filled pages. Returns false if none can be, or a write is under way. */
bool buffers_write_some(struct spool *spool);
/* Each buffer in RAM takes up to three of the process's mappings, of which Linux allows 65,530 by default. */
bool buffers_are_many(const struct spool *spool);

/* For spool/spool.c. buffer_written() returns `error`, or one of its own. */
int buffer_written(struct spool *spool, struct spool_buffer *buffer, struct page_run run, int error);
void buffers_free_all(struct spool *spool);
