#include "broker/admission.h"

#include <string.h>

#include "broker/backlog.h"
#include "broker/discards.h"
#include "broker/sync.h"

/* A PUBLISH is at least its payload, its topic and this. */
#define LEAST_HEADER_BYTES 4
/* Small messages are counted over spans as long as a typical spell of congestion. */
#define SMALL_RATE_SPAN (15 * SECOND)
/* Room for overlapping filters, but not for a client that subscribes again and again without catching up. */
#define MOST_RETAINED_SETS 4

static const struct message_class *class_of(struct lanes *lanes, const struct mosquitto_base_msg *msg)
{
    if (lanes->classified != msg || lanes->classified_id != msg->store_id) {
        lanes->classified = msg;
        lanes->classified_id = msg->store_id;
        lanes->class = classify(&lanes->options.rules, topic_matches, msg->topic, msg->source_id, msg->payloadlen);
        /* Small messages that arrive in one turn can share a reading. */
        if (lanes->may_have_slept || lanes->class.lane == LANE_LARGE)
            lanes_read_clock(lanes);
    }
    return &lanes->class;
}

static void count_small(struct subscriber *subscriber, instant_t now)
{
    if (now - subscriber->small_since > SMALL_RATE_SPAN) {
        subscriber->earlier_small_per_s = (float)(subscriber->small_count / to_seconds(now - subscriber->small_since));
        subscriber->small_since = now;
        subscriber->small_count = 0;
    }
    subscriber->small_count++;
}

double admission_small_per_s(const struct subscriber *subscriber)
{
    duration_t span = later(subscriber->lanes->now - subscriber->small_since, SECOND);
    double current = subscriber->small_count / to_seconds(span);
    return span > SMALL_RATE_SPAN || current > subscriber->earlier_small_per_s ? current
                                                                               : subscriber->earlier_small_per_s;
}

static enum account account_for(const struct subscriber *subscriber, const struct mosquitto_entry_info *info,
                                bool replaces)
{
    if (info->sent)
        return ACCOUNT_WINDOW;
    if (info->on_subscribe && subscriber->allowance.accounts[ACCOUNT_RETAINED].messages <
                                  MOST_RETAINED_SETS * subscriber->lanes->memory->retained_messages)
        return ACCOUNT_RETAINED;
    struct session_limits limits = subscriber_limits(subscriber);
    enum account account = allowance_place(&subscriber->allowance, &limits, info->qos > 0);
    /* What was stored was accepted once, and a replacement takes no more room. */
    if (account == ACCOUNT_REFUSED && (info->restored || replaces))
        return info->qos > 0 ? ACCOUNT_QUEUE : ACCOUNT_QUEUE_QOS0;
    return account;
}

static struct queue_entry *superseded_by(const struct subscriber *subscriber, const struct message_class *class,
                                         const struct mosquitto_entry_info *info)
{
    /* A stored message that is dropped now is freed, and lost to the sessions that are restored after this one. */
    if (info->restored)
        return NULL;
    struct queue_entry *waiting = queue_superseded(&subscriber->queue, class);
    if (waiting && info->on_subscribe &&
        mosquitto_entry_message(container_of(waiting, struct entry, queued))->store_id > info->msg->store_id)
        return NULL;
    return waiting;
}

static void charge(struct subscriber *subscriber, struct entry *entry, enum account account, uint32_t bytes)
{
    entry->account = (uint8_t)account;
    entry->charged_bytes = bytes;
    allowance_charge(&subscriber->allowance, account, bytes);
}

static void refund(struct subscriber *subscriber, const struct entry *entry)
{
    allowance_refund(&subscriber->allowance, entry->account, entry->charged_bytes);
}

