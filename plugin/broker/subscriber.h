/* One session, online or not: its queue, its link, and the account of its messages. */
#ifndef LANES_BROKER_SUBSCRIBER_H
#define LANES_BROKER_SUBSCRIBER_H

#include "broker/lanes.h"
#include "broker/measure.h"
#include "broker/memory_state.h"
#include "broker/pacing.h"
#include "link/own_queue.h"
#include "sched/choice.h"

/* Kept by Mosquitto with each of the session's messages. */
struct entry {
    struct queue_entry queued;
    uint32_t charged_bytes;
    uint8_t account;    /* enum account */
    uint8_t dropped_as; /* enum discard_reason, for mosquitto_entry_drop() */
    bool at_most_once;
};

/* Settings for one subscriber alone. A field applies if its flag is set. */
struct overrides {
    struct policy_settings values;
    bool policy, threshold_l, probe_interval, max_hold, congestion_duration;
};

struct subscriber {
    struct lanes *lanes;
    struct mosquitto *client;
    struct subscriber *prev, *next;
    bool online;
    bool congested;
    bool large_in_socket;
    enum wait_reason wait_reason;

    struct queue queue;
    uint64_t large_bytes_in_flight;
    struct allowance allowance;
    struct counters counters;

    int64_t released_through;    /* messages up to this sequence number are not held */
    duration_t own_threshold_l;  /* from its CONNECT, or 0 */
    struct overrides overrides;  /* from the operator, who has the last word */
    struct timer decision_timer; /* when to ask again about a held message */

    /* Recent small messages, counted in two spans. */
    instant_t small_since;
    uint32_t small_count;
    float earlier_small_per_s;

    instant_t congested_at;
    struct link_estimate link;
    struct measure measure;
    struct pacing pacing;
    struct own_queue own_queue;
    instant_t link_clear_at; /* when the last large message stops queueing in the network */
    struct session_memory memory;

    struct catchup_session *catchup; /* NULL unless it is a device, or has been sent a device's records */
    struct peer *peer;               /* if it is a bridge */
    uint32_t following_peers;        /* bridges that pace their backlog by its queue */

    struct timer discard_timer;
    uint64_t logged_discards[DISCARD_REASON_COUNT];
};

struct subscriber *subscriber_new(struct lanes *lanes, struct mosquitto *client);
void subscriber_free(struct subscriber *subscriber);
void subscriber_connected(struct subscriber *subscriber, const mosquitto_property *properties);
void subscriber_disconnected(struct subscriber *subscriber);

const char *subscriber_id(const struct subscriber *subscriber);
struct policy_settings subscriber_settings(const struct subscriber *subscriber);
struct session_limits subscriber_limits(const struct subscriber *subscriber);
enum wait_reason subscriber_wait_reason(const struct subscriber *subscriber);

/* Call after a sample or a setting has changed: logs a change in congestion, and decides again. */
void subscriber_reconsider(struct subscriber *subscriber);

/* Ends the holding of what waits now. */
void subscriber_release(struct subscriber *subscriber);

#endif
