/* The journal's own business: its segments, and what it keeps in RAM about them. One thread at a time may use it.
 *
 *   oldest  [ facts | m m . . . m ]  [ facts | . . . . . m ]  [ facts | m m m        head
 *
 * Records are only ever appended, to the head. Each segment begins with all the facts, so an older one is needed only
 * for its waiting messages. It goes when it has none, or when the few that it has have been copied to the head. */
#pragma once

#include <uthash.h>

#include "journal/journal.h"
#include "segment/index.h"
#include "segment/record.h"

#define STORE_BUFFER_BYTES (64 << 10)
/* A name is a count, and then random bits that no sender can know. */
#define NAME_RANDOM_BITS 24
/* Version 1 took its ids from the clock. This is seventy years of them, in case the database is an old copy. */
#define SKIPPED_IDS (UINT64_C(1) << 59)

struct segment {
    uint64_t name;
    uint64_t ordinal; /* In this run, from 1 */
    uint64_t bytes, facts_bytes;
    uint64_t live_bytes, live_count;
    struct shared_file *file; /* NULL unless it was used of late */
    bool stuck;               /* Some of its messages could not be copied */
};

/* All that is kept for one bridge. */
struct account {
    uint64_t bridge;
    struct fact *facts;
    struct chain *chains;
    uint64_t written[2], writing[2]; /* Messages: those that never expire, and the others */
    uint64_t missing;                /* When the journal was opened */
    uint64_t repeat_at;              /* Its JOURNAL_BRIDGE_FACT is written again, in case of damage */
    bool touched;
    struct account *next_touched;
    UT_hash_handle hh;
};

struct fact {
    struct journal_fact fact;
    uint64_t generation; /* While opening: the segment that last had it */
    struct fact *prev, *next;
    UT_hash_handle hh;
    size_t length;
    char text[];
};

/* One flow's messages. A place's `at` is a position in a segment, or a step that has yet to be written. */
struct chain {
    uint64_t bridge, flow;
    struct account *account;
    struct index index;
    uint64_t erased_id; /* The highest, since its floor was written */
    struct journal_flow *found;
    bool touched;
    struct chain *prev, *next, *next_touched;
    UT_hash_handle hh;
};

/* A message that has been written, and whose place changes once that is sure. */
struct move {
    struct chain *chain;
    struct place place;
};

/* What one job is given, and gives back. */
struct shift {
    struct journal_step *steps;
    bool retry, idle;
    uint64_t limit_bytes, reserve_bytes;
};

struct store {
    struct volume *volume;
    struct catalog *catalog;
    struct shift shift;
    uint64_t random;
    size_t memory_bytes;

    struct segment *segments;
    size_t segment_count, segment_capacity;
    uint64_t last_ordinal, last_name;
    uint64_t anchor; /* The newest segment whose facts are flushed */
    uint64_t disk_bytes, live_bytes, reserved_bytes;
    bool has_head;      /* Or else a write has failed, or none was tried, and the next begins a segment */
    bool has_dead;      /* Some segment may have no message left */
    bool needs_flush;   /* Before the group counts as written */
    bool unflushed;     /* The head */
    int error, failure; /* Of this write, and of the last that was tried */
    uint64_t write_began_at;
    size_t buffered;
    uint8_t buffer[STORE_BUFFER_BYTES];
    struct segment_reader reader;

    struct account *accounts, *touched_accounts;
    struct fact *facts;
    struct chain *chains, *touched_chains;
    struct move *moves;
    size_t move_count, move_capacity;
    uint64_t highest_id, last_bridge;

    /* Steps: not yet looked at, waiting for the disk, and done. */
    struct journal_step *incoming, *puts, *dependents, *fetches, *asides, *backups, *finished;
    uint64_t compacting, compacted_to; /* An ordinal, or 0 */
    struct backup *backup;
};

static inline uint64_t position_of(uint64_t ordinal, uint64_t offset)
{
    return ordinal << 33 | offset << 1;
}

static inline uint64_t offset_of(uint64_t at)
{
    return (uint32_t)(at >> 1);
}

