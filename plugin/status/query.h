/* Which subscribers a reader wants, and in what order. The page and the control commands share it. */
#pragma once

#include "status/snapshot.h"

/* About 600 KB of JSON, which bounds the work for one answer. */
#define QUERY_MAX_COUNT 1000
/* Where a reader cannot page, as in Prometheus, it gets this many of the worst: about 2,000 series in all. */
#define QUERY_WORST_COUNT 50

enum query_sort {
    SORT_WORST, /* Online first, then by the oldest message's wait, other trouble and round trip */
    SORT_BACKLOG,
    SORT_ROUND_TRIP,
    SORT_RATE, /* Slowest first */
    SORT_DISCARDED,
    SORT_CLIENTID,
    SORT_COUNT
};

/* From this wait on, a subscriber is behind. */
#define QUERY_BEHIND_SECONDS 1.0

/* A short stand-in for a client id. */
#define QUERY_KEY_SIZE sizeof("0123456789ab")
#define QUERY_MAX_KEPT 20

enum query_only {
    ONLY_ANY,
    ONLY_BEHIND, /* Connected, and behind, stalled or congested */
    ONLY_PAUSED,
    ONLY_KEPT, /* Named by `open` or `keep` */
};

struct query {
    enum query_only only;
    enum query_sort sort;
    size_t offset, count;
    size_t bridges, bridge_offset;   /* How many of the worst to list, and where the page's own list begins */
    char search[NAME_MAX_BYTES + 1]; /* Part of a client id, address or site, in any letter case */
    char site[NAME_MAX_BYTES + 1];   /* A whole site name */
    char open[SHOWN_NAME_SIZE];      /* A whole client id, which the page wants wherever it ranks */
    char keep[QUERY_MAX_KEPT * QUERY_KEY_SIZE]; /* And the keys of more */
};

#define QUERY_DEFAULT ((struct query){.sort = SORT_WORST, .count = 50, .bridges = QUERY_MAX_COUNT})

/* Sets a member from text. Returns NULL, or a sentence on what is wrong. */
const char *query_set(struct query *query, const char *name, const char *value);

/* Returns `key`. */
char *query_key(char key[static QUERY_KEY_SIZE], const char *clientid);

/* Pointers into a snapshot: all that match, of which first..end are the page asked for. */
struct selection {
    const void **items;
    size_t total, first, end;
};

/* These return false if out of memory. Free `items` afterwards. Sites and bridges are always worst first. */
bool query_subscribers(const struct query *query, const struct snapshot *snapshot, struct selection *selection);
bool query_sites(const struct query *query, const struct snapshot *snapshot, struct selection *selection);
bool query_bridges(const struct query *query, const struct snapshot *snapshot, struct selection *selection);

/* NULL if there are none. */
const struct subscriber_figures *query_worst_subscriber(const struct snapshot *snapshot);
