#include "broker/discards.h"

#include <inttypes.h>

/* A subscriber's first discard is logged at once, and further ones are summed over this long. */
#define LOG_INTERVAL (10 * SECOND)

static bool log_new_discards(struct subscriber *subscriber)
{
    bool any = false;
    for (enum discard_reason reason = 0; reason < DISCARD_REASON_COUNT; reason++) {
        uint64_t total = subscriber->counters.discarded[reason];
        uint64_t count = total - subscriber->logged_discards[reason];
        if (count == 0)
            continue;
        subscriber->logged_discards[reason] = total;
        any = true;
        lanes_log(MOSQ_LOG_NOTICE, "Discarded %" PRIu64 " message(s) for client %s: %s; %" PRIu64 " so far.", count,
                  subscriber_id(subscriber), discard_reason_text(reason), total);
    }
    return any;
}

static void log_due(struct timer *timer)
{
    struct subscriber *subscriber = container_of(timer, struct subscriber, discard_timer);
    if (log_new_discards(subscriber))
        timer_set(&subscriber->lanes->timers, timer, subscriber->lanes->now + LOG_INTERVAL);
}

void discards_start(struct subscriber *subscriber)
{
    subscriber->discard_timer.fire = log_due;
}

void discards_stop(struct subscriber *subscriber)
{
    log_new_discards(subscriber);
    timer_cancel(&subscriber->lanes->timers, &subscriber->discard_timer);
}

void subscriber_discard(struct subscriber *subscriber, struct entry *entry, enum discard_reason reason)
{
    entry->dropped_as = (uint8_t)reason;
    mosquitto_entry_drop(subscriber->client, entry);
}

void subscriber_count_discard(struct subscriber *subscriber, enum discard_reason reason)
{
    struct lanes *lanes = subscriber->lanes;
    subscriber->counters.discarded[reason]++;
    lanes->counters.discarded[reason]++;
    if (!timer_is_set(&lanes->timers, &subscriber->discard_timer))
        timer_set(&lanes->timers, &subscriber->discard_timer, lanes->now);
}
