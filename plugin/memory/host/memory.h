/* The memory budget, the spool and back-pressure, as the rest of the plugin uses them. */
#pragma once

#include <limits.h>

#include "memory/ack_gate.h"
#include "memory/budget.h"
#include "memory/figures.h"
#include "memory/options.h"
#include "memory/pressure.h"
#include "sched/host/sched.h"
#include "spool/buffer.h"
#include "spool/reader.h"
#include "spool/runs.h"

/* A connection's place in the spool. */
struct reading {
    struct reader reader;
    int64_t until_next_look_bytes;
};

struct memory_part {
    struct session *session;

    /* As a subscriber: its entries, waiting or in flight, each with its payload whether shared or not */
    uint64_t backlog_bytes, backlog_qos0_bytes;
    uint64_t backlog_large_bytes, backlog_urgent_bytes;
    uint32_t backlog_count;
    uint32_t blocked_publishers;
    struct heap_node shed_order;
    struct memory_part *reader_prev, *reader_next; /* While it waits for the spool */
    struct reading reading;

    /* As a publisher */
    struct pressure pressure;
    struct memory_part *held_prev, *held_next; /* While it is under any */
    bool refused;                              /* Its latest message, for want of memory */
    struct session *blocker;                   /* The backlog that it is paused for */
    uint32_t logged_pause, logged_refusal;     /* In which episode */
    const void *full_bridge;
    uint32_t earned_acks;
    instant_t not_read_since; /* 0 while it is read from */
    instant_t released_at;
    struct upload *upload;

    struct memory_part *gate_prev, *gate_next; /* While the gate holds acks */
    struct ack_gate gate;
    uint64_t awaited_commit;
    uint64_t read_after_commit;
    uint64_t committed; /* May be ahead of the journal's */
    uint32_t gated_pubrecs;

    /* Signs of life */
    struct timer progress_timer;
    bool watched, stalled, acked;
    int socket_queued_bytes;
    int64_t socket_passed_bytes;
    instant_t heard_at, moved_at;
    duration_t patience;
};

/* A retained message that is being routed while memory is short. */
struct retaining {
    struct session *publisher;
    uint64_t bytes_before; /* Of all retained messages, before it came */
    bool is_acked;
};

/* Payloads on the heap, the oldest first. */
struct payload_list {
    struct payload *first;
    uint64_t bytes;
};

/* While the journal cannot write some messages: whose they are. All others' are safe up to `commit`. */
struct unwritten {
    uint64_t commit;
    uint32_t *authors; /* From malloc() */
    size_t count;
};

struct memory {
    struct memory_options options;
    struct lanes *lanes;
    struct budget budget;
    uint64_t usable_bytes;
    uint64_t smaller_budget_bytes; /* That a reload has asked for, until it is reached */
    struct spool *spool;
    struct runs runs;

    uint64_t heap_bytes;
    size_t tree_bytes;          /* Of retained topics */
    size_t tie_bytes;           /* What keeps waiting messages in order */
    uint64_t upload_heap_bytes; /* As announced */
    uint64_t partial_bytes;     /* What half-received packets hold that cannot be spooled */
    uint64_t retained_bytes;    /* Of messages with the retain flag, wherever their payloads lie */
    uint64_t retained_messages; /* How many those are */
    struct retaining retaining;
    uint64_t backlogged_sessions;
    uint64_t urgent_bytes;  /* The room that all sessions' urgent messages take, wherever they lie */
    bool sheds_urgent;      /* For the modules' `shed`: the session has little else */
    size_t bridge_bytes;    /* Messages in the bridges' outboxes, and on their way to the journal */
    size_t transport_bytes; /* What QUIC's connections keep */
    size_t packing_bytes;   /* What bridges compress with */

    struct payload_list spoolable[2]; /* Long ones, and short ones that had better be parked with their records */
    uint64_t record_bytes;            /* Of heap_bytes: stored messages, their payloads aside */
    bool may_park;                    /* Some session may have entries to spare */
    bool releasing;                   /* Discarded runs have yet to let go of their messages, so room is coming */
    bool saving_last;
    const struct mosquitto_base_msg *last_saved;
    bool restoring;    /* Until the first turn */
    bool cannot_spill; /* As of the last turn */

