/* jq programs for messages that cross a bridge.
 *
 *              out                                       in
 *   offered to the bridge's session            published by the bridge's client
 *                       \                       /
 *   offer.c, intake.c    an intake: an outbox of its own, in the journal
 *   pump.c               a worker process runs the program
 *   outputs.c           /                       \
 *   offered to that session again              published in that client's name
 *
 * A message leaves its intake only once the journal has what came of it, so after a kill it is run again, whole.
 * pacing.c holds a topic back while its subscribers are behind, remainder.c keeps the outputs that must then wait, and
 * check.c compiles the programs beforehand. */
#pragma once

#include "aside/host/aside.h"
#include "backlog/host/backlog.h"
#include "outbox/host/outlet.h"
#include "outbox/shares.h"
#include "program/host/runner.h"
#include "retained/table.h"
#include "transform/rules.h"

/* One takes new messages. Each of the others is left to a message that has proved slow. */
#define WORKERS 4
/* An intake has no other use for a parcel's `frame`: it counts the workers that were lost over it, beside this bit. */
#define PROVED_SLOW (UINT64_C(1) << 63)
/* Roughly what a message costs the broker. */
#define OUTPUT_COST ((duration_t)20)
/* After so many of its outputs, a message may have to wait for its subscribers or for the next turn. */
#define OUTPUTS_AT_ONCE 32

/* A parcel that has been taken from its intake. */
struct task {
    struct chore chore; /* First, so that one converts to the other */
    struct intake *intake;
    struct parcel *parcel;
    struct rule *rule; /* NULL if it only keeps its place in the order */
    struct span payload;
    duration_t cost; /* As expected */
    bool begun;      /* Its outputs are on their way, and `rule` may be gone */
    bool journaled;  /* Some have gone to the journal */
    uint64_t commit; /* That has what came of it */
    struct task *prev, *next;
};

struct remainder {
    struct task *task;
    struct span outputs; /* In `data` */
    size_t bytes;
    struct remainder *prev, *next;
    uint8_t data[];
};

/* What waits for a program, in one direction. Another user with the same client id has another. */
struct intake {
    struct transforms *transforms;
    enum direction direction;
    bool outgoing; /* Its client is a connection block's */
    bool is_bridge;
    uint16_t port; /* Of its client's listener */
    const char *client_id, *username;
    uint64_t owner; /* A hash of the key, for what it sets aside */

    struct keeper keeper;
    struct shares shares;
    struct task *settling; /* Done, but for the journal */
    size_t settling_bytes;
    struct tally counted; /* In transforms->waiting */
    unsigned sessions;    /* That point to it */
    bool unsaved, has_paused_publishers;
    bool is_paused;   /* By the bridge that its outputs have filled */
    bool has_backlog; /* What waits may be from an outage, and so is paced by its slowest subscriber */
    struct backlog_walk *walks;
    struct retained *failed_retained;
    uint64_t parked_in; /* The era of transforms->releases */
    instant_t absent_since;
    struct timer timer;
    struct intake *ready_prev, *ready_next, *settling_prev, *settling_next;
    UT_hash_handle by_key, by_number;
    char key[]; /* And then the names */
};

struct worker_place {
    struct runner runner;
    bool slow;  /* Its first chore is */
    bool alone; /* And the others have been taken back */
    instant_t heard_at;
    bool compiled[TRANSFORM_MOST_PROGRAMS];
};

/* The message whose outputs are being handed to Mosquitto, which offers each to this feature once more. */
struct emission {
    struct intake *intake;
    const struct parcel *parcel;
    const struct mosquitto *client;
    bool expected; /* An output is on its way back */
    struct mosquitto_entry_info info;
    struct session *behind; /* A subscriber of the latest output, or NULL */
    bool others_wait;       /* Another is not */
};

struct transforms {
    struct rules rules;    /* The option */
    struct rules in_force; /* The same, until a reload has replaced that */
    struct lanes *lanes;
    bool (*open_journal)(struct lanes *lanes); /* Set by those who know what else is in it */
    uint64_t edition;                          /* Of the rules */
    uint64_t names_checked_in;                 /* An edition */
    bool started, routes_early;
    char worker_path[PATH_MAX];

    struct intake *by_key, *by_number;
    struct intake *ready, *settling; /* utlist DL lists */
    struct tally waiting;            /* In all of them */
    struct timer sweep_timer;

    struct worker_place workers[WORKERS];
    struct worker_place *current; /* Or NULL */
    duration_t queued_cost;       /* Of its chores */
    unsigned slow_count;
    instant_t rests_until, next_trouble_log_at;
    instant_t yields_at; /* Between the outputs of a message */
    struct timer pump_timer;

    struct emission emission;
    struct relay relay;
    struct remainder *remainders;
    struct subscriber_hold *holds;
    uint64_t releases; /* Counts the times that a parked flow may have become free to go */
    struct timer hold_timer;
};

/* A session has one from when it first meets this feature. */
struct transform_part {
    uint64_t edition; /* Of the rules that the next three were found for, or 0 */
    bool has_outlet;
    bool named[DIRECTIONS];
    struct intake *intakes[DIRECTIONS];

