#include "memory/budget.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/numbers.h"
#include "spool/pages.h"

/* Mosquitto's default window of 20 messages, at a little over 1 MB each. */
#define WINDOW_BYTES (24 * MEGABYTE)

/* The rest is for connections, the read cache, a packet while it is copied, and what malloc cannot use again. */
#define USABLE_EIGHTHS 5
/* Clients that both publish and subscribe need some reserve, however tight the limit. */
#define LEAST_RESERVE_PART 16
/* The spool has three, and the journal, the cursors and the status page one each. */
#define PLUGIN_THREADS 6
#define ADDRESS_PIECES 256
/* The spool's index may take this part of RLIMIT_DATA. */
#define INDEX_PART 16

struct budget budget_of(uint64_t budget_bytes, uint64_t usable_bytes)
{
    budget_bytes = budget_bytes ? budget_bytes : most(usable_bytes / 2, SMALLEST_BUDGET_BYTES);
    uint64_t tenth = budget_bytes / 10;
    uint64_t window_bytes = most(budget_bytes, 8 * tenth + WINDOW_BYTES) - budget_bytes;
    uint64_t wanted_bytes = window_bytes + most(tenth, WINDOW_BYTES);
    uint64_t room_bytes = most(usable_bytes / 8 * USABLE_EIGHTHS, budget_bytes + budget_bytes / LEAST_RESERVE_PART);
    uint64_t above_bytes = least(wanted_bytes, room_bytes - budget_bytes);
    return (struct budget){
        .spill_bytes = 7 * tenth,
        .full_bytes = 8 * tenth,
        .full_for_small_bytes = 9 * tenth,
        .budget_bytes = budget_bytes,
        .ceiling_bytes = budget_bytes + window_bytes * above_bytes / wanted_bytes,
        .last_bytes = budget_bytes + above_bytes,
        .batch_bytes = least(most(tenth, 256 * KILOBYTE), 8 * MEGABYTE),
        .cache_bytes = least(most(budget_bytes / 16, MEGABYTE), 32 * MEGABYTE),
        .heap_packet_bytes = least(most(budget_bytes / 16, 128 * KILOBYTE), LARGEST_HEAP_PACKET_BYTES),
    };
}

static uint64_t left_of(int resource, uint64_t taken_bytes)
{
    struct rlimit limit;
    uint64_t bytes = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : UINT64_MAX;
    return bytes == UINT64_MAX ? bytes : bytes - least(taken_bytes, bytes);
}

/* A 32-bit process may have more RAM than addresses. How many of those it has, only the kernel knows. */
static uint64_t free_address_bytes(void)
{
    if (sizeof(void *) > 4)
        return UINT64_MAX;
    void *pieces[ADDRESS_PIECES];
    size_t piece_bytes = UINT32_MAX / ADDRESS_PIECES + 1, count = 0;
    while (count < ADDRESS_PIECES &&
           (pieces[count] = mmap(NULL, piece_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED)
        count++;
    for (size_t i = 0; i < count; i++)
        munmap(pieces[i], piece_bytes);
    return (uint64_t)count * piece_bytes;
}

static size_t thread_stack_bytes(void)
{
    size_t bytes = 0;
    pthread_attr_t defaults;
    if (pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &bytes);
        pthread_attr_destroy(&defaults);
    }
    return bytes;
}

/* The fields of statm are pages: all, resident, shared, text, unused, data. */
struct mapping_limits own_mapping_limits(void)
{
    char line[160] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    uint64_t mapped_bytes[6];
    char *rest = line;
    for (size_t i = 0; i < sizeof mapped_bytes / sizeof *mapped_bytes; i++)
        mapped_bytes[i] = strtoull(rest, &rest, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t stack_bytes = (uint64_t)PLUGIN_THREADS * thread_stack_bytes();
    uint64_t free_bytes = free_address_bytes();
    free_bytes -= free_bytes == UINT64_MAX ? 0 : least(stack_bytes, free_bytes);
    return (struct mapping_limits){least(left_of(RLIMIT_AS, mapped_bytes[0] + stack_bytes), free_bytes),
                                   left_of(RLIMIT_DATA, mapped_bytes[5] + stack_bytes)};
}

/* The spool gets half of the addresses, or all that RAM cannot fill. */
struct allowed_memory allowed_memory(uint64_t ram_bytes, struct mapping_limits limits)
{
    uint64_t index_bytes = limits.data_bytes / INDEX_PART;
    uint64_t usable_bytes = least(least(ram_bytes, limits.data_bytes - index_bytes), limits.address_bytes / 2);
    uint64_t indexed_pages = least(index_bytes / sizeof(struct page), UINT32_MAX);
    return (struct allowed_memory){
        .usable_bytes = usable_bytes,
        .spool_address_bytes = most(least(limits.address_bytes - usable_bytes, page_bytes((uint32_t)indexed_pages)), 1),
    };
}
