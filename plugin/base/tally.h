/* A count of messages and of their bytes. */
#pragma once

#include <stdint.h>

struct tally {
    uint64_t messages;
    uint64_t bytes;
};

static inline void gain(struct tally *tally, struct tally more)
{
    tally->messages += more.messages;
    tally->bytes += more.bytes;
}

static inline void lose(struct tally *tally, struct tally less)
{
    tally->messages -= less.messages;
    tally->bytes -= less.bytes;
}
