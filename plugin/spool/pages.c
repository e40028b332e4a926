#include "spool/pages.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/numbers.h"

#define WORD_BITS 64U
/* 4 TiB, or 1 GiB of a 32-bit address space. */
#define MOST_PAGES (sizeof(void *) > 4 ? 1U << 26 : 1U << 14)

static struct pages *guarded;
static struct sigaction bus_action_before, segv_action_before;

/* The disk failed under someone who read through the mapping. They get zeros, and nothing on the page is delivered. */
static bool replace_unreadable(uint32_t number)
{
    guarded->table[number].state = PAGE_DAMAGED;
    return pages_map_ram(guarded, (struct page_run){number, 1});
}

/* Edits go to the file, so they take no RAM that the kernel cannot take back. The page is checked first, or its new
 * checksums would hide old damage. */
static bool open_for_edit(uint32_t number)
{
    struct page *page = &guarded->table[number];
    if (page_is_on_disk(page)) {
        bool intact = page_matches(page, page_address(guarded, number));
        page->state = intact && page->state != PAGE_DAMAGED ? PAGE_OPEN : PAGE_DAMAGED;
        guarded->first_open = guarded->end_open ? (uint32_t)least(guarded->first_open, number) : number;
        guarded->end_open = (uint32_t)most(guarded->end_open, number + 1);
    }
    return page->state != PAGE_UNWRITTEN &&
           mprotect(page_address(guarded, number), SPOOL_PAGE_BYTES, PROT_READ | PROT_WRITE) == 0;
}

/* The runtime of another plugin may handle faults of its own, and go on. */
static void pass_on(int number, siginfo_t *info, void *context)
{
    const struct sigaction *before = number == SIGBUS ? &bus_action_before : &segv_action_before;
    if (before->sa_flags & SA_SIGINFO) {
        before->sa_sigaction(number, info, context);
    } else {
        sigaction(number, before, NULL);
        raise(number);
    }
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    bool ours = info->si_code > 0 && pages_contain(guarded, info->si_addr);
    if (!ours || !(number == SIGBUS ? replace_unreadable : open_for_edit)(page_at(guarded, info->si_addr)))
        pass_on(number, info, context);
    errno = saved_errno;
}

static size_t bookkeeping_bytes(uint32_t count)
{
    return count * sizeof(struct page) + count / WORD_BITS * sizeof(uint64_t);
}

