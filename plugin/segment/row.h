/* A message as it is read back from a segment. */
#pragma once

#include "segment/record.h"

/* `data` has its body and a spare byte; or with a stream, the body up to its payload. */
struct journal_row {
    struct journal_row *next;
    struct journal_label label;
    struct journal_stream *stream;
    size_t bytes;      /* Of the whole body */
    size_t data_bytes; /* Of `data` */
    uint8_t *data;     /* From malloc(), with JOURNAL_HEADROOM_BYTES before it */
};
#define JOURNAL_HEADROOM_BYTES 64

/* Returns NULL if out of memory. */
struct journal_row *row_new(const struct journal_label *label, size_t bytes, size_t data_bytes);
void row_free(struct journal_row *row);
