#include "spool/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#include "base/numbers.h"

/* A read that fails with an error is tried again at each tick, which rides out a disk that resets itself. */
#define MOST_FAILED_READS 5
/* Pages in RAM that one cache_read() looks through: 4 MB, the most that Linux lets a socket buffer grow to. */
#define MOST_PAGES_AT_ONCE 64

struct cache_slot {
    struct job job;
    struct cache_slot *prev, *next;
    struct cache_slot **list; /* NULL while loading */
    uint32_t page;            /* NO_PAGE once the page is freed */
    uint64_t turn;            /* When it last arrived or was read */
    /* For the worker */
    uint8_t *bytes;
    int file, error;
    off_t offset;
    uint32_t length;
    uint64_t checksum;
};

static bool is_on_disk(const struct page *page)
{
    return page->state == PAGE_STORED || page->state == PAGE_CHECKED;
}

static void load(struct job *job)
{
    struct cache_slot *slot = (struct cache_slot *)job;
    ssize_t length = pread(slot->file, slot->bytes, slot->length, slot->offset);
    bool intact = length == (ssize_t)slot->length && page_checksum(slot->bytes, slot->length) == slot->checksum;
    slot->error = length < 0 ? errno : intact ? 0 : EBADMSG;
}

int cache_open(struct cache *cache, struct pages *pages, uint64_t capacity_bytes)
{
    *cache = (struct cache){.pages = pages, .slot_count = pages_for(capacity_bytes), .checked_in_place = NO_PAGE};
    cache->slots = calloc(cache->slot_count, sizeof *cache->slots);
    void *bytes = mmap(NULL, page_bytes(cache->slot_count), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cache->bytes = bytes == MAP_FAILED ? NULL : bytes;
    if (!cache->slots || !cache->bytes)
        return ENOMEM;
    for (uint32_t i = 0; i < cache->slot_count; i++) {
        struct cache_slot *slot = &cache->slots[i];
        *slot = (struct cache_slot){
            .job.run = load, .list = &cache->free, .bytes = cache->bytes + page_bytes(i), .file = pages->file};
        DL_APPEND(cache->free, slot);
    }
    return worker_start(&cache->reader);
}

void cache_close(struct cache *cache)
{
    worker_stop(&cache->reader);
    if (cache->bytes)
        munmap(cache->bytes, page_bytes(cache->slot_count));
    free(cache->slots);
}

static void move(struct cache *cache, struct cache_slot *slot, struct cache_slot **list)
{
    cache->used_count += (slot->list == &cache->free) - (list == &cache->free);
    cache->ahead_count += (!list || list == &cache->unread) - (!slot->list || slot->list == &cache->unread);
    if (slot->list)
        DL_DELETE(*slot->list, slot); // NOLINT(clang-analyzer-core.NullDereference): it is on that list
    if (list)
        DL_APPEND(*list, slot);
    slot->list = list;
}

static void vacate(struct cache *cache, struct cache_slot *slot)
{
    if (slot->page != NO_PAGE) {
        cache->pages->table[slot->page].cache_slot = 0;
        slot->page = NO_PAGE;
    }
    if (slot->list)
        move(cache, slot, &cache->free);
}

static struct cache_slot *slot_of(const struct cache *cache, uint32_t page)
{
    uint16_t number = cache->pages->table[page].cache_slot;
    return number ? &cache->slots[number - 1] : NULL;
}

void cache_forget(struct cache *cache, uint32_t page)
{
    struct cache_slot *slot = slot_of(cache, page);
    if (slot)
        vacate(cache, slot);
}

static bool evict(struct cache *cache, struct cache_slot *oldest)
{
    if (!oldest || oldest->turn == cache->turn)
        return false;
    vacate(cache, oldest);
    return true;
}

/* A page that is only `ahead` never displaces another such page, or many readers would undo each other's work. */
static bool request(struct cache *cache, uint32_t number, bool ahead)
{
    struct page *page = &cache->pages->table[number];
    if (page->cache_slot)
        return true;
    if (!is_on_disk(page) || (ahead && cache->ahead_count >= cache->slot_count / 2))
        return false;
    if (!cache->free && !evict(cache, cache->read) && !ahead)
        evict(cache, cache->unread);
    struct cache_slot *slot = cache->free;
    if (!slot)
        return false;
    move(cache, slot, NULL);
    page->cache_slot = (uint16_t)(slot - cache->slots + 1);
    slot->page = number;
    slot->offset = (off_t)page_bytes(number);
    slot->length = page->stored_bytes;
    slot->checksum = page->checksum;
    cache->dirty = true;
    worker_submit(&cache->reader, &slot->job);
    return true;
}

static uint32_t ahead_pages(const struct cache *cache)
{
    return cache->slot_count / 4;
}

/* Payloads are spooled in the order in which they came, so the pages that follow are likely to be wanted next. */
static void request_from(struct cache *cache, uint32_t first)
{
    bool going = request(cache, first, false);
    for (uint32_t i = 1; going && i <= ahead_pages(cache) && first + i < cache->pages->count; i++)
        going = request(cache, first + i, true);
}

static void mark_read(struct cache *cache, struct cache_slot *slot)
{
    slot->turn = cache->turn;
    move(cache, slot, &cache->read);
}

ptrdiff_t cache_read(struct cache *cache, const uint8_t *address, size_t length, const void **bytes)
{
    const struct pages *pages = cache->pages;
    uint32_t number = page_at(pages, address);
    uint32_t end = number + 1;
    if (pages->table[number].state == PAGE_DAMAGED)
        return CACHE_DAMAGED;
    if (pages->table[number].state == PAGE_UNWRITTEN) {
        uint32_t last = page_at(pages, address + length - 1);
        while (end <= last && end - number < MOST_PAGES_AT_ONCE && pages->table[end].state == PAGE_UNWRITTEN)
            end++;
        *bytes = address;
    } else {
        struct cache_slot *slot = slot_of(cache, number);
        bool present = slot && (slot->list == &cache->unread || slot->list == &cache->read);
        bool first_use = !present || slot->list == &cache->unread;
        if (present)
            mark_read(cache, slot);
        if (first_use)
            request_from(cache, number);
        if (!present)
            return CACHE_NOT_YET;
        *bytes = slot->bytes + (address - page_address(pages, number));
    }
    return (ptrdiff_t)least((size_t)(page_address(pages, end) - address), length);
}

ptrdiff_t cache_prepare(struct cache *cache, const uint8_t *address, size_t length)
{
    uint32_t first = page_at(cache->pages, address);
    uint32_t last = page_at(cache->pages, address + length - 1);
    for (uint32_t number = first; number <= last; number++) {
        struct cache_slot *slot = slot_of(cache, number);
        if (cache->pages->table[number].state == PAGE_DAMAGED)
            return CACHE_DAMAGED;
        if (cache->pages->table[number].state == PAGE_STORED) {
            request_from(cache, number);
            return CACHE_NOT_YET;
        }
        if (slot && slot->list == &cache->unread && number - first > ahead_pages(cache))
            mark_read(cache, slot); /* Fetched only to be checked */
    }
    const void *bytes;
    return cache_read(cache, address, length, &bytes);
}

/* Whoever had a payload checked has read it by the time of the next check or turn. */
static void let_go_of_checked(struct cache *cache, uint32_t still_wanted)
{
    for (uint32_t number = cache->mapped.first; number < cache->mapped.first + cache->mapped.count; number++)
        if (number != still_wanted && is_on_disk(&cache->pages->table[number]))
            pages_let_go(cache->pages, (struct page_run){number, 1});
    cache->mapped.count = 0;
}

bool cache_check_now(struct cache *cache, const uint8_t *address, size_t length)
{
    uint32_t first = page_at(cache->pages, address);
    uint32_t last = page_at(cache->pages, address + length - 1);
    let_go_of_checked(cache, first);
    cache->mapped = (struct page_run){first, last - first + 1};
    for (uint32_t number = first; number <= last; number++) {
        struct page *page = &cache->pages->table[number];
        if (is_on_disk(page) && number != cache->checked_in_place) {
            cache->checked_in_place = number;
            if (page_checksum(page_address(cache->pages, number), page->stored_bytes) != page->checksum) {
                page->state = PAGE_DAMAGED;
                cache->errors++;
                cache->last_error = EBADMSG;
            }
        }
        if (page->state == PAGE_DAMAGED)
            return false;
    }
    return true;
}

static void take_in(struct cache *cache, struct cache_slot *slot)
{
    slot->turn = cache->turn;
    if (slot->page == NO_PAGE) {
        move(cache, slot, &cache->free);
        return;
    }
    struct page *page = &cache->pages->table[slot->page];
    if (slot->error) {
        cache->errors++;
        cache->last_error = slot->error;
        if (slot->error == EBADMSG || ++page->failed_reads >= MOST_FAILED_READS)
            page->state = PAGE_DAMAGED;
    } else if (page->state == PAGE_STORED) {
        page->state = PAGE_CHECKED;
    }
    move(cache, slot, slot->error ? &cache->failed : &cache->unread);
    if (page->state == PAGE_DAMAGED)
        vacate(cache, slot);
}

bool cache_turn(struct cache *cache)
{
    bool any = false;
    cache->turn++;
    cache->checked_in_place = NO_PAGE;
    let_go_of_checked(cache, NO_PAGE);
    for (struct job *job; (job = worker_collect(&cache->reader)); any = true)
        take_in(cache, (struct cache_slot *)job);
    return any;
}

void cache_tick(struct cache *cache)
{
    while (cache->unread && cache->unread->turn < cache->turn_at_last_tick)
        vacate(cache, cache->unread);
    while (cache->read && cache->read->turn < cache->turn_at_last_tick)
        vacate(cache, cache->read);
    while (cache->failed)
        vacate(cache, cache->failed);
    cache->turn_at_last_tick = cache->turn;
    if (cache->dirty && cache->used_count == 0) {
        madvise(cache->bytes, page_bytes(cache->slot_count), MADV_DONTNEED);
        cache->dirty = false;
    }
}

bool cache_is_idle(const struct cache *cache)
{
    return !cache->dirty;
}