static void *map_ram(void *address, size_t length, int flags)
{
    return mmap(address, length, PROT_READ | PROT_WRITE, flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static void *map_file(const struct pages *pages, struct page_run run, void *address, int flags)
{
    size_t length = page_bytes(run.count);
    flags |= pages->file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *mapped = mmap(address, length, PROT_READ, flags, pages->file, (off_t)page_bytes(run.first));
    if (mapped != MAP_FAILED)
        madvise(mapped, length, MADV_DONTDUMP);
    return mapped;
}

int pages_open(struct pages *pages, int file, uint64_t wanted_bytes)
{
    *pages = (struct pages){.file = file};
    uint32_t count = (uint32_t)least(most(wanted_bytes / SPOOL_PAGE_BYTES / WORD_BITS, 1) * WORD_BITS, MOST_PAGES);
    void *base;
    struct page *table = MAP_FAILED;
    for (;; count = (count / WORD_BITS + 1) / 2 * WORD_BITS) {
        base = map_file(pages, (struct page_run){0, count}, NULL, 0);
        /* Only the entries of pages that were used become resident, and the lowest pages are used first. */
        if (base != MAP_FAILED && (table = map_ram(NULL, bookkeeping_bytes(count), 0)) != MAP_FAILED)
            break;
        int error = errno;
        if (base != MAP_FAILED)
            munmap(base, page_bytes(count));
        if (error != ENOMEM || count == WORD_BITS)
            return error;
    }
    madvise(table, bookkeeping_bytes(count), MADV_NOHUGEPAGE);
    pages->base = base;
    pages->table = table;
    pages->taken = (uint64_t *)(table + count);
    pages->count = count;
    guarded = pages;
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, &action, &bus_action_before);
    sigaction(SIGSEGV, &action, &segv_action_before);
    return 0;
}

void pages_close(struct pages *pages)
{
    if (pages->base) {
        sigaction(SIGBUS, &bus_action_before, NULL);
        sigaction(SIGSEGV, &segv_action_before, NULL);
        guarded = NULL;
        munmap(pages->base, page_bytes(pages->count));
        munmap(pages->table, bookkeeping_bytes(pages->count));
    }
}

static uint64_t bit_of(uint32_t number)
{
    return (uint64_t)1 << number % WORD_BITS;
}

bool page_is_taken(const struct pages *pages, uint32_t number)
{
    return pages->taken[number / WORD_BITS] & bit_of(number);
}

struct page_run pages_find(struct pages *pages, uint32_t min_count, uint32_t max_count)
{
    struct page_run run = {pages->lowest_free, 0};
    for (uint32_t number = run.first; number < pages->count && run.count < max_count;) {
        uint64_t word = pages->taken[number / WORD_BITS];
        if (!(word & bit_of(number))) {
            number++;
            run.count++;
        } else if (run.count >= min_count) {
            break;
        } else {
            uint32_t next = word == UINT64_MAX ? (number / WORD_BITS + 1) * WORD_BITS : number + 1;
            pages->lowest_free = pages->lowest_free == number ? next : pages->lowest_free;
            number = next;
            run = (struct page_run){next, 0};
        }
    }
    return run.count >= min_count ? run : (struct page_run){0, 0};
}

void pages_take(struct pages *pages, struct page_run run)
{
    for (uint32_t number = run.first; number < run.first + run.count; number++)
        pages->taken[number / WORD_BITS] |= bit_of(number);
    pages->taken_count += run.count;
}

void pages_give_back(struct pages *pages, struct page_run run)
{
    for (uint32_t number = run.first; number < run.first + run.count; number++)
        pages->taken[number / WORD_BITS] &= ~bit_of(number);
    pages->taken_count -= run.count;
    pages->lowest_free = run.first < pages->lowest_free ? run.first : pages->lowest_free;
    if (pages->taken_count == 0)
        madvise(pages->table, bookkeeping_bytes(pages->count), MADV_DONTNEED);
}

bool pages_map_ram(struct pages *pages, struct page_run run)
{
    void *address = page_address(pages, run.first);
    if (map_ram(address, page_bytes(run.count), MAP_FIXED) == MAP_FAILED)
        return false;
    /* A huge page would make 2 MB resident for the first byte of an upload. */
    madvise(address, page_bytes(run.count), MADV_NOHUGEPAGE);
    return true;
}

bool pages_map_file(struct pages *pages, struct page_run run)
{
    return map_file(pages, run, page_address(pages, run.first), MAP_FIXED) != MAP_FAILED;
}

void pages_let_go(struct pages *pages, struct page_run run)
{
    madvise(page_address(pages, run.first), page_bytes(run.count), MADV_DONTNEED);
}

void pages_take_in_edits(struct pages *pages)
{
    for (uint32_t number = pages->first_open; number < pages->end_open; number++) {
        struct page *page = &pages->table[number];
        if (page->state == PAGE_OPEN) {
            page->state = PAGE_EDITED;
            page_seal(page, page_address(pages, number), page_stored_bytes(page));
            if (page->state == PAGE_EDITED)
                pages_map_file(pages, (struct page_run){number, 1});
        }
    }
    pages->end_open = 0;
}

bool pages_any_damaged(const struct pages *pages, const uint8_t *address, size_t length)
{
    for (uint32_t number = page_at(pages, address); number <= page_at(pages, address + length - 1); number++)
        if (pages->table[number].state == PAGE_DAMAGED)
            return true;
    return false;
}

uint32_t block_checksum(const void *bytes, size_t length)
{
    return (uint32_t)XXH3_64bits(bytes, length);
}

void page_seal(struct page *page, const uint8_t *bytes, size_t length)
{
    page->last_stored = (uint16_t)(length - 1);
    for (size_t at = 0; at < length; at += SPOOL_BLOCK_BYTES)
        page->checksums[at / SPOOL_BLOCK_BYTES] = block_checksum(bytes + at, least(length - at, SPOOL_BLOCK_BYTES));
}

bool page_matches(const struct page *page, const uint8_t *bytes)
{
    struct page now = {0};
    page_seal(&now, bytes, page_stored_bytes(page));
    return memcmp(now.checksums, page->checksums, (page->last_stored / SPOOL_BLOCK_BYTES + 1) * sizeof(uint32_t)) == 0;
}
