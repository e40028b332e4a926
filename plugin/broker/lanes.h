/* The plugin's whole state. */
#ifndef LANES_BROKER_LANES_H
#define LANES_BROKER_LANES_H

#include "broker/mosquitto_api.h"
#include "broker/options.h"
#include "broker/timers.h"
#include "session/counters.h"

struct lanes {
    mosquitto_plugin_id_t *identifier;
    struct options options;
    struct timers timers;
    instant_t now;       /* read at each turn, and for new messages */
    bool may_have_slept; /* since `now` was read */
    instant_t started_at;

    struct subscriber *subscribers; /* one per session, online or not; a utlist DL list */
    uint64_t subscriber_count;
    uint64_t online_count;
    uint64_t congested_count;

    struct counters counters;
    struct tally waiting[LANE_COUNT];
    struct wait_histogram waits[LANE_COUNT];

    /* A message is offered to all its subscribers in a row, so it is classified once. */
    const struct mosquitto_base_msg *classified;
    uint64_t classified_id;
    struct message_class class;

    uint64_t stock_socket_bytes;
    struct memory *memory;
    struct bridges *bridges;

    struct paced_site *sites; /* a uthash table */
    struct status *status;
    struct control *control;
    struct catchup *catchup;
    bool catchup_publishing; /* what is being admitted is a device's record */
};

static inline instant_t lanes_read_clock(struct lanes *lanes)
{
    lanes->may_have_slept = false;
    return lanes->now = clock_now();
}

#endif
