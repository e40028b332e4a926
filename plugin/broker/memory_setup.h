/* Turns the options into a budget and a spool. */
#ifndef LANES_BROKER_MEMORY_SETUP_H
#define LANES_BROKER_MEMORY_SETUP_H

#include "base/units.h"

struct memory;

/* Sets the budget, opens the spool, and logs both. Returns false, having logged why, if the broker must not start. */
bool memory_configure(struct memory *memory);

/* For the log: a size rounded to whole megabytes, if it has many. Returns `text`. */
char *format_rough_size(char text[UNIT_TEXT_SIZE], uint64_t bytes);

#endif
