/* Seeded random numbers that are the same with every C library: SplitMix64 (Steele, Lea and Flood, 2014). */
#ifndef LANES_SIM_RANDOM_H
#define LANES_SIM_RANDOM_H

#include <stdint.h>

/* From 0 up to, but not including, 1. The state starts as the seed. */
static inline double random_unit(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;

    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

static inline double random_between(uint64_t *state, double low, double high)
{
    return low + (high - low) * random_unit(state);
}

#endif
