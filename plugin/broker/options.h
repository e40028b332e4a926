/* The plugin_opt_* settings. Each is one row of the table in options.c. */
#ifndef LANES_BROKER_OPTIONS_H
#define LANES_BROKER_OPTIONS_H

#include "broker/memory_options.h"
#include "broker/option_types.h"
#include "broker/status_options.h"
#include "sched/classify.h"
#include "sched/policy.h"

struct mosquitto_opt;

struct options {
    struct class_rules rules;
    struct policy_settings policy;
    char *latency_topic;
    uint64_t probe_bytes;
    struct site_prefix site_prefix;
    struct status_options status;
    uint64_t memory_budget_bytes; /* 0 for auto */
    char *spool_dir;
    uint64_t spool_limit_bytes;
    enum overflow overflow;
    duration_t sync_patience;
    struct filter_list live_first;
    duration_t bridge_expiry;
    uint64_t bridge_batch_bytes; /* 0 for auto */
};

#define OPTION_ERROR_SIZE 768

/* Ends with a row that has no name. */
extern const struct option option_table[];

/* In any letter case; NULL if there is none. */
const struct option *option_by_name(const char *name);

/* The defaults, then what is `given`. On failure `error` names the cause, and there is nothing to free. */
bool options_load(struct options *options, const struct mosquitto_opt *given, int count, char error[OPTION_ERROR_SIZE]);

/*
 * Sets one option, or adds to a repeatable one. On failure nothing has changed. A `live` option owns no memory,
 * so a change to it can be tried on a plain copy of the struct.
 */
bool options_set(struct options *options, const char *name, const char *value, char error[OPTION_ERROR_SIZE]);

/* The value of a `live` option, as text that options_set() takes. Returns `text`. */
char *options_get(const struct options *options, const struct option *option, char text[UNIT_TEXT_SIZE]);

/* What may be shown of a value. */
const char *option_shown(const struct option *option, const char *value);

void options_free(struct options *options);

#endif
