/* What the memory budget and the spool report. Gauges, unless a comment says "ever". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct memory_figures {
    uint64_t budget_bytes;
    uint64_t used_bytes; /* Payloads, queue entries, half-received packets and the spool's read cache */
    uint64_t spool_limit_bytes;
    uint64_t spool_used_bytes; /* The journal included */
    uint64_t journal_bytes;
    uint64_t spool_errors; /* Failed writes and failed or damaged reads, ever */
    uint64_t paused_publishers;
    uint64_t stalled_subscribers;
    bool spool_failing;
    bool full; /* Neither RAM nor spool has room, so `overflow` applies */
};
