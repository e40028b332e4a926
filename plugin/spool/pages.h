/* The spool file as numbered pages, and the one mapping that gives each of its bytes an address.
 *
 *   base + n * SPOOL_PAGE_BYTES   <->   offset n * SPOOL_PAGE_BYTES of the file   <->   table[n]
 *
 * Payloads lie end to end across pages. A page is checked and freed as a whole. The mapping is for those who take a
 * payload's pointer, such as ACL plugins and the saving of mosquitto.db; sending goes through the read cache.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A multiple of every Linux page size in use, and enough to make a read worth its system call. */
#define SPOOL_PAGE_BYTES ((size_t)64 * 1024)
#define NO_PAGE UINT32_MAX

enum page_state {
    PAGE_UNWRITTEN,
    PAGE_STORED,
    PAGE_CHECKED, /* Stored, and has been read back intact */
    PAGE_DAMAGED,
};

struct page {
    uint64_t checksum;
    struct spool_buffer *buffer; /* If it is part of one */
    uint32_t stored_bytes;
    uint32_t live_bytes;
    uint32_t next_dead;
    uint16_t cache_slot; /* From 1, or 0 if not cached */
    uint8_t failed_reads;
    volatile uint8_t state; /* enum page_state, also written by the SIGBUS handler */
};

struct page_run {
    uint32_t first, count;
};

struct pages {
    int file; /* -1 if there is no disk */
    uint8_t *base;
    struct page *table;
    uint64_t *taken; /* A bit for each page */
    uint32_t count, taken_count;
    uint32_t lowest_free; /* No page below it is free */
};

/* Maps up to `wanted_bytes`, as the address space allows. One per process. Returns 0 or an errno. */
int pages_open(struct pages *pages, int file, uint64_t wanted_bytes);
void pages_close(struct pages *pages);

/* The lowest free run of at least `min_count` pages, cut at `max_count`. Its count is 0 if there is none. */
struct page_run pages_find(struct pages *pages, uint32_t min_count, uint32_t max_count);
bool page_is_taken(const struct pages *pages, uint32_t number);
void pages_take(struct pages *pages, struct page_run run);
void pages_give_back(struct pages *pages, struct page_run run);

/* Puts zeroed, writable RAM at a run's addresses, or the file again. */
bool pages_map_ram(struct pages *pages, struct page_run run);
bool pages_map_file(struct pages *pages, struct page_run run);
/* Takes what was read through the mapping out of the process's resident set. */
void pages_let_go(struct pages *pages, struct page_run run);

uint64_t page_checksum(const void *bytes, size_t length);

static inline uint32_t pages_for(uint64_t bytes)
{
    return (uint32_t)((bytes + SPOOL_PAGE_BYTES - 1) / SPOOL_PAGE_BYTES);
}

static inline uint64_t page_bytes(uint32_t count)
{
    return (uint64_t)count * SPOOL_PAGE_BYTES;
}

static inline uint8_t *page_address(const struct pages *pages, uint32_t number)
{
    return pages->base + page_bytes(number);
}

static inline bool pages_contain(const struct pages *pages, const void *address)
{
    return (uintptr_t)address - (uintptr_t)pages->base < page_bytes(pages->count);
}

static inline uint32_t page_at(const struct pages *pages, const void *address)
{
    return (uint32_t)(((uintptr_t)address - (uintptr_t)pages->base) / SPOOL_PAGE_BYTES);
}
