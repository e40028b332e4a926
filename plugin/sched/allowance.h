/*
 * Mosquitto's per-client queue limits, applied so that whatever stock would accept, we accept.
 *
 * Stock counts a message against max_queued_messages only after its in-flight window or, at QoS 0, its socket buffer
 * is full. We keep those messages in the queue instead, so they get the same free room here.
 */
#pragma once

#include "base/tally.h"
#include "session/limits.h"

/* Where one message is charged. */
enum account {
    ACCOUNT_REFUSED,
    ACCOUNT_SOCKET,     /* QoS 0 that stock would have written */
    ACCOUNT_QUEUE_QOS0, /* the rest of QoS 0 */
    ACCOUNT_WINDOW,     /* QoS 1 and 2 in flight, or that stock would have put in flight */
    ACCOUNT_QUEUE,      /* the rest of QoS 1 and 2 */
    ACCOUNT_RETAINED,   /* sent for a new subscription: the whole set must arrive */
    ACCOUNT_URGENT,     /* urgent messages have queues of their own, as long as the others */
    ACCOUNT_URGENT_QOS0,
    ACCOUNT_COUNT,
};

/* All zero is empty. */
struct allowance {
    struct tally accounts[ACCOUNT_COUNT];
    struct tally held[2]; /* by needs_slot: room added for what piled up because we held it */
};

/* Where a new message fits, or ACCOUNT_REFUSED. */
enum account allowance_place(const struct allowance *allowance, const struct session_limits *limits, bool needs_slot);
/* The same, for a message that may be urgent. */
enum account allowance_place_for(const struct allowance *allowance, const struct session_limits *limits,
                                 bool needs_slot, bool urgent);
/* Where one goes that is taken in spite of the limits. */
enum account allowance_queue(bool needs_slot, bool urgent);

void allowance_charge(struct allowance *allowance, enum account account, uint64_t bytes);
void allowance_refund(struct allowance *allowance, enum account account, uint64_t bytes);

/* Whether a queue is half full, so that holding has to end. */
bool allowance_running_out(const struct allowance *allowance, const struct session_limits *limits);

/* Messages are being held: what is queued now will not count against those that follow. */
void allowance_excuse_held(struct allowance *allowance);
