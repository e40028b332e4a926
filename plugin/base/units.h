/* Sizes and times as people write them, in any letter case, with or without a space before the unit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/time.h"

/* k, KB and KiB all mean 1024, so that 10240 and 10KB are the same size. */
#define KILOBYTE ((uint64_t)1024)
#define MEGABYTE (1024 * KILOBYTE)
#define GIGABYTE (1024 * MEGABYTE)

#define UNIT_TEXT_SIZE 32

/* `10240`, `10k`, `10 KB`, `1.5MiB`. On failure `bytes` is unchanged. */
bool parse_size(const char *text, uint64_t *bytes);

/* `500ms`, `0.5 s`, `1m`; a bare number is seconds. On failure `duration` is unchanged. */
bool parse_duration(const char *text, duration_t *duration);

/* In the largest unit that is exact, so that the text parses back to the same value. Both return `text`. */
char *format_size(char text[UNIT_TEXT_SIZE], uint64_t bytes);
char *format_duration(char text[UNIT_TEXT_SIZE], duration_t duration);
