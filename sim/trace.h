/* Reads a user's round trips, from CSV or from the output of ping. docs/simulator.md describes both. */
#ifndef LANES_SIM_TRACE_H
#define LANES_SIM_TRACE_H

#include <stdbool.h>
#include <stdio.h>

#define TRACE_LONGEST_DAYS 31
#define TRACE_LONGEST_RTT_S 3600

/* One round trip for each second. */
struct round_trips {
    double *rtt_s;
    size_t seconds;
};

struct trace_error {
    size_t line; /* 0 if the fault is the whole file's */
    char message[256];
};

/* Each sample lasts until the next. On success there are at least two seconds, and the caller frees rtt_s. */
bool trace_read(FILE *file, struct round_trips *round_trips, struct trace_error *error);

#endif
