/* Goes through what waits in an outbox, for the operator, while it goes on draining.
 *
 * A flow of one topic is visited as a whole, so only its oldest message is read from the journal. */
#pragma once

#include "outbox/host/outlet.h"

#define BACKLOG_PROBES 32

/* Messages of one topic. */
struct backlog_item {
    struct carried_message oldest; /* Its topic ends with a 0. A payload at NULL is in `stream` */
    struct journal_stream *stream;
    int64_t taken_at_ms, expires_at_s;
    struct tally tally; /* Of topics, properties and payloads */
};

enum backlog_depth {
    BACKLOG_FRONTS, /* Each flow as a whole, whatever its topics */
    BACKLOG_TOPICS,
    BACKLOG_MESSAGES_ALL, /* One by one, and in order within a flow */
};

/* Reads one flow. */
struct backlog_probe {
    struct backlog_walk *walk;
    struct journal_step *fetch;
    uint32_t number;
    uint64_t key, after_id, through_id;
    bool mixed; /* It is read to its end */
};

struct backlog_walk {
    struct keeper *keeper;
    enum backlog_depth depth;
    /* Returns true to have the item's messages discarded. It must not change the outbox. */
    bool (*visit)(struct backlog_walk *walk, const struct backlog_item *item);
    /* May be called before backlog_begin() returns. */
    void (*ended)(struct backlog_walk *walk, bool whole);
    uint64_t purged_messages;

    struct backlog_walk **list, *prev, *next;
    uint32_t next_number;
    bool failed;
    struct backlog_probe probes[BACKLOG_PROBES];
};

/* The walk is on `list` until it ends. End them all before their keeper lets go. */
void backlog_begin(struct backlog_walk **list, struct backlog_walk *walk);
void backlog_end_all(struct backlog_walk **list);
/* Shows the walk a message that has left the outbox and is not yet done with. It may be NULL. */
void backlog_visit_taken(struct backlog_walk *walk, const struct parcel *parcel);
