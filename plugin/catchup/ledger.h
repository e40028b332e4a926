/* Which of a device's records the broker has, as sorted spans of record numbers that do not touch.
 *
 *     (0, 1200]        gap        (5000, 5042]
 *     before the outage           live since reconnecting
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each interruption of a catch-up can leave one more span. This many take 16 KB. */
#define CATCHUP_LEDGER_MAX_SPANS 1024

/* The numbers above `after`, up to and including `through`. */
struct catchup_span {
    uint64_t after;
    uint64_t through;
};

struct catchup_ledger {
    struct catchup_span *spans;
    size_t count;
    size_t capacity;
};

void catchup_ledger_clear(struct catchup_ledger *ledger);

/* Makes sure that `span` can be added. False if it would be one span too many, or memory is short. */
bool catchup_ledger_reserve(struct catchup_ledger *ledger, struct catchup_span span);
/* Needs a reservation, unless `span` touches the ledger. Returns how many of its numbers are new. */
uint64_t catchup_ledger_add(struct catchup_ledger *ledger, struct catchup_span span);

bool catchup_ledger_has(const struct catchup_ledger *ledger, uint64_t number);
/* The number up to which there is no gap. */
uint64_t catchup_ledger_sure(const struct catchup_ledger *ledger);
uint64_t catchup_ledger_highest(const struct catchup_ledger *ledger);
uint64_t catchup_ledger_total(const struct catchup_ledger *ledger);
/* The first gap above `after`. The last gap is open: it runs to CATCHUP_NUMBER_MAX. */
struct catchup_span catchup_ledger_gap(const struct catchup_ledger *ledger, uint64_t after);

/* Makes `copy` the ledger without `numbers`, which it sorts. False if memory is short. */
bool catchup_ledger_without(const struct catchup_ledger *ledger, uint64_t *numbers, size_t count,
                            struct catchup_ledger *copy);
