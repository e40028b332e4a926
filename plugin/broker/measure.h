/* Takes the samples for a subscriber's link estimate: it sends the probes, times acks, and asks TCP. */
#ifndef LANES_BROKER_MEASURE_H
#define LANES_BROKER_MEASURE_H

#include "broker/timers.h"
#include "link/meter.h"
#include "link/prober.h"
#include "sched/policy.h"

struct subscriber;
struct entry;

struct measure {
    struct timer timer;
    bool subscriptions_changed;
    int free_slots; /* in the in-flight window, when the latest message was chosen */

    struct prober prober;
    bool probe_outstanding;
    uint32_t probe_bytes;
    instant_t probe_sent_at;
    instant_t probe_checked_at; /* when it was last seen to be unanswered */
    instant_t probe_check_due;

    struct meter meter;
    instant_t meter_due;

    const struct entry *timed; /* one message at a time, as TCP does */
    instant_t timed_at;
    const struct entry *last_large; /* until it is acknowledged */
};

/* A connection begins, and ends. */
void measure_start(struct subscriber *subscriber);
void measure_stop(struct subscriber *subscriber);

void measure_subscriptions_changed(struct subscriber *subscriber);
void measure_saw_large(struct subscriber *subscriber);

/* From the `next` hook: sends a probe if one is due, and says whether it did. */
bool measure_send_probe(struct subscriber *subscriber, int free_slots, bool small_waiting);

/* Call before the estimate is consulted: it tells a late probe from one whose answer lies unread, or was lost. */
void measure_check_probe(struct subscriber *subscriber);

/* Until when a large message waits for a fresh probe. */
instant_t measure_awaited_until(const struct subscriber *subscriber, const struct policy_settings *settings);

void measure_sent(struct subscriber *subscriber, const struct entry *entry);
/* `entry` is NULL for a probe. */
void measure_acked(struct subscriber *subscriber, const struct entry *entry);
/* The entry is about to be freed. */
void measure_forget(struct subscriber *subscriber, const struct entry *entry);

#endif
