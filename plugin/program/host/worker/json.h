/* Payloads to jq's values and back. libjq's own reader takes what is not JSON, such as `nan` or broken UTF-8, and
 * changes it silently. Its writer knows no limit, and both are slow. */
#pragma once

#include <jv.h>
#include <stdbool.h>

#include "program/host/worker/text.h"

/* `bytes` has room for one more. On failure the result is invalid, and has the reason as its message. */
jv json_read(char *bytes, size_t count);

enum json_written {
    JSON_WRITTEN,
    JSON_TOO_DEEP,
    JSON_TOO_LONG,
    JSON_FORBIDDEN,
};

/* Adds it in compact form, as long as `text` stays within `most_bytes` and no value is the string `forbidden`.
 * It does not consume `value`. */
enum json_written json_write(struct text *text, jv value, size_t most_bytes, const char *forbidden);
