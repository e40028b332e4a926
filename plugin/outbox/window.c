#include "outbox/window.h"

#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/numbers.h"

#define WINDOWS_AHEAD 4
/* The shelf leaves a second between them. */
#define READ_ATTEMPTS 30

static void read_window(struct job *job)
{
    struct window *window = (struct window *)job;
    window->error = window->stream->source.read(&window->stream->source, window->offset, window->data, window->bytes);
}

static void free_window(struct window *window)
{
    *window->total_bytes -= sizeof(*window) + window->bytes;
    stream_release(window->stream);
    free(window);
}

static void drop_first(struct body *body)
{
    struct window *window = body->windows;
    body->windows = window->next;
    window->body = NULL;
    if (!window->out)
        free_window(window);
}

void windows_drop(struct body *body)
{
    while (body->windows)
        drop_first(body);
}

struct outbox *window_done(struct window *window)
{
    window->out = false;
    window->failures += window->error != 0;
    if (window->body)
        return window->outbox;
    free_window(window);
    return NULL;
}

static void read_ahead(struct outbox *outbox, struct body *body, size_t offset, size_t piece_bytes)
{
    size_t count = 0;
    offset -= offset % JOURNAL_CHUNK_BYTES;
    for (const struct window *window = body->windows; window; window = window->next, count++)
        offset = window->offset + window->bytes;
    for (; count < WINDOWS_AHEAD && offset < body->stream->bytes; count++) {
        size_t bytes = least(chunks_in(piece_bytes) * JOURNAL_CHUNK_BYTES, body->stream->bytes - offset);
        if (!outbox->shelf->can_spare(outbox->context, bytes, count > 0 ? NEED_USEFUL : NEED_TO_GO_ON))
            return;
        struct window *window = malloc(sizeof(*window) + bytes);
        if (!window)
            return;
        *window = (struct window){{.run = read_window}, NULL,   body,  outbox,     body->stream,
                                  body->total_bytes,    offset, bytes, .out = true};
        *body->total_bytes += sizeof(*window) + bytes;
        body->stream->references++;
        LL_APPEND(body->windows, window);
        outbox->shelf->read(outbox->context, window);
        offset += bytes;
    }
}

enum readiness outbox_read(struct outbox *outbox, struct body *body, size_t offset, size_t piece_bytes,
                           struct span *bytes)
{
    while (body->windows && offset - body->windows->offset >= body->windows->bytes)
        drop_first(body);
    read_ahead(outbox, body, offset, piece_bytes);
    struct window *window = body->windows;
    outbox->starved |= !window;
    if (!window || window->out)
        return READ_NOT_YET;
    if (window->error == EBADMSG || window->failures >= READ_ATTEMPTS)
        return READ_DAMAGED;
    if (window->error) {
        window->out = true;
        outbox->shelf->read(outbox->context, window);
        return READ_NOT_YET;
    }
    *bytes = (struct span){window->data + (offset - window->offset), window->offset + window->bytes - offset};
    return READ_READY;
}
