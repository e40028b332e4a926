/* The kinds of value that flags take. */
#ifndef LANES_SIM_VALUES_H
#define LANES_SIM_VALUES_H

#include <stdbool.h>

struct value_kind {
    bool (*parse)(const char *text, double *value);
    const char *example; /* for messages: "a time such as 500ms" */
    const char *suffix;  /* of the CSV column, naming the unit */
    const char *unit;    /* after a number in messages */
};

extern const struct value_kind value_time, value_whole_seconds, value_threshold, value_size, value_rate, value_share,
    value_number, value_count, value_switch;

#endif
