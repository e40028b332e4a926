/* The plugin_opt_* settings. Each feature brings a table of rows, and the struct that they fill. */
#pragma once

#include "options/types.h"

#define OPTION_ERROR_SIZE 768
/* More than all features have. */
#define MOST_OPTIONS 64

/* A row, and where its value lies. */
struct option_field {
    const struct option *option;
    void *value;
    size_t first_given; /* From 1, or 0 if the configuration does not set it */
};

/* All zero has no options. */
struct options {
    struct option_field fields[MOST_OPTIONS];
    size_t count;
};

/* As struct mosquitto_opt. */
struct option_line {
    char *key, *value;
};

/* `values` is zeroed, and outlives `options`. */
void options_add_table(struct options *options, const struct option *table, void *values);

/* The defaults, then what is `given`. On failure `error` names the cause. */
bool options_load(struct options *options, const struct option_line *given, size_t count,
                  char error[OPTION_ERROR_SIZE]);
/* Whether a line that was loaded is probably not what was meant. If so `warning` says what that was. */
bool options_find_slip(struct options *options, const struct option_line *line, char warning[OPTION_ERROR_SIZE]);
void options_free(struct options *options);

/* In any letter case. If there is none, it returns NULL and lists those that there are. */
struct option_field *options_find(struct options *options, const char *name, const char *value,
                                  char error[OPTION_ERROR_SIZE]);

/* Sets one option, or adds to a repeatable one. On failure nothing has changed. */
bool option_set(const struct option *option, void *field, const char *value, char error[OPTION_ERROR_SIZE]);

/* The value of a `live` option, as text that option_set() takes. Returns `text`. */
char *option_get(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE]);

/* What may be shown of a value. */
const char *option_shown(const struct option *option, const char *value);
