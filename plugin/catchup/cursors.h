/* Keeps, for each device, which of its records the broker has. The disk worker does the writing, so no call waits for
 * the disk but opening and closing. A write survives the death of the process; a power cut may undo the last ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CURSORS_ERROR_BYTES 256

struct cursor {
    const char *username; /* Empty for none */
    const char *client_id;
    uint64_t history;
    /* Rising pairs: the records above the first of a pair, up to the second. */
    const uint64_t *bounds;
    size_t bound_count;
};

/* Returns false if memory is short. */
typedef bool (*cursor_visit)(void *context, const struct cursor *cursor);

/* Visits what is stored, the longest unchanged first. The file is not made until the first write. */
struct cursors *cursors_open(const char *path, cursor_visit visit, void *context, char error[CURSORS_ERROR_BYTES]);
/* Stores a copy, or with no bounds deletes. False if memory is short. */
bool cursors_put(struct cursors *cursors, const struct cursor *cursor);
/* Takes in the last write, and starts one of all that has been put or has failed. Returns false if there is nothing. */
bool cursors_write(struct cursors *cursors);
/* Why the last write failed, or NULL. */
const char *cursors_error(const struct cursors *cursors);
/* Writes what is left. False if that failed. */
bool cursors_close(struct cursors *cursors, char error[CURSORS_ERROR_BYTES]);
