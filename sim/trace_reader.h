/* What the readers of the two trace formats share. */
#ifndef LANES_SIM_TRACE_READER_H
#define LANES_SIM_TRACE_READER_H

#include "sim/trace.h"

struct sample {
    double time_s;
    double rtt_s;
    size_t line;
};

struct trace_reader {
    char *rest;  /* of the text; NULL at its end */
    size_t line; /* the number of the line last returned */
    struct sample *samples;
    size_t count, capacity;
    struct trace_error *error;
};

/* The next line without its ending, or NULL. */
char *trace_next_line(struct trace_reader *reader);

/* Notes the fault at the current line, and returns false. */
bool trace_refuse(struct trace_reader *reader, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Refuses a round trip that is out of range. */
bool trace_add(struct trace_reader *reader, double time_s, double rtt_s);

void trace_sort(struct trace_reader *reader);

bool trace_is_ping(const char *text);
bool trace_read_ping(struct trace_reader *reader);
bool trace_read_csv(struct trace_reader *reader);

#endif
