/* Messages that could not cross a bridge, kept in the journal with the reason until the operator sends them again.
 *
 * Each client id has a drawer, which is one flow of a journal account that no bridge uses. Together they keep to a
 * part of the journal's room. Beyond it the fullest drawer loses its oldest. */
#pragma once

#include "journal/host/scribe.h"
#include "outbox/parcel.h"

#define ASIDE_REASON_MAX_BYTES 512
/* In the flags of the account's JOURNAL_BRIDGE_FACT. */
#define JOURNAL_ASIDE_ACCOUNT 0x20
#define ASIDE_OWNER_BITS 48

/* These are stored. */
enum aside_origin {
    ASIDE_FAR_END,
    ASIDE_TRANSFORM_OUT,
    ASIDE_TRANSFORM_IN,
};

struct drawer {
    uint64_t key; /* A hash of the client id */
    uint32_t flow;
    struct tally held;
    uint64_t last_id;
    uint64_t forgotten_messages; /* For lack of room, since the start */
    UT_hash_handle hh;
};

/* A message as it is read back. It lasts for one call. */
struct aside_message {
    const char *client_id, *reason;
    enum aside_origin origin;
    uint64_t owner; /* Tells apart users that share the client id; 0 if not known */
    int64_t at_ms;  /* Since 1970 */
    bool cut;       /* It was too large to keep, and has no payload */
    struct carried_message message;
    struct journal_row *row;
};

enum aside_verdict {
    ASIDE_KEEP,
    ASIDE_REMOVE, /* Once all that has been put in the journal by now is written */
    ASIDE_STOP,
};

/* A visit to what is set aside by now, oldest first in each drawer. Walks take turns. */
struct aside_walk {
    uint64_t key; /* Of one drawer, or 0 for all */
    enum aside_verdict (*visit)(struct aside_walk *walk, const struct aside_message *message);
    /* It is not `whole` if the broker is stopping, or memory is out. */
    void (*ended)(struct aside_walk *walk, bool whole);
    struct aside_walk *prev, *next;
};

struct aside {
    struct lanes *lanes;
    /* Takes a message whose origin is a transform, and puts it in the journal. With false it has done neither. */
    bool (*retry_transform)(struct lanes *lanes, const struct aside_message *message, struct parcel *parcel);

    uint64_t number; /* Of the account; 0 until there is one */
    struct drawer *drawers;
    uint32_t flow_count;
    struct tally held;

    struct aside_walk *walks; /* The first is under way */
    struct drawer *drawer;    /* Where it has got to */
    uint64_t after_id, through_id;
    bool stopping_walk;
    struct journal_step *fetch;
    struct removal *removals;
    uint64_t removal_commit;
    struct timer timer;

    struct aside_walk trim;
    instant_t next_trim_log_at;
};

extern const struct module aside_module;

/* aside.c. Keeps a copy. The journal must be open. Safe in any callback. */
void aside_put(struct lanes *lanes, const char *client_id, uint64_t owner, const struct parcel *parcel,
               enum aside_origin origin, const char *reason);
uint64_t aside_key(const char *client_id);
/* NULL if it never had one. */
const struct drawer *aside_drawer(const struct aside *aside, const char *client_id);
/* Returns false if the row is damaged. */
bool aside_read(struct journal_row *row, struct aside_message *message);
/* The message as it was, with a new id; or NULL if out of memory. */
struct parcel *aside_parcel(struct lanes *lanes, const struct aside_message *message);
/* These take what an earlier run left, and return false if it is not theirs. */
bool aside_found_fact(struct aside *aside, const struct journal_fact *fact);
bool aside_found_flow(struct aside *aside, const struct journal_flow *flow);

/* walk.c. `ended` is always called, but never before this returns. */
void aside_walk(struct aside *aside, struct aside_walk *walk);
void walk_go_on(struct timer *timer);
void walk_committed(struct lanes *lanes, uint64_t commit);
void walk_stop_all(struct aside *aside);
