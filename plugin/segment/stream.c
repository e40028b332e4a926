#include "segment/stream.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"

uint32_t chunk_checksum(const uint8_t *bytes, size_t length)
{
    return htole32((uint32_t)XXH3_64bits(bytes, length));
}

void shared_file_release(struct shared_file *file)
{
    if (!file || --file->references > 0)
        return;
    file->volume->close(file->volume, file->file);
    free(file);
}

bool stream_matches(const struct journal_stream *stream, size_t offset, const uint8_t *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += JOURNAL_CHUNK_BYTES)
        if (chunk_checksum(bytes + at, least(length - at, JOURNAL_CHUNK_BYTES)) !=
            stream->checksums[(offset + at) / JOURNAL_CHUNK_BYTES])
            return false;
    return true;
}

static int read_stream(struct journal_source *source, size_t offset, uint8_t *bytes, size_t length)
{
    const struct journal_stream *stream = (struct journal_stream *)source;
    struct volume *volume = stream->file->volume;
    int64_t count = volume->read(volume, stream->file->file, stream->offset + offset, bytes, length);
    if (count < 0)
        return (int)-count;
    return (size_t)count == length && stream_matches(stream, offset, bytes, length) ? 0 : EBADMSG;
}

struct journal_stream *stream_new(struct shared_file *file, uint64_t offset, size_t bytes, const uint8_t *checksums)
{
    struct journal_stream *stream = malloc(sizeof(*stream) + chunks_in(bytes) * sizeof(uint32_t));
    if (!stream)
        return NULL;
    *stream = (struct journal_stream){{read_stream}, file, offset, bytes, 1};
    memcpy(stream->checksums, checksums, chunks_in(bytes) * sizeof(uint32_t));
    file->references++;
    return stream;
}

void stream_release(struct journal_stream *stream)
{
    if (!stream || --stream->references > 0)
        return;
    shared_file_release(stream->file);
    free(stream);
}
