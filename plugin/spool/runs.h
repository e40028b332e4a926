/* Runs: blocks of records that grow in RAM, go to the spool whole, and are read back whole, so that nothing else is
 * read with them.
 *
 *   IN_RAM -> WRITING -> STORED <-> READING -> READ        or DAMAGED
 */
#pragma once

#include "spool/spool.h"

enum run_state {
    RUN_IN_RAM, /* Only now may it grow */
    RUN_WRITING,
    RUN_STORED,
    RUN_READING,
    RUN_READ,
    RUN_DAMAGED,
};

/* The first member of its owner's block, which comes from calloc(). All zero is an empty run. */
struct run {
    struct job job;
    struct runs *runs;
    struct run *prev, *next; /* In `unwritten` */
    uint8_t *bytes;          /* NULL while it is only in the spool */
    const uint8_t *address;  /* In the spool */
    uint64_t checksum;
    uint32_t length, capacity;
    int error;
    uint8_t state; /* enum run_state */
    bool freed;    /* While a worker has it */
};

struct runs {
    struct spool *spool;
    struct worker reader;
    struct run *unwritten; /* The oldest first */
    uint64_t unwritten_bytes, reading_bytes;
    uint64_t ram_bytes; /* With `overhead_bytes` for each */
    size_t overhead_bytes;
};

/* Makes room for so many more bytes at `bytes + length`. Returns false if out of memory. */
bool run_reserve(struct runs *runs, struct run *run, size_t more);
/* Frees it, and its owner's block. */
void run_free(struct run *run);

/* Starts to read a stored run. Returns false if out of memory. */
bool run_read(struct run *run);
/* Reads a stored run into `bytes`, waiting for the disk but for no lock. Returns 0 or an errno. */
int run_read_now(const struct run *run, uint8_t *bytes);
/* Gives back the RAM of a run that has been read. */
void run_unload(struct run *run);

/* Starts to write the oldest runs. Returns false if none can be. */
bool runs_write_some(struct runs *runs);
/* A run that is no longer being read, or NULL. */
struct run *runs_collect(struct runs *runs);
/* Once all have been freed, and before the spool is closed. */
void runs_close(struct runs *runs);
