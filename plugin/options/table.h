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
    struct text_list given; /* The values of its lines, as written */
    bool commanded;         /* A command has set it since */
    bool changed;           /* By the latest reload or command */
};

/* All zero has no options. */
struct options {
    struct option_field fields[MOST_OPTIONS];
    size_t count;
};

struct option_line {
    char *key, *value;
};

/* `values` is zeroed, and outlives `options`. */
void options_add_table(struct options *options, const struct option *table, void *values);

/* The defaults, then what is `given`. On failure `error` names the cause. */
bool options_load(struct options *options, const struct option_line *given, size_t count,
                  char error[OPTION_ERROR_SIZE]);
/* One more line, after options_load(). */
bool options_give(struct options *options, const struct option_line *line, char error[OPTION_ERROR_SIZE]);
/* Whether a line that was loaded is probably not what was meant. If so `warning` says what that was. */
bool options_find_slip(struct options *options, const struct option_line *line, char warning[OPTION_ERROR_SIZE]);
void options_free(struct options *options);

enum option_change {
    OPTION_SAME,
    OPTION_CHANGED,
    OPTION_NEEDS_RESTART,
};

bool option_reloads(const struct option *option);
/* For a reload: if `wanted`, of the same row, has other lines, the two trade their values. */
enum option_change option_trade(struct option_field *field, struct option_field *wanted);
/* Whether the latest reload or command changed the option whose field this is. */
bool options_changed(const struct options *options, const void *value);

/* In any letter case. If there is none, it returns NULL and lists those that there are. */
struct option_field *options_find(struct options *options, const char *name, const char *value,
                                  char error[OPTION_ERROR_SIZE]);

/* Sets one option, or adds to a repeatable one. On failure nothing has changed. */
bool option_set(const struct option *option, void *field, const char *value, char error[OPTION_ERROR_SIZE]);

/* The value of a `live` option, as text that option_set() takes. Returns `text`. */
char *option_get(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE]);

/* What may be shown of a value. */
const char *option_shown(const struct option *option, const char *value);
