/* Bytes that grow. Out of memory, it ends the worker. */
#pragma once

#include <string.h>

#include "program/host/worker/serve.h"

struct text {
    char *at;
    size_t bytes, capacity;
};

void text_grow(struct text *text, size_t more);
/* Empties it, and gives back what a large message made it take. */
void text_clear(struct text *text);

static inline char *text_room(struct text *text, size_t more)
{
    if (more >= text->capacity - text->bytes)
        text_grow(text, more);
    return text->at + text->bytes;
}

static inline void text_add(struct text *text, const void *bytes, size_t count)
{
    memcpy(text_room(text, count), bytes, count);
    text->bytes += count;
}

static inline void text_add_byte(struct text *text, char byte)
{
    *text_room(text, 1) = byte;
    text->bytes++;
}
