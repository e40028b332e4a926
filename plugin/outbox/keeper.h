/* Keeps one bridge's outbox and facts in the journal. */
#pragma once

#include "journal/journal.h"
#include "outbox/window.h"

/* The flags of a message's label. */
enum {
    STORED_QOS = 0x03,
    STORED_RETAIN = 0x04,
    STORED_RESTORES = 0x08,
    STORED_URGENT = 0x10,
    STORED_KEEP_NEWEST = 0x20,
    STORED_VITAL = 0x40,
};

struct keeper;

struct keeper_hooks {
    /* The caller is about to add a step, and has the journal looked at soon. */
    void (*adding)(struct keeper *keeper);
    /* As in struct shelf. */
    void (*read)(struct keeper *keeper, struct window *window);
    bool (*can_spare)(struct keeper *keeper, size_t bytes, enum need need);
    /* A fetch is answered. These messages had expired, or were damaged. */
    void (*fetched)(struct keeper *keeper, uint64_t expired, uint64_t damaged);
    /* Since 1970. */
    int64_t (*now_s)(struct keeper *keeper);
};

struct keeper {
    const struct keeper_hooks *hooks;
    struct journal *const *journal; /* The pointer is set once the journal is open */
    uint64_t number;
    size_t *total_bytes; /* The budget's count */
    bool durable;        /* Publishers wait for its messages to be flushed */
    struct outbox outbox;
    struct journal_step *fetches;
};

/* The outbox's context is the keeper. */
extern const struct shelf keeper_shelf;

/* These return false if out of memory. `body` and `text` may be NULL, and a fact's bridge is filled in. */
bool keeper_add(struct keeper *keeper, struct journal_step step, struct body *body);
bool keeper_note(struct keeper *keeper, struct journal_step step, const char *text);
/* Of one kind, or with JOURNAL_ALL_FACTS all. With `first_value`, only those that have it. */
void keeper_clear_facts(struct keeper *keeper, enum journal_fact_kind kind, uint64_t first_value);
void keeper_erase(struct keeper *keeper, uint64_t flow, uint64_t after_id, uint64_t through_id);

bool keeper_restore(struct keeper *keeper, const struct journal_flow *flow);
/* Empties the outbox, and leaves the journal as it is. Nothing may be out with the sender. */
void keeper_let_go(struct keeper *keeper);
/* And the journal too. */
void keeper_discard_all(struct keeper *keeper);
