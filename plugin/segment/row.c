#include "segment/row.h"

#include <stdlib.h>

struct journal_row *row_new(const struct journal_label *label, size_t bytes, size_t data_bytes)
{
    struct journal_row *row = malloc(sizeof(*row));
    uint8_t *block = row ? malloc(JOURNAL_HEADROOM_BYTES + data_bytes + 1) : NULL;
    if (!block) {
        free(row);
        return NULL;
    }
    *row = (struct journal_row){NULL, *label, NULL, bytes, data_bytes, block + JOURNAL_HEADROOM_BYTES};
    return row;
}

void row_free(struct journal_row *row)
{
    stream_release(row->stream);
    if (row->data)
        free(row->data - JOURNAL_HEADROOM_BYTES);
    free(row);
}
