/* A program's text. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct source {
    uint8_t *bytes; /* From malloc(), and never empty */
    size_t count;
};

/* Returns NULL, or why the file cannot be used. */
const char *source_read(struct source *source, const char *path);
