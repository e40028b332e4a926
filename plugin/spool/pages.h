/* The spool file as numbered pages, and the one mapping that gives each of its bytes an address.
 *
 *   base + n * SPOOL_PAGE_BYTES   <->   offset n * SPOOL_PAGE_BYTES of the file   <->   table[n]
 *
 * Payloads lie end to end across pages. A page is freed as a whole, and checked in blocks. The mapping is for those who
 * take a payload's pointer, such as ACL plugins and the saving of mosquitto.db; sending goes through the read cache.
 *
 * It is read-only, so that a plugin which edits a payload in place is noticed: the fault opens the page for writing,
 * and the page gets new checksums before it is next read.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A multiple of every Linux page size in use, and enough to make a read worth its system call. */
#define SPOOL_PAGE_BYTES ((size_t)64 * 1024)
#define SPOOL_BLOCK_BYTES ((size_t)16 * 1024)
#define NO_PAGE UINT32_MAX

enum page_state {
    PAGE_UNWRITTEN,
    PAGE_STORED,
    PAGE_OPEN, /* Stored, and being edited */
    PAGE_EDITED,
    PAGE_DAMAGED,
};

struct page {
    uint32_t checksums[SPOOL_PAGE_BYTES / SPOOL_BLOCK_BYTES];
    struct spool_buffer *buffer; /* If it is part of one */
    union {
        uint32_t live_bytes;
        uint32_t next_dead;
    };
    uint16_t last_stored;   /* The offset of that byte */
    uint8_t generation;     /* Of the batch that wrote it */
    volatile uint8_t state; /* enum page_state, also written by the signal handlers */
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
    uint32_t lowest_free;          /* No page below it is free */
    uint32_t first_open, end_open; /* No page outside them is PAGE_OPEN */
};

/* Maps up to `wanted_bytes`, as the address space allows. One per process. Returns 0 or an errno. */
int pages_open(struct pages *pages, int file, uint64_t wanted_bytes);
void pages_close(struct pages *pages);

/* The lowest free run of at least `min_count` pages, cut at `max_count`. Its count is 0 if there is none. */
struct page_run pages_find(struct pages *pages, uint32_t min_count, uint32_t max_count);
bool page_is_taken(const struct pages *pages, uint32_t number);
void pages_take(struct pages *pages, struct page_run run);
/* Their entries in the table must be zero. */
void pages_give_back(struct pages *pages, struct page_run run);

/* Puts zeroed, writable RAM at a run's addresses, or the file again. */
bool pages_map_ram(struct pages *pages, struct page_run run);
bool pages_map_file(struct pages *pages, struct page_run run);
/* Takes what was read through the mapping out of the process's resident set. */
void pages_let_go(struct pages *pages, struct page_run run);

/* Gives the pages that were edited through the mapping their new checksums. */
void pages_take_in_edits(struct pages *pages);
bool pages_any_damaged(const struct pages *pages, const uint8_t *address, size_t length);

uint32_t block_checksum(const void *bytes, size_t length);
/* Notes what the page is to hold. */
void page_seal(struct page *page, const uint8_t *bytes, size_t length);
/* Whether these are the bytes that it was sealed with. */
bool page_matches(const struct page *page, const uint8_t *bytes);

static inline size_t page_stored_bytes(const struct page *page)
{
    return (size_t)page->last_stored + 1;
}

static inline bool page_is_on_disk(const struct page *page)
{
    return page->state == PAGE_STORED || page->state == PAGE_EDITED;
}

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
