/* A copy of everything that is reported. It shares nothing with the broker, so any one thread may read it. */
#pragma once

#include <stddef.h>
#include <uthash.h>

#include "catchup/counters.h"
#include "late/message.h"
#include "memory/figures.h"
#include "session/discards.h"
#include "status/history.h"
#include "transform/figures.h"
#include "transport/figures.h"
#include "wire/figures.h"

struct lane_figures {
    uint64_t waiting_messages, waiting_bytes;
    uint64_t sent_messages, sent_bytes;
    double oldest_wait_seconds;
};

/* A figure of type double is NAN while it is not known, and a string NULL. */
struct subscriber_figures {
    struct subscriber_figures *next;
    const char *clientid, *address, *site, *policy;
    const char *reason;       /* Why its messages wait */
    const char *oldest_topic; /* Of the message that has waited longest */
    bool online, congested, stalled, probing;
    bool paused; /* As a publisher */
    struct lane_figures lanes[LANE_COUNT];
    struct lane_figures urgent; /* The part of the small lane that is */
    uint64_t held_messages, held_bytes;
    uint64_t discarded[DISCARD_REASON_COUNT];
    double round_trip_seconds, calm_round_trip_seconds, rate_bytes_per_second;
};

struct site_figures {
    UT_hash_handle hh;
    const char *name;
    uint64_t members, congested;
    double transfers, width; /* Not known where the members do not take turns */
    uint64_t waiting_messages, waiting_bytes, held_messages;
    double oldest_wait_seconds, round_trip_seconds, rate_bytes_per_second;
    bool rate_is_shared; /* Measured over all members. Otherwise it is the fastest member's */
};

struct bridge_entry {
    struct bridge_entry *next;
    struct bridge_figures figures;
};

struct broker_figures {
    uint64_t subscribers, online, congested;
    uint64_t waiting_messages, waiting_bytes, held_messages, held_bytes;
    struct lane_figures lanes[LANE_COUNT]; /* The oldest wait is among online subscribers */
    struct lane_figures urgent;
    uint64_t discarded_messages, discarded[DISCARD_REASON_COUNT];
    uint64_t lost_messages, late_messages;
    struct wait_histogram waits[LANE_COUNT];
    struct memory_figures memory;
    struct transport_figures quic;
    uint64_t bridges, bridges_down, bridge_backlog_messages, bridge_backlog_bytes;
    uint64_t transform_waiting_messages, transform_waiting_bytes;
    struct catchup_counters catchup;
};

struct snapshot {
    uint64_t ticket; /* The status server's: it answers the requests up to this one */
    const char *policy;
    double uptime_seconds;
    struct broker_figures broker;
    struct history history;

    instant_t taken_at;
    duration_t late_after;
    struct late_message late[LATE_ROWS]; /* The newest first */
    size_t late_count;
    struct recent_discards discards;

    struct subscriber_figures *subscribers;
    struct site_figures *sites; /* A uthash table */
    struct bridge_entry *bridges;
    struct transform_figures *transforms;
    size_t subscriber_count;
    bool waiting_online; /* Something waits for a connected subscriber */

    struct snapshot_block *blocks; /* Hold all that the above point to */
    bool incomplete;               /* Memory ran out while it was being filled */
};

struct snapshot *snapshot_new(void);
void snapshot_free(struct snapshot *snapshot);

/* Adds to the broker's held messages and oldest waits, which nothing else keeps track of. */
void snapshot_count_subscriber(struct snapshot *snapshot, const struct subscriber_figures *subscriber);
/* Copies it into the list, and adds it to its site, if any. Of `site`, give the name, transfers, width and rate. */
void snapshot_list_subscriber(struct snapshot *snapshot, const struct subscriber_figures *subscriber,
                              const struct site_figures *site);
void snapshot_add_bridge(struct snapshot *snapshot, const struct bridge_figures *bridge);
void snapshot_add_transform(struct snapshot *snapshot, const struct transform_figures *transform);

/* Over both lanes, and over all reasons. */
double figures_oldest_wait(const struct lane_figures *lanes);
uint64_t figures_waiting_bytes(const struct lane_figures *lanes);
uint64_t figures_discarded(const uint64_t discarded[DISCARD_REASON_COUNT]);
