/* The simulator is a short-lived command, so an error ends it. */
#ifndef LANES_SIM_FAIL_H
#define LANES_SIM_FAIL_H

#include <stddef.h>

/* Prints the message as a line on standard error, and exits with status 2. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* reallocarray(), which fails the command if there is no memory. */
void *resize(void *items, size_t count, size_t item_bytes);

#endif
