/* Payloads that go to and from the journal a piece at a time. */
#pragma once

#include <stdatomic.h>

#include "segment/volume.h"

/* A longer payload lies after its record, with a checksum for each chunk, and is fetched as a stream. */
#define JOURNAL_STREAMED_BYTES (256 << 10)
#define JOURNAL_CHUNK_BYTES (64 << 10)

struct journal_source {
    /* From any one thread. `offset` is a whole number of chunks, and so is `length` unless it reaches the end.
     * Returns 0 or an errno: EBADMSG if the bytes are damaged. */
    int (*read)(struct journal_source *source, size_t offset, uint8_t *bytes, size_t length);
};

/* An open segment, which can be read even after it has been removed. */
struct shared_file {
    struct volume *volume;
    int file;
    atomic_uint references;
};

struct journal_stream {
    struct journal_source source;
    struct shared_file *file;
    uint64_t offset; /* A zero follows the payload there */
    size_t bytes;
    atomic_uint references;
    uint32_t checksums[]; /* As stored */
};

static inline size_t chunks_in(size_t bytes)
{
    return (bytes + JOURNAL_CHUNK_BYTES - 1) / JOURNAL_CHUNK_BYTES;
}

uint32_t chunk_checksum(const uint8_t *bytes, size_t length);
void shared_file_release(struct shared_file *file);

/* Returns NULL if out of memory. */
struct journal_stream *stream_new(struct shared_file *file, uint64_t offset, size_t bytes, const uint8_t *checksums);
void stream_release(struct journal_stream *stream);
/* Whether these are its bytes from `offset`, both as for `read`. */
bool stream_matches(const struct journal_stream *stream, size_t offset, const uint8_t *bytes, size_t length);
