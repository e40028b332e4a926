/* A payload is a stamp, then a stretch of one random pool. The stamp picks the stretch, so a receiver can check
 * every byte as it streams past, at the speed of memcmp and with no copy of the message. */
#pragma once

#include "support.h"

struct stamp {
    uint32_t publisher;
    uint32_t sequence;
    int64_t due_ns;
};

void payload_init(uint64_t seed);

/* size is at least that of a stamp. */
void payload_write(uint8_t *out, size_t size, const struct stamp *stamp);

/* Where in the pool the bytes after this stamp begin. */
size_t payload_position(const struct stamp *stamp);

/* Compares the next bytes of a payload, and moves position past them. */
bool payload_matches(size_t *position, const uint8_t *bytes, size_t length);
