/*
 * When memory is short, the newer part of a session's backlog is parked: written as records into runs, which go to the
 * spool. Whatever comes later follows it there, and the runs come back in order as the queue empties.
 *
 *     queue, in RAM      runs                                  arrived in this turn
 *     m1 m2 m3           [m4 ... m900] [retained] [m901 ...]   m977 m978
 *
 * A record holds a copy of its message or, if that is long or shared, a reference to it. The retained messages of a
 * new subscription take their place in the line as a cursor, however much memory there is. A latest_only message
 * passes the runs, since only in RAM can it be replaced, and waits aside for the cursors.
 *
 * Urgent messages have a line of runs to themselves, so that they come back first, and so have those under keep_newest,
 * so that their oldest can be dropped unread. One that is tied to other topics stays in the main line, and waits there
 * until the other lines have nothing older.
 */
#pragma once

#include "delivery/host/delivery.h"
#include "memory/host/memory.h"

enum line {
    LINE_URGENT,
    LINE_NEWEST,
    LINE_MAIN, /* Last, as it is saved */
    LINE_COUNT,
};

/* Mosquitto's bytes follow it. */
struct __attribute__((packed)) record {
    instant_t queued_at;
    uint32_t length; /* All of it */
    uint8_t account : 3, lane : 1;
    bool at_most_once : 1, is_will : 1, latest_only : 1, urgent : 1, keep_newest : 1;
};
_Static_assert(ACCOUNT_COUNT <= 8, "a record has three bits for it");

struct parked_run {
    struct run run;
    struct session *session;   /* NULL once it only waits to let go of the messages that it refers to */
    struct session *shed_from; /* Then: the session that had it, if that lives on */
    struct parked_run *prev, *next;
    struct mosquitto_retained_cursor *cursor; /* In place of records */
    uint32_t taken_bytes;
    uint8_t line;      /* enum line */
    bool next_follows; /* Its next record may be tied to one in another line */
    instant_t next_queued_at;
    bool holds; /* Some record must be released before it is dropped */

    /* Of the records that are left, so that they can be discarded unread. */
    struct tally accounts[ACCOUNT_COUNT], lanes[LANE_COUNT], qos0, urgent;
    uint64_t keep_newest_bytes;
    uint32_t latest_only, keep_newest;
};

/* A session's place in one of the lists below. */
struct parking_link {
    struct parking_link *prev, *next;
};

struct parking_part {
    struct session *session;
    struct parked_run *lines[LINE_COUNT];
    struct queue_entry *arrived;
    uint32_t arrived_for[LINE_COUNT];
    struct queue aside;
    uint32_t latest_only, cursors; /* Parked */
    bool has_shed;                 /* So some orphans may name it */
    bool walking;                  /* Its first cursor is offering messages */
    struct parking_link crowded, pending, hungry;
};

struct parking {
    struct lanes *lanes;
    struct parking_link *crowded; /* May have more in RAM than their share */
    struct parking_link *pending; /* Have entries in `arrived` */
    struct parking_link *hungry;  /* Want their next run */
    struct parked_run *orphans;
    uint64_t session_count; /* With runs */
    struct timer retry_timer;
};

extern const struct module parking_module;

/* parking.c: whether a new message has to follow parked ones; and if so, in place of queue_push() and queue_remove().
 * What it replaces is in `aside`. parking_follow() never sets it aside, and so cannot fail. */
bool parking_is_ahead(const struct session *session, const struct message_class *class,
                      const struct mosquitto_entry_info *info, bool own_line);
bool parking_push(struct session *session, struct entry *entry, const struct queue_arrival *arrival,
                  struct queue_entry *replaces);
void parking_follow(struct session *session, struct entry *entry, const struct queue_arrival *arrival);
void parking_remove(struct session *session, struct entry *entry);
/* Whether a new message may use the line of its class. If not, nor may those that follow on its topic. */
bool parking_claim_own_line(struct session *session, const struct message_class *class,
                            const struct mosquitto_entry_info *info);
/* Its queue has grown. */
void parking_consider(struct session *session);
/* Parks the entries that have arrived behind runs. Returns false if out of memory. */
bool parking_flush(struct parking *parking);
/* Parks some of the backlogs, if memory is short. Returns whether there is more to do. */
bool parking_make_room(struct parking *parking);
void parking_while_restoring(struct lanes *lanes);

/* runs.c: an empty run at the front or the end of a line, or NULL if out of memory. */
struct parked_run *parked_run_new(struct session *session, enum line line, size_t bytes, bool front);
/* Moves an entry into the run's counts, or out of them. */
void parked_run_count(struct parked_run *run, const struct entry *entry, bool in);
/* Takes the run out of its session. Returns how many messages that loses, for the caller to count. */
uint64_t parked_run_drop(struct parked_run *run);
/* The same, for a session that lives on. */
uint64_t parked_run_shed(struct parked_run *run);
/* Lets go of what some dropped runs refer to. Returns whether there is more to do at once. */
bool parking_release_orphans(struct parking *parking);
int parking_save(void *session, void *saver);

/* unparking.c: brings back what the session's queue has room for. Returns false if it must be called again. */
bool unparking_feed(struct session *session);
bool unparking_is_due(const struct session *session);
/* What has been read is read again, rather than kept for a session that may never take it. */
void unparking_unload(struct session *session);
bool unparking_take_cursor(void *session, struct mosquitto_retained_cursor *cursor);

void parking_list(struct parking_link **list, struct parking_link *link, bool listed);

static inline bool parking_has_runs(const struct parking_part *part)
{
    return part->lines[LINE_MAIN] || part->lines[LINE_URGENT] || part->lines[LINE_NEWEST];
}

static inline struct tally parked_run_load(const struct parked_run *run)
{
    struct tally load = run->lanes[LANE_SMALL];
    gain(&load, run->lanes[LANE_LARGE]);
    return load;
}

static inline bool record_follows(const struct record *record)
{
    return record->is_will || record->urgent || record->keep_newest;
}

static inline uint64_t queued_messages(const struct session *session)
{
    return session->sched->queue.load[LANE_SMALL].messages + session->sched->queue.load[LANE_LARGE].messages;
}

/* How many messages a queue keeps while its session has parked ones: enough to fill a usual window, and at most some
 * milliseconds of work. */
static inline uint64_t parking_keeps(const struct session *session)
{
    return least(most(backlog_share_messages(session->lanes->memory), 8), 4096);
}
