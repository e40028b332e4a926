/* What the broker's sync_*.c files share. */
#ifndef LANES_BROKER_SYNC_STATE_H
#define LANES_BROKER_SYNC_STATE_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "bridge/sync_device.h"
#include "bridge/sync_pace.h"
#include "broker/sync.h"

/* A device that does not read is told of no more refusals than this. */
#define SYNC_UNSENT_REFUSALS 8

struct sync {
    struct lanes *lanes;
    struct sync_host host;
    struct sync_pace pace;

    /* The bridge journal counts as one more subscriber, which has taken a record once it is on disk. */
    struct sync_follower journal;
    struct journal_wait *journal_waits;

    struct device *unpacking; /* Those with batches, the longest unserved first */
    struct timer unpack_timer;

    struct device *devices; /* A uthash table */
    struct device *absent;  /* Those not connected, the longest absent first */
    size_t absent_bytes;
    struct device *unsaved;
    struct timer save_timer;
    instant_t saved_at;
    struct cursors *cursors; /* NULL with no folder to keep them in */
    char *cursors_path;
};

/* A user name and client id whose history the broker follows. It outlives connections and sessions. */
struct device {
    struct sync *sync;
    struct sync_device protocol;
    struct sync_source source;
    struct sync_session *session; /* NULL while absent */
    bool has_published;           /* Only then is its cursor worth keeping */
    size_t absent_bytes;

    struct device *prev_unpacking, *next_unpacking;
    struct device *prev_absent, *next_absent;
    struct device *prev_unsaved, *next_unsaved;
    UT_hash_handle hh;
    const char *client_id;
    char username[]; /* The key: this, its terminator and the client id */
};

struct sync_refused {
    struct sync_refusal refusal;
    struct sync_header header;
};

/* The state of a session that is a device, or has been sent a device's records, or both. */
struct sync_session {
    struct subscriber *subscriber;

    struct sync_follower follower;
    struct timer patience_timer;
    bool is_clean; /* Read early, since Mosquitto makes every session clean as it shuts down */

    struct device *device;
    char *request_topic;
    struct timer subscription_timer;
    struct timer device_timer;
    bool request_unsent;
    struct sync_refused *unsent_refusals;
    size_t unsent_refusal_count;

    /* For the log */
    instant_t behind_since; /* 0 unless it is catching up */
    uint64_t recovered;
    uint64_t missing;
    instant_t next_warning;
};

static inline struct device *device_of(struct sync_device *protocol)
{
    return container_of(protocol, struct device, protocol);
}

/* sync.c */
struct sync_session *sync_session_of(struct subscriber *subscriber);
/* Call after the device's protocol has been given an event. */
void sync_device_changed(struct device *device);

/* sync_cursors.c */
bool sync_cursors_start(struct sync *sync);
void sync_cursors_stop(struct sync *sync);
/* Finds or makes a device, for a connection. NULL if memory is short. */
struct device *sync_cursors_take(struct sync *sync, const char *username, const char *client_id);
/* The connection has ended. May free the device. */
void sync_cursors_give_back(struct device *device);
void sync_cursors_changed(struct device *device);

/* sync_unpack.c */
void sync_unpack_start(struct sync *sync);
/* Puts the device in line for unpacking, or takes it out, by whether it has batches. */
void sync_unpack_update(struct device *device);
/* While a record is being published: a bridge may have taken it. */
void sync_unpack_follow_journal(struct device *device);
void sync_unpack_stop_following(struct sync_session *session);

/* sync_publish.c */
bool sync_check_text(struct sync_bytes text, bool is_topic);
enum sync_outcome sync_publish(struct sync_device *protocol, const struct sync_record *record,
                               const struct sync_origin *origin);

#endif
