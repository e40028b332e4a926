/* Which lane a subscriber is sent from next. */
#pragma once

#include "sched/allowance.h"
#include "sched/policy.h"
#include "sched/queue.h"

/* A shorter wait is not worth a change of order: any message can meet Linux's delayed ACK of 40 ms. */
#define BRIEF_WAIT (50 * MILLISECOND)
/* However fast a link looks, it is not idle if it leaves a message waiting this long. That leaves room for a client
 * that has to share its processor. */
#define PATIENCE (250 * MILLISECOND)

/* Why a large message is not being sent. */
enum wait_reason {
    WAIT_NONE,
    WAIT_OFFLINE,
    WAIT_CONGESTION, /* the policy holds it */
    WAIT_PROBE,      /* for the first answer after probing had stopped */
    WAIT_SITE,       /* its neighbours have the link */
    WAIT_WINDOW,     /* for an in-flight slot */
    WAIT_SOCKET,     /* the previous one has not left yet */
    WAIT_ORDER,      /* small messages go first */
    WAIT_SPOOL,      /* its payload is being read back */
    WAIT_REASON_COUNT,
};

const char *wait_reason_name(enum wait_reason reason);

struct situation {
    const struct queue *queue;
    const struct allowance *allowance;
    struct session_limits limits;
    const struct link_estimate *link;
    struct link_speed speed; /* needed only if queue_may_reorder() */
    instant_t connected_at, large_sent_at;
    bool first_ack_awaited; /* a large message is in flight, and this connection has acknowledged nothing */
    struct policy_settings settings;
    double small_per_s;
    int free_slots;
    bool large_in_socket;
    instant_t probe_awaited_until;
    int64_t released_through; /* messages up to this sequence number are not held */
    instant_t now;
};

struct choice {
    enum wait_reason large_waits; /* WAIT_NONE: `large` may go */
    struct queue_entry *large;
    bool pressing;             /* it must not wait for its site either */
    struct queue_entry *small; /* what goes otherwise, or NULL */
    instant_t until;           /* choose again then at the latest */
};

/* How long the link should take for so many bytes, of which so many messages need a slot. */
double time_to_send_s(const struct situation *at, uint64_t bytes, uint64_t slots);

/* The large lane must not be empty. */
struct choice choose(const struct situation *situation);
