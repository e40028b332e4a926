/* Writes JSON to a stream, from any thread.
 *
 * Mosquitto points cJSON's allocator at its own, which counts without a lock. So no tree is built here: cJSON only
 * quotes strings, into our buffer. `name` is NULL for the top value and inside an array. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct json {
    FILE *stream;
    bool needs_comma;
    bool failed; /* Out of memory */
};

void json_open_object(struct json *json, const char *name);
void json_close_object(struct json *json);
void json_open_array(struct json *json, const char *name);
void json_close_array(struct json *json);

/* NULL is written as null. */
void json_string(struct json *json, const char *name, const char *value);
void json_count(struct json *json, const char *name, uint64_t value);
/* `value` is JSON already: a number, true, false or null. */
void json_literal(struct json *json, const char *name, const char *value);

/* Closes the stream. Returns false if anything could not be written. */
bool json_finish(struct json *json);
