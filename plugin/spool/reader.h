/* One connection's way through spooled payloads: what to ask the cache for, and how far ahead.
 *
 * What the socket needs now is always read. The rest is a guess, which is wasted if it leaves the cache unsent, so it
 * is paid for from a credit: a reader earns three bytes for each two that it sends, and pays for each byte that it
 * reads. One that keeps up soon reads far ahead, and one whose guesses are wasted stops guessing.
 */
#pragma once

#include "spool/cache.h"

#define CACHE_NOT_YET 0
#define CACHE_DAMAGED (-1)

/* All zero is a new one. */
struct reader {
    int64_t credit_bytes;
    uint64_t socket_bytes;     /* As last told */
    const uint8_t *begun;      /* The payload last prepared */
    const uint8_t *asked_to;   /* In a long payload */
    const uint8_t *offer;      /* Where the write that is being put together starts */
    size_t offered_bytes;      /* In that write */
    size_t offered_long_bytes; /* Of those, from payloads of several parts */
};

/* Call before the others, with all that the connection's socket has ever taken. */
void reader_follow_socket(struct reader *reader, const struct cache *cache, uint64_t socket_bytes);

/* Whether the payload's packet may begin: above 0, CACHE_NOT_YET or CACHE_DAMAGED. A packet cannot be taken back, so
 * the whole payload is checked first, unless it would then have to be read again. */
ptrdiff_t reader_prepare(struct reader *reader, struct cache *cache, struct payload_span payload);

/* Points `bytes` at the payload from `offset`. Returns how many can be read there until the next cache_turn(), or
 * CACHE_NOT_YET, or CACHE_DAMAGED. */
ptrdiff_t reader_read(struct reader *reader, struct cache *cache, struct payload_span payload, size_t offset,
                      const void **bytes);
/* After CACHE_NOT_YET from reader_read(): whether it has too little to write, and so must be woken. */
bool reader_starves(const struct reader *reader);

/* How far ahead one reader looks. */
size_t reader_span_bytes(const struct cache *cache);
/* Asks for the first `bytes` of a payload that is to be sent soon. Returns false if credit or room ran out. Follow with
 * cache_submit(). */
bool reader_expect(struct reader *reader, struct cache *cache, struct payload_span payload, size_t bytes);
