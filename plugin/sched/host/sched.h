/* A session's queue, the class of the message being published, and the policy that applies. */
#pragma once

#include "sched/choice.h"
#include "sched/options.h"
#include "sched/urgency.h"
#include "session/host/session.h"

/* Kept by Mosquitto with each of the session's messages. */
struct entry {
    struct queue_entry queued;
    uint32_t charged_bytes;
    uint8_t account;    /* enum account */
    uint8_t dropped_as; /* enum discard_reason, for mosquitto_entry_drop() */
    bool at_most_once : 1;
    bool to_park : 1;     /* It is not in the queue, and waits to follow the parked ones */
    bool park_copy : 1;   /* With its message */
    bool latest_only : 1; /* And not under keep_order */
    bool own_line : 1;    /* Urgent or under keep_newest, and tied to nothing but its topic's messages of that kind */
};

struct sched {
    struct sched_options options;
    struct message_class class;     /* Of the publish in progress */
    struct text_list ever_in_order; /* Each keep_order filter since the start */
    bool order_has_changed;
};

struct sched_part {
    struct session *session;
    struct queue queue;
    struct tally parked[LANE_COUNT];  /* Waiting too, behind the queue */
    struct tally urgent, keep_newest; /* Of all that wait */
    struct tally urgent_sent;
    struct urgency urgency;
    uint64_t stray_topics; /* A bit for each hash of a topic whose messages have no line of their own just now */
    struct allowance allowance;

    struct policy_settings settings; /* The broker's, then its own threshold_l, then the operator's for it */
    duration_t own_threshold_l;      /* From its CONNECT, or 0 */
    uint32_t overridden;             /* A bit for each row of sched_options[] that the operator has set */
};

extern const struct module sched_module;

const struct message_class *class_of(struct lanes *lanes, const struct mosquitto_base_msg *msg);

/* Call when any source of the session's settings has changed. */
void sched_update_settings(struct session *session);

/* As queue_push(), for an entry whose `own_line` is set. */
bool session_enqueue(struct session *session, struct entry *entry, const struct queue_arrival *arrival,
                     struct queue_entry *replaces);
struct order_key queued_key(struct queue_entry *queued);

/* Removes a waiting message. */
void session_discard(struct session *session, struct queue_entry *queued, enum discard_reason reason);

static inline struct entry *entry_of(const struct queue_entry *queued)
{
    return container_of(queued, struct entry, queued);
}

static inline const struct mosquitto_base_msg *queued_message(const struct queue_entry *queued)
{
    return mosquitto_entry_message(entry_of(queued));
}

static inline struct tally session_waiting_in(const struct session *session, enum lane lane)
{
    struct tally waiting = session->sched->queue.load[lane];
    gain(&waiting, session->sched->parked[lane]);
    return waiting;
}

static inline struct tally session_waiting(const struct session *session)
{
    struct tally waiting = session_waiting_in(session, LANE_SMALL);
    gain(&waiting, session_waiting_in(session, LANE_LARGE));
    return waiting;
}

static inline uint32_t override_bit(const struct option *option)
{
    return UINT32_C(1) << (option - sched_options);
}
