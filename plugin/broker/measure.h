/* Takes the samples for a subscriber's link estimate: it sends the probes, times acks, and asks TCP. */
#ifndef LANES_BROKER_MEASURE_H
#define LANES_BROKER_MEASURE_H

#include "broker/timers.h"
#include "link/prober.h"
#include "sched/policy.h"

struct subscriber;
struct entry;

struct measure {
    struct timer timer;
    struct prober prober;
    bool subscriptions_changed;
    bool probe_outstanding;
    uint32_t probe_bytes;
    instant_t probe_sent_at;

    const struct entry *timed; /* one message at a time, as TCP does */
    instant_t timed_at;
    bool large_may_be_ahead; /* one was sent, and TCP has not been seen to finish it */
};

/* A connection begins, and ends. */
void measure_start(struct subscriber *subscriber);
void measure_stop(struct subscriber *subscriber);

void measure_subscriptions_changed(struct subscriber *subscriber);
void measure_saw_large(struct subscriber *subscriber);

/* From the `next` hook: sends a probe if one is due, and says whether it did. */
bool measure_send_probe(struct subscriber *subscriber, int free_slots, bool small_waiting);

/* Until when a large message waits for a fresh probe. */
instant_t measure_awaited_until(const struct subscriber *subscriber, const struct policy_settings *settings);

void measure_sent(struct subscriber *subscriber, const struct entry *entry);
/* `entry` is NULL for a probe. */
void measure_acked(struct subscriber *subscriber, const struct entry *entry);
/* The entry is about to be freed. */
void measure_forget(struct subscriber *subscriber, const struct entry *entry);

#endif
