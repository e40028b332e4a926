/* The `transform` lines, and which of them applies to a message. */
#pragma once

#include "options/types.h"
#include "program/source.h"
#include "transform/figures.h"

enum direction {
    DIRECTION_IN,
    DIRECTION_OUT,
    DIRECTIONS,
};

struct rule {
    char *bridge; /* Holds the next two as well */
    const char *filter, *file;
    enum direction direction;
    struct source source;
    char *unreadable; /* Why there is no source */

    struct transform_counters counters;
    duration_t last_cost;    /* Of its latest message, or 0 */
    unsigned slow_count;     /* Messages that have a worker to themselves */
    instant_t put_off_until; /* Each message that is put off for lack of such a worker moves this on */
    uint64_t logged_failures;
    instant_t next_log_at;
};

struct rules {
    struct rule *items;
    size_t count;
};

/* What a `transform` line may call a client. */
struct party {
    const char *name; /* Of its connection block, or else its client id */
    bool is_bridge;
};

/* Its values are a struct rules. */
extern const struct option transform_options[];

const char *direction_name(enum direction direction);
/* The first that matches, or NULL. With no topic, the first that could. */
struct rule *rules_find(const struct rules *rules, struct party party, enum direction direction, const char *topic);
/* The first that is the same but for its file, or NULL. */
const struct rule *rules_alike(const struct rules *rules, const struct rule *rule);
/* Such a line keeps its figures. */
void rules_inherit(struct rules *rules, const struct rules *old);
struct transform_figures rule_figures(const struct rule *rule);
