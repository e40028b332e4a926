#include "program/host/worker/text.h"

#include <stdlib.h>

#define KEPT_BYTES (1 << 20)

void text_grow(struct text *text, size_t more)
{
    size_t needed = text->bytes + more + 1;
    text->capacity = needed + needed / 4 + 4096;
    text->at = realloc(text->at, text->capacity); // NOLINT(bugprone-suspicious-realloc-usage): failure is the end
    if (!text->at)
        serve_out_of_memory(NULL);
}

void text_clear(struct text *text)
{
    text->bytes = 0;
    if (text->capacity <= KEPT_BYTES)
        return;
    free(text->at);
    *text = (struct text){0};
}
