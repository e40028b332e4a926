/* Catch-up for devices that keep their own history. */
#pragma once

#include <uthash.h>

#include "catchup/device.h"
#include "catchup/pace.h"
#include "journal/host/scribe.h"

#define CATCHUP_PREFIX "$lanes/sync/"
/* A device that does not read is told of no more refusals than this. */
#define CATCHUP_UNSENT_REFUSALS 8

struct catchup {
    duration_t patience; /* The option */
    struct lanes *lanes;
    struct catchup_host host;
    struct catchup_pace pace;
    struct relay relay;

    /* The bridge journal counts as one more subscriber, which has taken a record once it is on disk. */
    struct catchup_follower journal;
    struct journal_wait *journal_waits, *spare_wait;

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
    struct catchup *catchup;
    struct catchup_device protocol;
    struct catchup_source source;
    struct catchup_part *part; /* NULL while absent */
    bool has_published;        /* Only then is its cursor worth keeping */
    size_t absent_bytes;

    struct device *prev_unpacking, *next_unpacking;
    struct device *prev_absent, *next_absent;
    struct device *prev_unsaved, *next_unsaved;
    UT_hash_handle hh;
    const char *client_id;
    char username[]; /* The key: this, its terminator and the client id */
};

struct catchup_refused {
    struct catchup_refusal refusal;
    struct catchup_header header;
};

/* The state of a session that is a device, or has been sent a device's records, or both. */
struct catchup_part {
    struct session *session;

    struct catchup_follower follower;
    struct timer patience_timer;
    bool is_clean; /* Read early, since Mosquitto makes every session clean as it shuts down */

    struct device *device;
    char *request_topic;
    struct timer subscription_timer;
    struct timer device_timer;
    bool request_unsent;
    struct catchup_refused *unsent_refusals;
    size_t unsent_refusal_count;

    /* For the log */
    instant_t behind_since; /* 0 unless it is catching up */
    uint64_t recovered;
    uint64_t missing;
    instant_t next_warning;
};

extern const struct module catchup_module;

static inline struct device *device_of(struct catchup_device *protocol)
{
    return container_of(protocol, struct device, protocol);
}

/* module.c */
struct catchup_part *catchup_part_of(struct session *session);
/* Call after the device's protocol has been given an event. */
void catchup_device_changed(struct device *device);

/* devices.c */
bool devices_start(struct catchup *catchup);
void devices_stop(struct catchup *catchup);
/* Finds or makes a device, for a connection. NULL if memory is short. */
struct device *devices_take(struct catchup *catchup, const char *username, const char *client_id);
/* The connection has ended. May free the device. */
void devices_give_back(struct device *device);
void devices_changed(struct device *device);

/* unpack.c */
void catchup_unpack_start(struct catchup *catchup);
/* Puts the device in line for unpacking, or takes it out, by whether it has batches. */
void catchup_unpack_update(struct device *device);
/* Before a record is published. Returns false if out of memory. */
bool catchup_unpack_reserve_wait(struct catchup *catchup);
/* While it is being published: a bridge may have taken it. */
void catchup_unpack_follow_journal(struct device *device);
/* For the end: what the journal lacks by now, devices must send again. */
void catchup_unpack_stop(struct catchup *catchup);
void catchup_unpack_stop_following(struct catchup_part *part);
void catchup_removed(struct session *session, const struct entry *entry, enum mosquitto_entry_end end);
void catchup_committed(struct lanes *lanes, uint64_t commit);

/* publish.c */
bool catchup_check_text(struct catchup_bytes text, bool is_topic);
enum catchup_outcome catchup_publish(struct catchup_device *protocol, const struct catchup_record *record,
                                     const struct catchup_origin *origin);
