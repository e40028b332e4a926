/* A part of the memory budget, from which allocations are paid before they are made. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Where a purse is optional, NULL pays for anything. */
struct purse {
    size_t bytes, limit_bytes;
    size_t *total_bytes; /* The budget's count, which includes `bytes` */
};

static inline bool purse_can_pay(const struct purse *purse, size_t bytes)
{
    return !purse || purse->bytes + bytes <= purse->limit_bytes;
}

/* For what cannot be refused. */
static inline void purse_charge(struct purse *purse, size_t bytes)
{
    if (purse) {
        purse->bytes += bytes;
        *purse->total_bytes += bytes;
    }
}

static inline void purse_refund(struct purse *purse, size_t bytes)
{
    purse_charge(purse, -bytes);
}

static inline bool purse_pay(struct purse *purse, size_t bytes)
{
    bool can = purse_can_pay(purse, bytes);
    purse_charge(purse, can ? bytes : 0);
    return can;
}
