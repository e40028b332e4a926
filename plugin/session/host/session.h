/* One client's session, online or not: the account of its messages, and a slot for each feature's part. */
#pragma once

#include "session/clearance.h"
#include "session/host/lanes.h"
#include "session/limits.h"

struct session {
    struct lanes *lanes;
    struct mosquitto *client;
    struct session *prev, *next;
    bool online;

    /* The gate of a metered link, which is set before any sender is asked. A sender adds what it hands over. */
    bool rationed; /* The quota holds something back, perhaps for weeks */
    enum clearance clearance;
    size_t handed_bytes;

    struct counters counters;
    struct timer discard_timer;
    uint64_t logged_discards[DISCARD_REASON_COUNT];

    /* These come and go with the session. */
    struct link_part *link;
    struct sched_part *sched;
    struct site_part *site;
    struct memory_part *memory;
    struct delivery_part *delivery;
    struct parking_part *parking;
    struct bridge_part *bridge;
    /* These are NULL for most. */
    struct outlet *outlet;
    struct transform_part *transform;
    struct catchup_part *catchup;
    struct tap *tap;
    struct late_track *late;
};

/* Mosquitto's hooks. */
void *session_new(void *lanes, struct mosquitto *client);
void session_moved(void *session, struct mosquitto *client);
void session_free(void *session);
void session_connected(void *session, const mosquitto_property *properties);
void session_disconnected(void *session);
int session_subscribes(int event, void *event_data, void *lanes);

/* NULL if there is none. */
struct session *session_by_id(const char *client_id);
const char *session_id(const struct session *session);
struct session_limits session_limits(const struct session *session);

/* The only way to lose a message: for those that were offered and are not, or no longer, in the session. Each is
 * counted for its session and its reason, and logged. Safe in any callback. */
void session_count_discards(struct session *session, enum discard_reason reason, uint64_t count);
/* The same for one, whose topic is at hand. */
void session_count_discard(struct session *session, enum discard_reason reason, const char *topic);

/* The value of the next user property with this name, for mosquitto_free(), or NULL. It moves `properties` on. */
char *next_user_property(const mosquitto_property **properties, const char *name);