    /* As a subscriber */
    uint64_t delivered;
    instant_t moved_at;
    bool passed_over;
};

extern const struct module transform_module;

/* offer.c. Returns NULL if it has taken the message, and otherwise what the session is to be offered. */
const struct mosquitto_entry_info *transform_offer(struct session *session, const struct mosquitto_entry_info *info);
/* Mosquitto's hook. */
bool transform_divert(void *lanes, const struct mosquitto_base_msg *msg, bool is_will);
bool transform_retry(struct lanes *lanes, const struct aside_message *found, struct parcel *parcel);
/* NULL if out of memory. */
struct transform_part *transform_part_of(struct session *session);
void transform_forget_intakes(struct session *session);

/* intake.c. These three return NULL if there is none, or can be none. */
struct intake *intake_find(struct transforms *transforms, const struct mosquitto *client, enum direction direction);
struct intake *intake_open(struct transforms *transforms, const struct mosquitto *client, enum direction direction);
struct intake *intake_numbered(const struct transforms *transforms, uint64_t number);
void intake_describe(struct intake *intake, const struct mosquitto *client, bool is_bridge);
/* Its client, connected or not, or NULL. */
struct mosquitto *intake_client(const struct intake *intake);
/* Outputs can be published for a client that is gone, but not given to one. */
bool intake_can_emit(const struct intake *intake);
struct party intake_party(const struct intake *intake);
/* Returns false if out of memory, and the parcel is then still the caller's. */
bool intake_add(struct intake *intake, struct parcel *parcel, const struct arrival *arrival);
bool intake_has_room(const struct intake *intake, uint64_t bytes);
void intake_count_discards(struct intake *intake, enum discard_reason reason, uint64_t count);
/* Likewise, for messages that have just left its outbox. */
void intake_count_removed(struct intake *intake, enum discard_reason reason, uint64_t count);
/* Has the pump look at it at the next turn, or in a while. */
void intake_wake(struct intake *intake);
void intake_wake_after(struct intake *intake, duration_t wait);
void intake_rest(struct intake *intake);
/* Frees the task and its parcel: with `journaled`, once the journal has what has been added to it by now. */
void intake_finish(struct task *task, bool journaled);
void intakes_settle(struct lanes *lanes, uint64_t commit);
/* No task may be with a worker. */
void intake_discard_all(struct intake *intake);
void intakes_sweep(struct timer *timer);
void intakes_free(struct transforms *transforms);
/* These take what an earlier run left, and return false if it is not theirs. `taken` is false if memory is out. */
bool intakes_found_fact(struct transforms *transforms, const struct journal_fact *fact, const char *text, bool *taken);
bool intakes_found_flow(struct transforms *transforms, const struct journal_flow *flow, bool *taken);

/* choose.c: the next task, taken from its intake; or NULL. */
struct task *task_next(struct transforms *transforms);
/* Whether one more of the rule's messages may have a worker to itself. */
bool rule_has_slow_place(const struct transforms *transforms, const struct rule *rule);
/* For a slow one that may not. It waits until one may, once it has been put back. */
void task_put_off(struct task *task);
/* These two are for the newest task of its flow. The second lasts until outbox_sliced(). */
void task_put_back(struct task *task);
void task_hold_up_flow(struct task *task);

/* pump.c */
void pump_run(struct timer *timer);
bool pump_turn(struct lanes *lanes);
/* Stops the workers, and puts back what they had. */
void pump_recall(struct transforms *transforms);
/* Shows the walk the intake's messages that are under way. */
void pump_visit(const struct intake *intake, struct backlog_walk *walk);

/* outputs.c. Each ends with intake_finish(), unless the first returns outputs that must wait. */
struct span task_emit(struct task *task, struct span outputs);
void task_fail(struct task *task, const char *reason);
void task_discard(struct task *task, enum discard_reason reason);

/* remainder.c */
void remainder_keep(struct task *task, struct span outputs);
/* Returns true if one waits only for the next turn. */
bool remainders_resume(struct transforms *transforms, duration_t most_time);
void remainders_put_back(struct transforms *transforms);

/* latest.c. Call the first before the message is set aside, and the second for each later retained one. */
void latest_failed(const struct task *task);
void latest_replaced(struct intake *intake, const char *topic);
enum standing {
    STANDING_LATEST,
    STANDING_REPLACED,
    STANDING_NOT_YET_KNOWN,
};
enum standing latest_standing(const struct intake *intake, const struct carried_message *aside, uint64_t flow_key);
void latest_found(struct intake *intake, const struct journal_fact *fact);

/* pacing.c */
void pacing_offered(struct relay *relay, struct session *session, const struct entry *entry);
void pacing_emitted(struct transforms *transforms);
void pacing_review(struct timer *timer);
/* Those for this subscriber, and those of this intake. Either may be NULL. */
void pacing_release(struct transforms *transforms, const struct session *session, const struct intake *intake);

/* check.c */
void worker_locate(char path[PATH_MAX]);
bool transform_check(const struct lanes *lanes, char error[OPTION_ERROR_SIZE]);
void transform_check_names(const struct rules *rules);
