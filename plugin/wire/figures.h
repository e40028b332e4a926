/* What the metrics, the page and the log say about one bridge. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/time.h"

enum bridge_state {
    BRIDGE_DOWN,
    BRIDGE_UP,
    BRIDGE_CATCHING_UP, /* Up, and working through a backlog */
    BRIDGE_ORDINARY,    /* Up, to a broker that does not speak the protocol */
};

/* Totals since the broker started. Bytes count topic, properties and payload. */
struct bridge_counters {
    uint64_t sent_messages; /* Confirmed by the far end */
    uint64_t sent_bytes;
    uint64_t refused_messages;   /* By the far end, and set aside here */
    uint64_t discarded_messages; /* Expired, denied here, or lost with the session */
    uint64_t received_messages;
    uint64_t received_bytes;
    uint64_t rejected_messages;  /* From the far end, refused here */
    uint64_t duplicate_messages; /* Sent again after a cut, and not published again */
    uint64_t connections;
    uint64_t resumes; /* Sliced messages that went on after a cut */
    uint64_t resets;  /* Times that the far end had lost its state */
    uint64_t rewinds; /* Times that this end proved to be a restored or copied one */
    uint64_t timeouts;
    uint64_t protocol_errors;
};

struct bridge_figures {
    const char *client_id;
    const char *name; /* Of the connection block, or the client id at the listening end */
    enum bridge_state state;
    bool outgoing; /* This broker makes the connection */
    bool quic;
    bool journaled;            /* Its messages survive a restart */
    uint64_t backlog_messages; /* All that the far end has not confirmed */
    uint64_t backlog_bytes;
    uint64_t urgent_messages; /* Not yet sent */
    duration_t oldest;        /* The wait of the oldest of them, or 0 */
    bool paused;              /* Whole, or for some topics */
    uint64_t set_aside_messages;
    uint64_t forgotten_messages; /* Of those, for lack of room */
    double progress;             /* Of the current catch-up, from 0 to 1; 1 when there is none */
    duration_t time_left;        /* -1 if unknown */
    duration_t round_trip;
    uint64_t rate_bytes_per_s;
    uint64_t batch_bytes; /* The size of a slice or a batch now */
    uint64_t quota_bytes; /* 0 for none */
    uint64_t quota_used_bytes;
    struct bridge_counters counters;
};

static inline const char *bridge_state_name(enum bridge_state state)
{
    static const char *const names[] = {"down", "up", "catching_up", "ordinary"};
    return names[state];
}
