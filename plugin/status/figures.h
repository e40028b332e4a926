/* The tables that name each figure once, for $SYS, for Prometheus and for JSON. These names are public. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum figure_type {
    FIGURE_COUNT,    /* uint64_t */
    FIGURE_FLAG,     /* bool */
    FIGURE_REAL,     /* double, NAN if not known */
    FIGURE_DURATION, /* duration_t, negative if not known; reported in seconds */
};

struct figure {
    const char *path; /* "small/waiting/bytes" is the $SYS topic's end, and smallWaitingBytes in JSON */
    enum figure_type type;
    size_t offset;
    const char *metric; /* NULL if Prometheus can work it out. A name that ends in _total is a counter */
    const char *label;  /* Or NULL. Rows of one metric are adjacent, and the first has the help */
    const char *help;
};

/* Each ends with a NULL path. */
extern const struct figure broker_table[], subscriber_table[], site_table[], bridge_table[], history_table[];
extern const struct figure transform_table[];

#define FIGURE_TEXT_BYTES 32

/* Writes the figure that lies in `figures` as a number, or returns false if it is not known. */
bool figure_text(const struct figure *figure, const void *figures, char text[static FIGURE_TEXT_BYTES]);
