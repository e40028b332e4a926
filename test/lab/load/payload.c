#include "payload.h"

#include <string.h>

/* Larger than the window of common compressors, and no power of two, so that a misplaced block never matches. */
#define POOL_WORDS 1048573
#define POOL_BYTES (POOL_WORDS * sizeof(uint64_t))

static uint64_t pool[POOL_WORDS];

void payload_init(uint64_t seed)
{
    for (size_t i = 0; i < POOL_WORDS; i++)
        pool[i] = next_random(&seed);
}

size_t payload_position(const struct stamp *stamp)
{
    uint64_t state = (uint64_t)stamp->publisher << 32 | stamp->sequence;
    state = next_random(&state) ^ (uint64_t)stamp->due_ns;
    return next_random(&state) % POOL_BYTES;
}

void payload_write(uint8_t *out, size_t size, const struct stamp *stamp)
{
    memcpy(out, stamp, sizeof *stamp);
    size_t position = payload_position(stamp);
    for (size_t done = sizeof *stamp; done < size; position = 0) {
        size_t length = smaller(size - done, POOL_BYTES - position);
        memcpy(out + done, (const uint8_t *)pool + position, length);
        done += length;
    }
}

bool payload_matches(size_t *position, const uint8_t *bytes, size_t length)
{
    while (length) {
        size_t part = smaller(length, POOL_BYTES - *position);
        if (memcmp(bytes, (const uint8_t *)pool + *position, part) != 0)
            return false;
        *position = (*position + part) % POOL_BYTES;
        bytes += part;
        length -= part;
    }
    return true;
}
