/* What can be asked of the journal. */
#pragma once

#include "base/tally.h"
#include "sched/authors.h"
#include "segment/row.h"

#define JOURNAL_FACT_VALUES 8
#define JOURNAL_ALL_FLOWS UINT32_MAX

/* Some numbers and a text, known by bridge, kind and key. A kind that this release does not know is kept as it is. */
struct journal_fact {
    uint64_t bridge, kind, key;
    uint64_t values[JOURNAL_FACT_VALUES];
};

enum journal_fact_kind {
    JOURNAL_ALL_FACTS = 0,
    /* The journal's own. The first two have bridge 0. */
    JOURNAL_RUN_FACT = 1,   /* crashes, running, whether it began as version 1 */
    JOURNAL_ERA_FACT = 2,   /* By slot: token, the id above all of its own, count, milliseconds since 1970 */
    JOURNAL_FLOOR_FACT = 3, /* By flow: the id up to which all is erased, the segment that was the head then */
    /* Nothing is kept of a bridge that lacks the first of these. */
    JOURNAL_BRIDGE_FACT = 16,       /* stream, far stream, far run, flags, last seen, expiry; client id */
    JOURNAL_OWNER_FACT = 17,        /* user name */
    JOURNAL_SESSION_FACT = 18,      /* listener port, whether it has a user name; user name */
    JOURNAL_SUBSCRIPTION_FACT = 19, /* By a hash of the filter: options, identifier; filter */
    JOURNAL_MARK_FACT = 20,         /* By stream + flow: stream, id, connection */
    JOURNAL_RETAINED_FACT = 21,     /* By a hash of the topic: id, store id */
    JOURNAL_PAUSE_FACT = 26,        /* By a hash of the filter; filter, or none for all */
    JOURNAL_TAKEN_OVER_FACT = 27,   /* The first and last store id that came from mosquitto.db */
};

enum journal_bridge_flag {
    JOURNAL_ORDINARY = 0x01,
    JOURNAL_OUTGOING = 0x02,
    JOURNAL_IDS_MAY_BE_HELD = 0x04,
};

/* The messages of a flow above `after_id`, up to and including `through_id`. */
struct journal_range {
    uint64_t bridge, flow, after_id, through_id;
    uint64_t wanted_bytes; /* Of a fetch. With 0 it only erases what has expired. */
    uint64_t now_s;
    uint64_t shed_bytes; /* Of a fetch that wants none: it erases the oldest messages instead, until they make this */
};

enum journal_step_kind {
    JOURNAL_PUT,       /* label; body. Puts of one body in one group share a copy. */
    JOURNAL_ERASE,     /* range */
    JOURNAL_FETCH,     /* range */
    JOURNAL_SET,       /* fact; text */
    JOURNAL_UNSET,     /* fact */
    JOURNAL_CLEAR,     /* fact: all of its kind, or with a first value those that have it */
    JOURNAL_SET_ASIDE, /* fact: id, reason, time, the length of the client id; client id and body */
    JOURNAL_BACKUP,    /* An empty folder's name. It is done once the copy is flushed. */
};

enum journal_urgency {
    JOURNAL_LAZY,   /* May wait for company */
    JOURNAL_PROMPT, /* Written at once, so that it survives the process */
    JOURNAL_SYNCED, /* And flushed, so that it survives the power */
};

struct journal_answer {
    struct journal_row *rows;      /* Freed after `done`, but for the data and streams that it has set to NULL */
    struct tally expired, damaged; /* Erased */
    uint64_t next_expiry_s;        /* Of those passed over, or 0 */
    bool exhausted;
    int error; /* Of a backup */
    struct tally shed;
    uint64_t next_id; /* None that is left after shedding has a lower one */
};

struct journal_step {
    enum journal_step_kind kind;
    enum journal_urgency urgency;
    bool after_puts; /* A change of facts that must not be found without the messages put before it */
    union {
        struct journal_label label;
        struct journal_fact fact;
        struct journal_range range;
    };
    /* These must stay as they are until the step is done. With a source, `bytes` ends before the payload. */
    const uint8_t *bytes;
    size_t length, payload_bytes; /* The second is the end of the first */
    struct journal_source *source;

    /* Called on the caller's thread, if there is an owner then. */
    void (*done)(struct journal_step *step);
    void *owner;
    struct journal_step *prev_owned, *next_owned; /* For the owner */
    struct journal_answer answer;

    struct journal_step *prev, *next;
    size_t charged_bytes;
    unsigned failures;
};
