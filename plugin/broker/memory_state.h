/* What the files behind broker/memory.h share. */
#ifndef LANES_BROKER_MEMORY_STATE_H
#define LANES_BROKER_MEMORY_STATE_H

#include <limits.h>

#include "broker/timers.h"
#include "memory/ack_gate.h"
#include "memory/budget.h"
#include "spool/buffer.h"

/* A session's part, inside its struct subscriber. */
struct session_memory {
    /* As a subscriber: its entries, waiting or in flight, each with its payload whether shared or not */
    uint64_t backlog_bytes, backlog_qos0_bytes;
    uint32_t backlog_count;
    bool blocks; /* Some publisher may be waiting for it */
    bool ever_blocked;
    bool nothing_to_shed;                         /* In this round of shedding */
    struct subscriber *reader_prev, *reader_next; /* While it waits for the spool */

    /* As a publisher */
    struct subscriber *held_prev, *held_next; /* While any of the following applies */
    struct subscriber *blocker;               /* The backlog that it is paused for */
    bool feeds_large;                         /* And not with small messages alone */
    bool paused_for_retained, paused_for_spool;
    bool overrunning; /* It sends regardless, so it is not read from */
    bool unblocked;   /* It is read from after all, because its own backlog waits for its acks */
    bool owes_resend; /* A publish was left unanswered, for the next connection */
    bool not_read, sent_while_paused, refused;
    uint32_t logged_pause, logged_refusal; /* In which episode */
    uint32_t earned_acks;
    instant_t not_read_since, released_at;
    struct upload *upload;

    struct subscriber *gate_prev, *gate_next; /* While the gate holds acks */
    struct ack_gate gate;
    uint64_t awaited_commit;
    uint64_t read_after_commit; /* It publishes faster than the journal writes */
    uint32_t gated_pubrecs;

    /* Signs of life */
    struct timer progress_timer;
    bool watched, stalled, acked;
    int socket_queued_bytes;
    int64_t socket_passed_bytes;
    instant_t heard_at, moved_at;
    duration_t patience;
};

struct memory {
    struct lanes *lanes;
    struct budget budget;
    struct spool *spool;

    uint64_t heap_bytes;
    uint64_t upload_heap_bytes;     /* Of heap_bytes */
    uint64_t retained_bytes;        /* Of messages with the retain flag, wherever their payloads lie */
    uint64_t retained_messages;     /* How many those are */
    struct subscriber *retainer;    /* Whose retained message is being routed, if memory is short */
    uint64_t retained_bytes_before; /* That message came */
    bool retainer_is_acked;
    uint64_t backlogged_sessions;
    size_t bridge_bytes; /* Messages in the bridges' outboxes, and on their way to the journal */

    struct payload *spoolable; /* On the heap, the oldest first */
    uint64_t spoolable_bytes;
    bool restoring;    /* Until the first turn */
    bool cannot_spill; /* As of the last turn */

    struct subscriber *readers, *held, *gates;
    uint64_t committed;
    uint64_t held_count, stalled_count;
    bool backlog_can_drain; /* A connected subscriber is behind, as of the last tick */
    instant_t next_shed_at;
    struct timer poll_timer, review_timer, tick_timer;

    /* For giving the heap back */
    uint64_t peak_heap_bytes, recent_heap_bytes;

    /* What the log has been told */
    uint32_t episode; /* Counts the times that memory has been full */
    instant_t full_at;
    bool logged_full, logged_spilling;
    int logged_failure;
    uint64_t logged_read_errors;
    instant_t next_error_log_at;

    char spool_folder[PATH_MAX];
    char journal_folder[PATH_MAX]; /* Empty if there is to be no journal */
};

/* The read cache is left out: it has its own place above the last mark. */
static inline uint64_t memory_used(const struct memory *memory)
{
    return memory->heap_bytes + memory->spool->buffer_bytes + memory->bridge_bytes;
}

/* Neither RAM nor spool has room. */
static inline bool memory_is_full(const struct memory *memory)
{
    return memory->cannot_spill && memory_used(memory) >= memory->budget.full_bytes;
}

/* Where taking in must stop. While the spool merely lags, the wait is short and the budget is kept exactly. */
static inline uint64_t memory_intake_limit(const struct memory *memory)
{
    return memory->cannot_spill ? memory->budget.ceiling_bytes : memory->budget.budget_bytes;
}

#endif
