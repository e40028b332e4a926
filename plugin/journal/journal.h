/* The bridges' journal: their waiting messages, and the facts that each knows of its far end.
 *
 * The broker's thread collects steps. A job carries out a whole group of them on another thread, in order and with at
 * most one flush, while the next group gathers: that is the group commit. The caller supplies the thread and the time.
 *
 * While the disk cannot be written all else goes on: messages that wait to be written can be fetched and erased. */
#pragma once

#include "base/time.h"
#include "disk/worker.h"
#include "segment/step.h"
#include "segment/volume.h"

#define JOURNAL_FILE "lanes-journal.db"
#define JOURNAL_ERROR_BYTES 512

/* A flow that an earlier run left. */
struct journal_flow {
    uint64_t bridge, number, key;
    uint64_t last_id;
    struct tally tally;
    struct authors authors;
    uint64_t first_id;
    uint64_t flags; /* Of its newest message */
};

/* What an earlier run left: first each bridge's JOURNAL_BRIDGE_FACT, then its other facts by rising kind, then its
 * flows, the one with the newest message last. The first two return false if out of memory. */
struct journal_finder {
    void *context;
    bool (*fact)(void *context, const struct journal_fact *fact, const char *text);
    bool (*flow)(void *context, const struct journal_flow *flow);
    void (*damaged)(void *context, uint64_t bridge, uint64_t messages);
};

struct journal_settings {
    struct volume *volume; /* The journal's from now on, whatever happens */
    const char *folder;    /* For JOURNAL_FILE, or NULL to have none */
    bool fresh;            /* The volume has no journal yet, so the first job makes it and opening waits for no disk */
    uint64_t seed;         /* Random */
    int64_t now_ms;        /* Since 1970 */
    struct journal_finder finder;
};

struct journal_status {
    uint64_t last_bridge; /* No record of an earlier run has a higher one */
    uint64_t crashes;     /* How many runs did not close the journal */
    uint64_t gathering;   /* The group that a step added now belongs to. They count from 1. */
    uint64_t worked;      /* Up to this group the facts are stored, as far as the disk allows */
    uint64_t committed;   /* And up to this one every message is stored, or has been erased again */
    uint64_t disk_bytes;
    uint64_t live_bytes;    /* Of them, what waiting messages take */
    uint64_t pending_bytes; /* Waiting to be written */
    size_t memory_bytes;    /* All but the steps' own bytes */
    bool nameless;          /* Its files could not be made, so it ends with the process */
    const char *error;      /* Why something cannot be written, or NULL. It is tried again until it can. */
};

struct journal;

bool journal_exists(const char *folder);
/* Reads back what is there before it returns. On failure it returns NULL, and leaves the files as they were. */
struct journal *journal_open(const struct journal_settings *settings, char error[JOURNAL_ERROR_BYTES]);
/* No job may be out. Makes one last try at what is pending, and returns false if that failed. */
bool journal_close(struct journal *journal);
const struct journal_status *journal_status(const struct journal *journal);
/* What it may take of the disk, and what it keeps free for others. */
void journal_set_room(struct journal *journal, uint64_t limit_bytes, uint64_t reserve_bytes);
/* No job may be out. The next one takes it again, if there is room. */
void journal_give_up_reserve(struct journal *journal);

/* Returns the journal's copy, whose `owner` the caller may change until it is done, or NULL if out of memory. */
struct journal_step *journal_add(struct journal *journal, const struct journal_step *step);

/* The job to run next, or NULL. There is one at a time. */
struct job *journal_next_job(struct journal *journal, instant_t now);
/* Calls `done` for the steps that the job has finished. */
void journal_job_done(struct journal *journal, instant_t now);
/* Between jobs: the puts that keep `committed` behind `worked`, or NULL if there are none or they are not known. */
const struct journal_step *journal_unwritten(const struct journal *journal);
/* When to ask for a job again, unless a step is added or a job is done first. */
instant_t journal_due(const struct journal *journal);

/* Above all ids of this run and of those that it descends from. */
uint64_t journal_new_id(struct journal *journal);
/* A name for a connection, from which a later run can tell whether it descends from this one. */
uint64_t journal_new_connection(struct journal *journal);
/* False if a copy of this journal made the connection, or a past that was undone by restoring it. */
bool journal_made_connection(const struct journal *journal, uint64_t connection);
/* Whether new ids may be sent on it. After some billions of messages they may not. */
bool journal_connection_is_current(const struct journal *journal, uint64_t connection);
