/* Runs the journal from the broker's loop: opens it, gives its jobs to a thread, charges it to the spool and the
 * budget, and announces its commits. */
#pragma once

#include "journal/journal.h"
#include "memory/host/memory.h"
#include "segment/purse.h"

struct scribe {
    struct lanes *lanes;
    struct journal *journal; /* NULL until there is a bridge */
    bool durable;
    struct worker writer, reader;
    void (*read_done)(struct job *job);
    struct job *retries; /* Reads that wait for `retry_timer` */
    struct timer timer, retry_timer;
    uint64_t database_bytes; /* Of mosquitto.db, at the start */
    struct purse state;      /* What bridges keep beside their messages */
    size_t charged_bytes;    /* The journal's own memory */
    char folder[PATH_MAX];   /* Empty if there is to be no journal */
    char open_error[JOURNAL_ERROR_BYTES];
    bool open_is_news, logged_failure;
};

extern const struct module journal_module;

/* Whether an earlier run left a journal. Only for the start, since it looks at the disk. */
bool scribe_has_file(struct scribe *scribe);
/* With a finder it reads back what an earlier run left, and without one it waits for no disk.
 * On failure `open_error` says why. */
bool scribe_open(struct scribe *scribe, const struct journal_finder *finder);
/* For the end: waits until all that was added has been tried, and returns the last commit. */
uint64_t scribe_finish(struct scribe *scribe);
/* Call when a step is added. */
void scribe_look_soon(struct scribe *scribe);
/* Runs a job on the thread that reads streams, if `delayed` in a second, and then passes it to `read_done`. */
void scribe_read(struct scribe *scribe, struct job *job, bool delayed);

/* What bridges' messages may take of the disk in all, and how much of that is left. */
uint64_t scribe_limit_bytes(const struct scribe *scribe);
uint64_t scribe_room_bytes(const struct scribe *scribe);
/* Whether the budget has room to note where more messages lie. */
bool scribe_can_index(const struct scribe *scribe, bool needed);
/* Whether so much waits to be written that publishers must not be read from. */
bool scribe_lags(const struct scribe *scribe);