static inline uint64_t pending_at(const struct journal_step *step)
{
    return (uintptr_t)step | 1;
}

/* NULL if it is in a segment. */
static inline struct journal_step *pending_step(uint64_t at)
{
    return at & 1 ? (struct journal_step *)(uintptr_t)(at - 1) : NULL; // NOLINT(performance-no-int-to-ptr)
}

static inline struct segment *head_of(const struct store *store)
{
    return &store->segments[store->segment_count - 1];
}

/* state.c. Those that add return NULL or false if out of memory. */
struct account *account_find(const struct store *store, uint64_t bridge);
struct account *account_for(struct store *store, uint64_t bridge);
void account_touch(struct store *store, struct account *account);
struct fact *fact_find(const struct store *store, uint64_t bridge, uint64_t kind, uint64_t key);
struct fact *fact_set(struct store *store, const struct journal_fact *fact, const uint8_t *text, size_t length);
void fact_remove(struct store *store, struct fact *fact);
void facts_clear(struct store *store, const struct journal_fact *pattern);
struct chain *chain_find(const struct store *store, uint64_t bridge, uint64_t flow);
struct chain *chain_for(struct store *store, uint64_t bridge, uint64_t flow);
/* Adds a message, or moves it. */
bool chain_place(struct store *store, struct chain *chain, const struct place *place);
void chain_erase(struct store *store, struct chain *chain, uint64_t after_id, uint64_t through_id);
/* Erases those of the range that have expired, and notes them in the answer. */
void chain_expire(struct store *store, struct chain *chain, const struct journal_range *range,
                  struct journal_answer *answer);
void store_erase(struct store *store, const struct journal_range *range);
/* Frees the chains and accounts that were touched and are empty. */
void store_untouch(struct store *store);
void store_free_state(struct store *store);

/* log.c. Writing sets `error`, and does nothing while that is set. */
struct segment *segment_add(struct store *store, uint64_t name, uint64_t bytes);
struct segment *segment_at(const struct store *store, uint64_t at);
void segment_remove(struct store *store, struct segment *segment);
/* Points the store's reader at it. Returns 0 or an errno. */
int segment_read(struct store *store, struct segment *segment);
uint64_t segment_target_bytes(const struct store *store);
void log_record(struct store *store, const struct segment_record *record);
void log_fact(struct store *store, enum record_type type, const struct journal_fact *fact, const uint8_t *text,
              size_t length, uint64_t intact_from);
/* Writes one body for all the labels, and notes their moves. Returns false if its source is damaged. */
bool log_message(struct store *store, const struct journal_label *labels, size_t count,
                 const struct journal_step *body);
void log_flush(struct store *store);
/* Begins a new head. */
void log_roll(struct store *store);
/* Ends a write, and returns whether it succeeded. If not, the messages are where they were. */
bool log_commit(struct store *store);

/* store.c */
void store_work(struct store *store);
void store_finish(struct store *store, struct journal_step **list, struct journal_step *step);
bool store_has_room(struct store *store, uint64_t bytes);
/* Whether a job would have something to do with no new step, at once or when it may retry. */
bool store_is_busy(const struct store *store);
bool store_is_waiting(const struct store *store);

/* fetch.c */
/* Reads the message at `offset` of the reader's segment into a step's bytes and source, which is then a stream.
 * The bytes last until the next read. Returns 0 or an errno. */
int message_read(struct store *store, uint64_t offset, size_t ahead, struct journal_label *label,
                 struct journal_step *body);
/* Returns false if it must be tried again. */
bool store_fetch(struct store *store, struct journal_step *step);
void journal_free_rows(struct journal_step *step);

/* tidy.c */
void store_tidy(struct store *store);
void store_back_up(struct store *store);
/* One that is not whole is removed: it would pass for a journal, and may be what has filled the disk. */
void store_end_backup(struct store *store, bool whole);

/* load.c. Both return 0 or an errno. */
int store_load(struct store *store);
int store_report(struct store *store, const struct journal_finder *finder);
