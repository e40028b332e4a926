/* A payload that stays in the spool until the journal's thread has copied it from there. */
#pragma once

#include "segment/stream.h"
#include "spool/parts.h"
#include "spool/spool.h"

struct spooled {
    struct journal_source source;
    struct spool *spool;
    const uint8_t *address;
    size_t bytes;
    size_t part_count;
    struct part parts[]; /* Those that were on disk. The rest was still in RAM. */
};

/* Returns NULL if out of memory. */
struct spooled *spooled_hold(struct spool *spool, const uint8_t *address, size_t bytes);
void spooled_release(struct spooled *spooled);
