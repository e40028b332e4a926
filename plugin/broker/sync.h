/* Catch-up for devices that keep their own history (docs/catch-up.md), as the rest of the plugin sees it. */
#ifndef LANES_BROKER_SYNC_H
#define LANES_BROKER_SYNC_H

#include <string.h>

#include "broker/subscriber.h"
#include "catchup/counters.h"

#define CATCHUP_PREFIX "$lanes/sync/"

/* Returns a Mosquitto error, having logged its cause. */
int catchup_start(struct lanes *lanes);
/* After every session has been freed. Safe if the start failed. */
void catchup_stop(struct lanes *lanes);
void catchup_read_counters(const struct lanes *lanes, struct catchup_counters *counters);

void catchup_connected(struct subscriber *subscriber);
void catchup_disconnected(struct subscriber *subscriber);
/* The subscriber is about to add or remove this filter. */
void catchup_subscription_changes(struct subscriber *subscriber, const char *topic_filter);
void catchup_session_free(struct subscriber *subscriber);

/* Only the broker speaks under the prefix. A PUBLISH there is intercepted, but a Will or a remapped topic is not. */
static inline bool catchup_is_forged(const struct mosquitto_entry_info *info)
{
    const char *topic = info->msg->topic;
    return (topic[0] == '$' || info->is_will || info->on_subscribe) && strstr(topic, CATCHUP_PREFIX);
}

/* While `lanes->catchup_publishing`: the subscriber has queued the record. */
void catchup_queued(struct subscriber *subscriber, const struct entry *entry);
/* For a subscriber with `sync` state: an entry has left its session. */
void catchup_removed(struct subscriber *subscriber, const struct entry *entry, enum mosquitto_entry_end end);
/* The bridge journal is on disk up to this commit. */
void catchup_committed(struct lanes *lanes, uint64_t commit);
/* For a subscriber with `sync` state, from `next`: sends what the broker has to tell a device. */
void catchup_send_notices(struct subscriber *subscriber);

#endif