    struct memory_part *readers, *held, *gates;
    uint64_t committed;
    struct unwritten unwritten;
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

extern const struct module memory_module;

/* The read cache is left out: it has its own place above the last mark. */
static inline uint64_t memory_used(const struct memory *memory)
{
    return memory->heap_bytes + memory->tie_bytes + memory->tree_bytes + memory->runs.ram_bytes +
           memory->spool->buffer_bytes + memory->bridge_bytes + memory->transport_bytes + memory->packing_bytes;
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

struct memory_figures memory_figures(const struct memory *memory);

/* Whether a message may be added to the session. It may pause the publisher. */
bool backlog_allows(struct session *session, const struct mosquitto_entry_info *info);
enum backlog_outlook {
    BACKLOG_HAS_ROOM, /* Or the disk is only slow */
    BACKLOG_PAUSES,
    BACKLOG_LOSES,
};
/* What that would come to, for want of room in both RAM and spool. */
enum backlog_outlook backlog_outlook(struct session *session, const struct mosquitto_entry_info *info);
/* What so many waiting messages take in all, roughly. */
uint64_t backlog_room_for(struct tally messages);
/* Whether RAM could take one more message, in place of one that has gone or from the part that is kept for urgent ones.
 */
bool memory_has_reserve(const struct memory *memory);
void backlog_add(struct session *session, const struct entry *entry);
void backlog_remove(struct session *session, const struct entry *entry, enum mosquitto_entry_end end);

/* Parked entries stay in their session's backlog until they are forgotten, but take no RAM. */
void backlog_count_in_ram(struct memory *memory, int change);
void backlog_forget(struct session *session, struct tally all, struct tally qos0, struct tally large,
                    struct tally urgent);
/* How many waiting messages each session with a backlog may keep in RAM when memory is short. */
uint64_t backlog_share_messages(const struct memory *memory);

/* Whether memory is short, with records rather than long payloads, and the spool could take them. */
bool memory_wants_parking(const struct memory *memory);
/* Starts a write to the spool if one is due. While sessions are restored, it waits until none is. */
void payloads_spill(struct memory *memory);
/* At the last save, waits until the disk has back what the spool no longer needs: the saved file may need it. */
void payloads_return_room(struct memory *memory);

/* Whether a spooled message can be started: above 0 if so, CACHE_DAMAGED, or CACHE_NOT_YET and the reader is woken. */
ptrdiff_t payloads_prepare(struct session *reader, const struct mosquitto_base_msg *message);

/* Something may be about to be sent, so watch whether it gets anywhere. */
void progress_watch(struct session *session);

bool memory_is_paused(const struct session *publisher);
/* Pauses the publisher until this bridge has room again, which the second call says. */
void memory_pause_for_bridge(struct session *publisher, const void *bridge);
void memory_resume_for_bridge(struct memory *memory, const void *bridge);
/* Stops reading from the connected publisher until its next commit. */
void memory_pause_for_commit(struct session *publisher);
/* Holds the publisher's acks from now on, until this commit is on disk. Commit numbers start at 1 and grow.
 * A message is queued for its subscribers just before its PUBACK, or at QoS 2 just before its PUBCOMP. */
void acks_await_commit(struct session *publisher, uint64_t commit);
/* Up to this commit, the journal has all of this publisher's messages or no longer needs them. */
uint64_t acks_commit_of(struct session *publisher);
/* Takes over the authors, and lets go the acks of all other publishers. */
void acks_pass_unwritten(struct lanes *lanes, struct unwritten unwritten);
/* What the journal now takes of spool_limit. */
void memory_set_journal_bytes(struct memory *memory, uint64_t bytes);

/* A buffer for a large message that arrives from front to back. Returns NULL if `length` could never fit, or if memory
 * is out. Either close it, or fill it and make any address in it a message's payload, which the broker then frees. */
struct spool_buffer *memory_buffer_open(struct memory *memory, size_t length);
/* Whether more may be written now. If not, stop the sender and ask again later; what is under way still fits. */
bool memory_buffer_has_room(struct memory *memory, struct spool_buffer *buffer);
