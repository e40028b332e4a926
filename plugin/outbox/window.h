/* Pieces of a streamed payload, read on another thread just before they are sent. */
#pragma once

#include "disk/worker.h"
#include "outbox/outbox.h"

struct window {
    struct job job;
    struct window *next;
    struct body *body;     /* NULL once it is no longer wanted */
    struct outbox *outbox; /* To be woken */
    struct journal_stream *stream;
    size_t *total_bytes;
    size_t offset, bytes;
    bool out; /* With the shelf */
    int error;
    unsigned failures;
    uint8_t data[];
};

enum readiness {
    READ_READY,
    READ_NOT_YET,
    READ_DAMAGED,
};

/* Points `bytes` at as much as is ready of the payload from `offset`, and has what follows read in pieces of about
 * `piece_bytes`. They last until the next call. */
enum readiness outbox_read(struct outbox *outbox, struct body *body, size_t offset, size_t piece_bytes,
                           struct span *bytes);
void windows_drop(struct body *body);
/* For the shelf, once it has run the job. Returns the outbox that waits for it, or NULL. */
struct outbox *window_done(struct window *window);
