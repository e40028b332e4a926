/* Which of a device's records the broker has, as sorted spans of record numbers that do not touch.
 *
 *     (0, 1200]        gap        (5000, 5042]
 *     before the outage           live since reconnecting
 */
#ifndef LANES_BRIDGE_SYNC_LEDGER_H
#define LANES_BRIDGE_SYNC_LEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each interruption of a catch-up can leave one more span. This many take 16 KB. */
#define SYNC_LEDGER_MAX_SPANS 1024

/* The numbers above `after`, up to and including `through`. */
struct sync_span {
    uint64_t after;
    uint64_t through;
};

struct sync_ledger {
    struct sync_span *spans;
    size_t count;
    size_t capacity;
};

void sync_ledger_clear(struct sync_ledger *ledger);

/* Makes sure that `span` can be added. False if it would be one span too many, or memory is short. */
bool sync_ledger_reserve(struct sync_ledger *ledger, struct sync_span span);
/* Needs a reservation, unless `span` touches the ledger. Returns how many of its numbers are new. */
uint64_t sync_ledger_add(struct sync_ledger *ledger, struct sync_span span);

bool sync_ledger_has(const struct sync_ledger *ledger, uint64_t number);
/* The number up to which there is no gap. */
uint64_t sync_ledger_sure(const struct sync_ledger *ledger);
uint64_t sync_ledger_highest(const struct sync_ledger *ledger);
uint64_t sync_ledger_total(const struct sync_ledger *ledger);
/* The first gap above `after`. The last gap is open: it runs to SYNC_NUMBER_MAX. */
struct sync_span sync_ledger_gap(const struct sync_ledger *ledger, uint64_t after);

/* Makes `copy` the ledger without `numbers`, which it sorts. False if memory is short. */
bool sync_ledger_without(const struct sync_ledger *ledger, uint64_t *numbers, size_t count, struct sync_ledger *copy);

#endif
