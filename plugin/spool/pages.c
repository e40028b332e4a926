#include "spool/pages.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <xxhash.h>

#define WORD_BITS 64U
/* 4 TiB, or 1 GiB of a 32-bit address space. */
#define MOST_PAGES (sizeof(void *) > 4 ? 1U << 26 : 1U << 14)

static struct pages *guarded;
static struct sigaction action_before;

/* The disk failed under someone who read through the mapping. They get zeros, and nothing on the page is delivered. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved_errno = errno;
    bool ours = info->si_code > 0 && pages_contain(guarded, info->si_addr);
    if (ours && pages_map_ram(guarded, (struct page_run){page_at(guarded, info->si_addr), 1})) {
        guarded->table[page_at(guarded, info->si_addr)].state = PAGE_DAMAGED;
    } else {
        sigaction(number, &action_before, NULL);
        raise(number);
    }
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
    uint32_t count = WORD_BITS;
    while (count < MOST_PAGES && page_bytes(count) < wanted_bytes)
        count *= 2;
    void *base;
    while ((base = map_file(pages, (struct page_run){0, count}, NULL, 0)) == MAP_FAILED) {
        if (errno != ENOMEM || count == WORD_BITS)
            return errno;
        count /= 2;
    }
    /* Only the entries of pages that were used become resident, and the lowest pages are used first. */
    struct page *table = map_ram(NULL, bookkeeping_bytes(count), 0);
    if (table == MAP_FAILED) {
        munmap(base, page_bytes(count));
        return ENOMEM;
    }
    madvise(table, bookkeeping_bytes(count), MADV_NOHUGEPAGE);
    pages->base = base;
    pages->table = table;
    pages->taken = (uint64_t *)(table + count);
    pages->count = count;
    guarded = pages;
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO}, &action_before);
    return 0;
}

void pages_close(struct pages *pages)
{
    if (pages->base) {
        sigaction(SIGBUS, &action_before, NULL);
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
    for (uint32_t number = run.first; number < run.first + run.count; number++) {
        pages->taken[number / WORD_BITS] &= ~bit_of(number);
        pages->table[number] = (struct page){0};
    }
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

uint64_t page_checksum(const void *bytes, size_t length)
{
    return XXH3_64bits(bytes, length);
}
