/* The memory budget, and the marks on the way up to it.
 *
 *   0 ............ spill ... full ... full_for_small ... budget ... ceiling ... last
 *
 * Past `spill` payloads move to the spool. Past `full` those who feed a backlog are paused, and past `full_for_small`
 * even if their messages are small. A paused client may still send what its window allows, so reading from it stops
 * only at `ceiling`; from one that keeps to no window, at `budget`. The room up to `last` is kept for clients whose
 * own backlog cannot drain unless they may go on publishing. Both shrink where the process may use little more.
 */
#pragma once

#include "base/units.h"

/* Below this the marks lie closer together than the spool's pages. */
#define SMALLEST_BUDGET_BYTES (512 * KILOBYTE)
#define LARGEST_HEAP_PACKET_BYTES (4 * MEGABYTE)

struct budget {
    uint64_t spill_bytes;
    uint64_t full_bytes;
    uint64_t full_for_small_bytes;
    uint64_t budget_bytes;
    uint64_t ceiling_bytes;
    uint64_t last_bytes;
    uint64_t batch_bytes;       /* One write to the spool */
    uint64_t cache_bytes;       /* The spool's read cache */
    uint64_t heap_packet_bytes; /* A longer incoming packet can be spooled while it arrives */
};

/* What the process may use. */
struct allowed_memory {
    uint64_t usable_bytes;
    uint64_t spool_address_bytes;
};

/* Limits that count what is mapped, resident or not. UINT64_MAX is no limit. */
struct mapping_limits {
    uint64_t address_bytes; /* What is left of RLIMIT_AS */
    uint64_t data_bytes;    /* What is left of RLIMIT_DATA */
};

/* A `budget_bytes` of 0 is half of what is usable. */
struct budget budget_of(uint64_t budget_bytes, uint64_t usable_bytes);

/* Those of this process, less what it has mapped and what the plugin's threads will. */
struct mapping_limits own_mapping_limits(void);
/* Shares out the limits between the heap and the spool's mapping. */
struct allowed_memory allowed_memory(uint64_t ram_bytes, struct mapping_limits limits);
