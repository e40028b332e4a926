/* The bridges' journal: their waiting messages, and what each knows of its far end.
 *
 * The broker's thread collects steps. A thread of the journal's own carries out a whole group of them in one
 * transaction, in order, while the next group gathers: that is the group commit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define JOURNAL_FILE "lanes-journal.db"
#define JOURNAL_ERROR_BYTES 512
#define JOURNAL_STEP_VALUES 7
/* So many message ids are reserved at the start. Reserve more long before they are used. */
#define JOURNAL_RESERVED_IDS (1 << 22)

/* Each with its values, and then its bytes. A message is: id, flow, key, flags, expires_at, after_id. */
enum journal_step_kind {
    JOURNAL_PUT,            /* bridge, a message; its body */
    JOURNAL_ERASE,          /* id */
    JOURNAL_ERASE_AFTER,    /* bridge, flow, id */
    JOURNAL_FETCH,          /* bridge, flow, after this id, bytes wanted, bytes of a big body, whether to take one */
    JOURNAL_SET_ASIDE,      /* bridge, id, reason, time; its body */
    JOURNAL_BRIDGE,         /* bridge, stream, far stream, far run, flags, last seen, expiry; client id */
    JOURNAL_SESSION,        /* bridge, listener port, whether it has a user name; user name */
    JOURNAL_SUBSCRIBE,      /* bridge, options, identifier; filter */
    JOURNAL_UNSUBSCRIBE,    /* bridge; filter */
    JOURNAL_MARK,           /* bridge, flow, id */
    JOURNAL_RETAINED,       /* bridge, key, id, store id */
    JOURNAL_ERASE_RETAINED, /* bridge, key */
    JOURNAL_RESERVE_IDS,    /* all below this id */
    JOURNAL_CLEAR_MARKS,    /* bridge */
    JOURNAL_CLEAR_RETAINED, /* bridge */
    JOURNAL_CLEAR_MESSAGES, /* bridge */
    JOURNAL_CLEAR_SUBSCRIPTIONS, /* bridge */
    JOURNAL_ERASE_SESSION,       /* bridge */
    JOURNAL_ERASE_BRIDGE,        /* bridge */
    JOURNAL_STEP_KINDS,
};

enum journal_urgency {
    JOURNAL_LAZY,   /* May wait for company */
    JOURNAL_PROMPT, /* Written at once, so that it survives the process */
    JOURNAL_SYNCED, /* And flushed, so that it survives the power */
};

/* A fetched message. `block` is from malloc(): the headroom, the body, and one spare byte. */
struct journal_row {
    struct journal_row *next;
    int64_t id, flags, expires_at, after_id;
    size_t bytes;
    void *block;
};

enum journal_fetch_end {
    JOURNAL_MORE,
    JOURNAL_BIG_NEXT,
    JOURNAL_EXHAUSTED,
};

struct journal_step {
    enum journal_step_kind kind;
    int64_t values[JOURNAL_STEP_VALUES];
    const void *bytes; /* Must stay as they are until the step is done */
    size_t length;
    void *owner;

    struct journal_row *rows; /* A fetch's answer. The rows are freed after `done`; set a block to NULL to keep it. */
    enum journal_fetch_end end;
};

/* What an earlier run left. A bridge comes before all that is its own. */
enum journal_record_kind {
    JOURNAL_FOUND_BRIDGE,       /* As JOURNAL_BRIDGE */
    JOURNAL_FOUND_FLOW,         /* bridge, flow, key, messages, bytes */
    JOURNAL_FOUND_MARK,         /* As JOURNAL_MARK */
    JOURNAL_FOUND_RETAINED,     /* As JOURNAL_RETAINED */
    JOURNAL_FOUND_SESSION,      /* As JOURNAL_SESSION */
    JOURNAL_FOUND_SUBSCRIPTION, /* As JOURNAL_SUBSCRIBE */
    JOURNAL_RECORD_KINDS,
};

struct journal_settings {
    const char *folder; /* NULL keeps it in memory */
    bool durable;       /* Or else a nameless file that goes with the process */
    size_t headroom_bytes;
    int64_t now_ms; /* Since 1970 */
    void *context;
    /* Returns false if out of memory. */
    bool (*found)(void *context, enum journal_record_kind kind, const int64_t *values, const char *text);
    /* Called on the caller's thread, in order, for each step with an owner. */
    void (*done)(void *context, struct journal_step *step);
};

struct journal_status {
    uint64_t first_id;  /* Above every message id of an earlier run, whether or not it was stored */
    uint64_t crashes;   /* How many runs did not close the journal */
    uint64_t gathering; /* The group that a step added now belongs to. They count from 1. */
    uint64_t committed;
    uint64_t disk_bytes;
    uint64_t pending_bytes; /* In memory, waiting to be written */
    bool busy;              /* journal_poll() has more to do soon */
    bool lazy;              /* Lazy steps wait */
    const char *error;      /* Why the current group failed, or NULL. It is tried again until it succeeds. */
};

struct journal;

bool journal_exists(const char *folder);
/* Reads back what is there before it returns. On failure it returns NULL, and leaves the file as it was. */
struct journal *journal_open(const struct journal_settings *settings, char error[JOURNAL_ERROR_BYTES]);
/* Makes one last try at what is pending. Returns false if that failed. */
bool journal_close(struct journal *journal);

/* Returns false if out of memory. */
bool journal_add(struct journal *journal, const struct journal_step *step, enum journal_urgency urgency);
/* Takes in a finished group, and starts the next if it is urgent or `flush` is set. Never blocks. */
void journal_poll(struct journal *journal, bool flush);
const struct journal_status *journal_status(const struct journal *journal);
