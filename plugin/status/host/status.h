/* Takes snapshots of the broker. A survey visits a few subscribers in each loop turn, so that no turn is long. */
#pragma once

#include "session/host/session.h"
#include "status/options.h"
#include "status/snapshot.h"

enum survey_depth {
    SURVEY_COUNTERS, /* Visits nobody, and so finds nothing held and no wait */
    SURVEY_TOTALS,
    SURVEY_LISTS,
};

struct survey {
    struct snapshot *snapshot; /* NULL unless one is under way */
    struct session *next;      /* Whoever frees that subscriber moves this on */
    enum survey_depth depth;
};

struct status {
    struct status_options options;
    instant_t started_at;
    struct survey survey;

    struct sys_topic *sys_topics; /* A uthash table */
    instant_t published_at;       /* 0 before the first time */

    struct server *server;  /* NULL without plugin_opt_http */
    struct endpoint served; /* The option, unless a reload could not listen there */
    bool server_started;
    uint64_t ticket; /* The newest request that a survey has been begun for */
    instant_t rested_at;
    struct history history;
    instant_t sampled_at;

    /* As the last survey found them. */
    bool was_waiting_online;
    struct counters counters;
    uint64_t online_count;
};

extern const struct module status_module;

/* Returns false if out of memory. */
bool survey_begin(struct survey *survey, struct lanes *lanes, enum survey_depth depth);

/* Visits at most this many subscribers. Returns the snapshot once it is finished, for the caller to free. */
struct snapshot *survey_continue(struct survey *survey, struct lanes *lanes, size_t subscribers);

/* A whole survey at once: of one subscriber, or with NULL of the broker. Returns NULL if out of memory. */
struct snapshot *survey_now(struct lanes *lanes, const struct session *only);

/* Keeps the retained topics under $SYS/broker/lanes/ up to date. As in Mosquitto, only changes are published. */
void sys_topics_publish(struct sys_topic **topics, const struct snapshot *snapshot);
void sys_topics_free(struct sys_topic **topics);