bool admission_offer(struct subscriber *subscriber, struct entry *entry, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = subscriber->lanes;
    const struct message_class *class = class_of(lanes, info->msg);
    subscriber->counters.offered++;
    lanes->counters.offered++;

    if (catchup_is_forged(info)) {
        subscriber_count_discard(subscriber, DISCARD_DENIED);
        return false;
    }

    struct queue_entry *replaced = superseded_by(subscriber, class, info);
    enum account account = account_for(subscriber, info, replaced != NULL);
    if (account == ACCOUNT_REFUSED) {
        subscriber_count_discard(subscriber, DISCARD_QUEUE_FULL);
        return false;
    }
    if (!replaced && !backlog_allows(subscriber, info)) {
        subscriber_count_discard(subscriber, DISCARD_OVERFLOW);
        return false;
    }
    struct queue_arrival arrival = {
        .class = class,
        .now = lanes->now,
        .needs_slot = info->qos > 0,
        .is_will = info->is_will,
    };
    if (!info->sent && !queue_push(&subscriber->queue, &entry->queued, &arrival, replaced)) {
        subscriber_count_discard(subscriber, DISCARD_NO_MEMORY);
        return false;
    }
    uint32_t header_bytes = account == ACCOUNT_SOCKET ? LEAST_HEADER_BYTES + (uint32_t)strlen(class->topic) : 0;
    charge(subscriber, entry, account, class->bytes + header_bytes);
    backlog_add(subscriber, entry, info);
    /* Mosquitto itself drops a message only when it cannot build the packet. */
    entry->dropped_as = DISCARD_NO_MEMORY;
    if (info->sent)
        return true;

    lanes->waiting[class->lane].messages++;
    lanes->waiting[class->lane].bytes += class->bytes;
    if (class->lane == LANE_LARGE)
        measure_saw_large(subscriber);
    else
        count_small(subscriber, lanes->now);
    if (lanes->catchup_publishing)
        catchup_queued(subscriber, entry);
    if (replaced)
        subscriber_discard(subscriber, container_of(replaced, struct entry, queued), DISCARD_SUPERSEDED);
    return true;
}

static void stop_waiting(struct lanes *lanes, const struct queue_entry *queued)
{
    lanes->waiting[queued->lane].messages--;
    lanes->waiting[queued->lane].bytes -= queued->bytes;
}

static void count_sent(struct counters *counters, const struct queue_entry *queued)
{
    counters->sent[queued->lane].messages++;
    counters->sent[queued->lane].bytes += queued->bytes;
}

void admission_start_sending(struct subscriber *subscriber, struct entry *entry)
{
    struct lanes *lanes = subscriber->lanes;
    struct queue_entry *queued = &entry->queued;
    queue_take(&subscriber->queue, queued);
    stop_waiting(lanes, queued);
    count_sent(&subscriber->counters, queued);
    count_sent(&lanes->counters, queued);
    wait_histogram_add(&lanes->waits[queued->lane], lanes->now - queued->queued_at);
    if (queued->lane == LANE_LARGE)
        subscriber->large_bytes_in_flight += queued->bytes;
    if (queued->needs_slot && entry->account != ACCOUNT_WINDOW) {
        refund(subscriber, entry);
        charge(subscriber, entry, ACCOUNT_WINDOW, queued->bytes);
    }
}

void admission_removed(struct subscriber *subscriber, struct entry *entry, enum mosquitto_entry_end end)
{
    if (entry->queued.waiting) {
        queue_remove(&subscriber->queue, &entry->queued);
        stop_waiting(subscriber->lanes, &entry->queued);
        /* Others may have waited for it. */
        mosquitto_client_wake(subscriber->client);
    } else if (entry->queued.lane == LANE_LARGE) {
        subscriber->large_bytes_in_flight -= entry->queued.bytes;
    }
    refund(subscriber, entry);
    backlog_remove(subscriber, entry, end);
    measure_forget(subscriber, entry);
    if (subscriber->catchup)
        catchup_removed(subscriber, entry, end);

    switch (end) {
    case MOSQ_ENTRY_DELIVERED:
        subscriber->counters.delivered++;
        subscriber->lanes->counters.delivered++;
        break;
    case MOSQ_ENTRY_DROPPED:
        subscriber_count_discard(subscriber, entry->dropped_as);
        break;
    case MOSQ_ENTRY_EXPIRED:
        subscriber_count_discard(subscriber, DISCARD_EXPIRED);
        break;
    case MOSQ_ENTRY_DENIED:
        subscriber_count_discard(subscriber, DISCARD_DENIED);
        break;
    case MOSQ_ENTRY_OVERSIZE:
        subscriber_count_discard(subscriber, DISCARD_OVERSIZE);
        break;
    case MOSQ_ENTRY_SESSION_ENDED:
        subscriber_count_discard(subscriber, DISCARD_SESSION_ENDED);
        break;
    case MOSQ_ENTRY_DAMAGED:
        subscriber_count_discard(subscriber, DISCARD_DAMAGED);
        break;
    case MOSQ_ENTRY_SHUTDOWN:
        break;
    }
}
