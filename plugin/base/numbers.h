/* The lesser and the greater of two counts. Times have earlier() and later(). */
#ifndef LANES_BASE_NUMBERS_H
#define LANES_BASE_NUMBERS_H

#include <stdint.h>

static inline uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t most(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

#endif
