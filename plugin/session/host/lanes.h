/*
 * The running plugin: its clock and timers, its sessions, and a module for each feature.
 *
 * A feature calls those above it in the layout directly. It reaches those below it only through the events of
 * struct module, which they hear in the order of the table in plugin.c; or, for an ending, in reverse.
 */
#pragma once

#include <time.h>

#include "base/host/mosquitto_api.h"
#include "base/numbers.h"
#include "base/timers.h"
#include "options/table.h"
#include "session/discards.h"
#include "session/host/publish.h"

#define MOST_MODULES 32

struct lanes;

/* A pointer in struct lanes or struct session, and the zeroed bytes that it is given. */
struct slot {
    size_t offset, bytes;
};
#define SLOT(owner, member)                                                    \
    {                                                                          \
        offsetof(struct owner, member), sizeof *((struct owner *)NULL)->member \
    }

/* Any member may be zero. */
struct module {
    struct slot state;            /* In struct lanes. It begins with the feature's options */
    struct slot part;             /* In struct session. It begins with a pointer to the session */
    const struct option *options; /* `check` says whether their values can go together, and if not why */
    bool (*check)(const struct lanes *lanes, char error[OPTION_ERROR_SIZE]);

    /* Returns a Mosquitto error, having logged its cause. `stop` follows even then, once all sessions have ended. */
    int (*start)(struct lanes *lanes);
    void (*stop)(struct lanes *lanes);
    /* A reload or a command has put new options in force. The values that they replace are freed afterwards. */
    void (*reconfigured)(struct lanes *lanes);
    /* Before the timers of each loop turn. Returns true for another turn at once. */
    bool (*turn)(struct lanes *lanes);
    /* lanes->publish has been offered to all its subscribers. */
    void (*published)(struct lanes *lanes);
    /* The journal is on disk up to this commit. */
    void (*committed)(struct lanes *lanes, uint64_t commit);
    /* The broker is stopping, and about to save mosquitto.db. */
    void (*last_save)(struct lanes *lanes);

    void (*began)(struct session *session);
    void (*connected)(struct session *session, const mosquitto_property *properties);
    /* The subscription is about to be added or removed. */
    void (*subscribes)(struct session *session, const struct mosquitto_subscription *subscription, bool added);
    void (*disconnected)(struct session *session);
    void (*ended)(struct session *session);
    /* Whether it follows entries of the session by their address, so that they must stay in RAM. */
    bool (*follows)(const struct session *session);
    /* Memory is full: discard some of what the feature keeps for the session. Returns whether it did. */
    bool (*shed)(struct session *session, bool qos0_only);

    /* For each delivery. `send` comes before the session's queue, and returns true to have this go to itself. */
    bool (*forbids)(const struct mosquitto_entry_info *info);
    bool (*send)(struct session *session);
    void (*removed)(struct session *session, const struct entry *entry, enum mosquitto_entry_end end);
};

struct module_list {
    const struct module *modules[MOST_MODULES];
    size_t count;
};

struct lanes {
    mosquitto_plugin_id_t *identifier;
    struct options options;
    struct reload *reload; /* While the configuration is read again */
    struct module_list all, started;
    struct module_list per_delivery; /* The few that have those events */

    int wakeup; /* -1 until the first turn */
    struct timers timers;
    instant_t now;       /* read at each turn, and for new messages */
    bool may_have_slept; /* since `now` was read */

    struct session *sessions; /* online or not; a utlist DL list */
    uint64_t session_count, online_count;
    uint64_t stock_socket_bytes;
    struct counters counters;
    struct recent_discards discards;
    struct publish publish;

    struct links *link;
    struct sched *sched;
    struct sites *sites;
    struct memory *memory;
    struct delivery *delivery;
    struct parking *parking;
    struct saving *saving;
    struct transport *transport;
    struct dialler *dialler;
    struct scribe *scribe;
    struct outlets *outlets;
    struct aside *aside;
    struct transforms *transforms;
    struct tariff *tariff;
    struct bridges *bridges;
    struct catchup *catchup;
    struct late *late;
    struct status *status;
    struct control *control;
};

#define TELL(list, event, ...)                            \
    for (size_t each_ = 0; each_ < (list).count; each_++) \
        if ((list).modules[each_]->event)                 \
    (list).modules[each_]->event(__VA_ARGS__)

#define TELL_IN_REVERSE(list, event, ...)           \
    for (size_t each_ = (list).count; each_-- > 0;) \
        if ((list).modules[each_]->event)           \
    (list).modules[each_]->event(__VA_ARGS__)

/* Gives each of `modules`, which end with NULL, its state and options. Returns NULL, having logged why. */
struct lanes *lanes_new(const struct module *const *modules, const struct mosquitto_opt *given, int count);
/* Whether the options can go together. If not, it logs why. */
bool lanes_check(const struct lanes *lanes);
/* Adds a line to the options. It logs what is wrong with it, or looks wrong. */
bool lanes_give(struct lanes *lanes, const struct option_line *line);
int lanes_start(struct lanes *lanes);
void lanes_free(struct lanes *lanes);

/* Mosquitto's hook: returns the microseconds until the next turn is needed, or -1. */
int64_t lanes_turn(void *lanes);

static inline instant_t lanes_read_clock(struct lanes *lanes)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    lanes->may_have_slept = false;
    return lanes->now = now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* Since 1970. */
static inline int64_t calendar_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
