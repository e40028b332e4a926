#include "spool/cache.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uthash.h>
#include <utlist.h>

#include "base/units.h"

/* A read that fails with an error is tried again at each tick, which rides out a disk that resets itself. */
#define MOST_FAILED_READS 5
/* A slow link may take this long between two writes. */
#define IDLE_TICKS 10
/* Giving back less is not worth a walk through the heap. */
#define TRIM_BYTES MEGABYTE

struct cache_slot {
    UT_hash_handle hh;
    struct cache_slot *prev, *next;
    struct cache_slot **list; /* NULL while loading */
    struct part part;
    uint64_t turn, tick; /* When it last arrived or was read */
    int error;
    uint8_t failed_reads;
    bool awaited;   /* Since its read failed */
    bool forgotten; /* While loading */
    uint8_t bytes[];
};

/* One job for the worker. */
struct cache_fetch {
    struct job job;
    struct cache_fetch *prev, *next;
    struct cache *cache;
    struct cache_slot *slots;
    size_t wanted_bytes, read_bytes;
};

static const uint8_t *stored_start(const struct cache_slot *slot)
{
    return slot->part.start - part_margin_before(&slot->part);
}

static const uint8_t *stored_end(const struct cache_slot *slot)
{
    return part_end(&slot->part) + part_margin_after(&slot->part);
}

/* Only the zero after a payload may lie between them. */
static bool adjoins(const struct cache_slot *slot, const struct cache_slot *next)
{
    return stored_start(next) == stored_end(slot) || stored_start(next) == stored_end(slot) + 1;
}

/* Reads the slots that adjoin `first` along with it. Returns the next one. */
static struct cache_slot *load_from(struct cache_fetch *fetch, struct cache_slot *first)
{
    struct cache *cache = fetch->cache;
    const uint8_t *start = stored_start(first);
    struct cache_slot *last = first;
    while (last->next && adjoins(last, last->next) && (size_t)(stored_end(last->next) - start) <= CACHE_READ_BYTES)
        last = last->next;
    ssize_t length =
        pread(cache->pages->file, cache->staging, (size_t)(stored_end(last) - start), start - cache->pages->base);
    int error = length < 0 ? errno : EBADMSG;
    fetch->read_bytes += length < 0 ? 0 : (size_t)length;
    for (struct cache_slot *slot = first; slot != last->next; slot = slot->next) {
        const uint8_t *bytes = cache->staging + (slot->part.start - start);
        slot->error = stored_end(slot) - start <= length && part_is_intact(&slot->part, bytes) ? 0 : error;
        memcpy(slot->bytes, bytes, slot->part.length);
    }
    return last->next;
}

static void load(struct job *job)
{
    struct cache_fetch *fetch = (struct cache_fetch *)job;
    for (struct cache_slot *slot = fetch->slots; slot;)
        slot = load_from(fetch, slot);
}

void cache_open(struct cache *cache, struct pages *pages, uint64_t capacity_bytes)
{
    cache->pages = pages;
    cache->capacity_bytes = capacity_bytes;
}

static void free_slots(struct cache_slot *first)
{
    for (struct cache_slot *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

void cache_close(struct cache *cache)
{
    cache_submit(cache);
    worker_stop(&cache->reader);
    HASH_CLEAR(hh, cache->slots);
    for (struct cache_fetch *fetch = cache->fetches, *next; fetch; fetch = next) {
        next = fetch->next;
        free_slots(fetch->slots);
        free(fetch);
    }
    free_slots(cache->unread);
    free_slots(cache->read);
    free_slots(cache->failed);
}

static size_t slot_bytes(const struct part *part)
{
    return sizeof(struct cache_slot) + part->length;
}

static unsigned hash_of(const uint8_t *start)
{
    return (unsigned)((uintptr_t)start * UINT64_C(0x9E3779B97F4A7C15) >> 32);
}

static struct cache_slot *slot_at(const struct cache *cache, const uint8_t *start)
{
    struct cache_slot *slot;
    HASH_FIND_BYHASHVALUE(hh, cache->slots, (const void *)&start, sizeof start, hash_of(start), slot);
    return slot;
}

static void unlist(struct cache_slot *slot)
{
    DL_DELETE(*slot->list, slot); // NOLINT(clang-analyzer-core.NullDereference): it is on that list
    slot->list = NULL;
}

static void list(struct cache *cache, struct cache_slot *slot, struct cache_slot **on)
{
    DL_APPEND(*on, slot);
    slot->list = on;
    slot->turn = cache->turn;
    slot->tick = cache->tick;
}

static void release(struct cache *cache, struct cache_slot *slot)
{
    cache->unread_bytes -= slot->list == &cache->read ? 0 : slot_bytes(&slot->part);
    cache->used_bytes -= slot_bytes(&slot->part);
    if (slot->list)
        unlist(slot);
    free(slot);
}

static void forget(struct cache *cache, struct cache_slot *slot)
{
    if (!slot)
        return;
    HASH_DELETE(hh, cache->slots, slot); // NOLINT(clang-analyzer-core.NullDereference): it is in the table
    slot->forgotten = true;
    if (slot->list)
        release(cache, slot);
}

void cache_forget_payload(struct cache *cache, struct payload_span payload)
{
    const uint8_t *end = payload.address + payload.length;
    for (const uint8_t *at = payload.address; cache->slots && at < end;) {
        forget(cache, slot_at(cache, at));
        at += SPOOL_BLOCK_BYTES - (size_t)(at - cache->pages->base) % SPOOL_BLOCK_BYTES;
    }
}

void cache_forget_page(struct cache *cache, uint32_t page)
{
    cache_forget_payload(cache, (struct payload_span){page_address(cache->pages, page), SPOOL_PAGE_BYTES});
}

static struct cache_slot *slot_of(struct cache *cache, const struct part *part)
{
    struct cache_slot *slot = slot_at(cache, part->start);
    if (!slot || (slot->part.place == part->place && slot->part.from_index == part->from_index))
        return slot;
    forget(cache, slot); /* It is from before an edit */
    return NULL;
}

static bool has_arrived(const struct cache *cache, const struct cache_slot *slot)
{
    return slot->list == &cache->unread || slot->list == &cache->read;
}

enum cache_presence cache_presence(struct cache *cache, const struct part *part)
{
    struct cache_slot *slot = slot_of(cache, part);
    if (slot)
        slot->awaited = true;
    return !slot ? PART_ABSENT : has_arrived(cache, slot) ? PART_PRESENT : PART_COMING;
}

const uint8_t *cache_take(struct cache *cache, const struct part *part)
{
    struct cache_slot *slot = slot_of(cache, part);
    if (!slot || !has_arrived(cache, slot))
        return NULL;
    cache->unread_bytes -= slot->list == &cache->unread ? slot_bytes(part) : 0;
    unlist(slot);
    list(cache, slot, &cache->read);
    return slot->bytes;
}

static bool evict(struct cache *cache, struct cache_slot *oldest)
{
    if (!oldest || oldest->turn == cache->turn)
        return false;
    forget(cache, oldest);
    return true;
}

/* What is not needed now displaces nothing unread until that is stale, or many readers would undo each other's work. */
static bool make_room(struct cache *cache, size_t bytes, enum cache_need need)
{
    while (cache->unread_bytes + bytes > cache->capacity_bytes / NEEDED_NOW * need) {
        bool gives_way = cache->unread && (need == NEEDED_NOW || cache->unread->tick + 1 < cache->tick);
        if (!gives_way || !evict(cache, cache->unread))
            return false;
    }
    while (cache->used_bytes + bytes > cache->capacity_bytes)
        if (!evict(cache, cache->read))
            return false;
    return true;
}

void cache_submit(struct cache *cache)
{
    if (cache->gathering) {
        DL_APPEND(cache->fetches, cache->gathering);
        worker_submit(&cache->reader, &cache->gathering->job);
        cache->gathering = NULL;
    }
}

static bool begin_fetch(struct cache *cache)
{
    if (cache->gathering && cache->gathering->wanted_bytes >= CACHE_READ_BYTES)
        cache_submit(cache);
    if (!cache->gathering && (cache->gathering = malloc(sizeof *cache->gathering)))
        *cache->gathering = (struct cache_fetch){.job.run = load, .cache = cache};
    return cache->gathering != NULL;
}

static void add_to_fetch(struct cache *cache, struct cache_slot *slot)
{
    DL_APPEND(cache->gathering->slots, slot);
    cache->gathering->wanted_bytes += slot->part.length;
}

bool cache_request(struct cache *cache, const struct part *part, enum cache_need need)
{
    size_t bytes = slot_bytes(part);
    struct cache_slot *slot = make_room(cache, bytes, need) && begin_fetch(cache) ? malloc(bytes) : NULL;
    if (!slot)
        return false;
    *slot = (struct cache_slot){.part = *part};
    HASH_ADD_BYHASHVALUE(hh, cache->slots, part.start, sizeof part->start, hash_of(part->start), slot);
    if (!slot->hh.tbl) {
        free(slot);
        return false;
    }
    add_to_fetch(cache, slot);
    cache->unread_bytes += bytes;
    cache->used_bytes += bytes;
    cache->peak_bytes = cache->used_bytes > cache->peak_bytes ? cache->used_bytes : cache->peak_bytes;
    return true;
}

/* Whoever had a payload checked has read it by the time of the next check or turn. */
static void let_go_of_checked(struct cache *cache, uint32_t still_wanted)
{
    for (uint32_t number = cache->mapped.first; number < cache->mapped.first + cache->mapped.count; number++)
        if (number != still_wanted && page_is_on_disk(&cache->pages->table[number]))
            pages_let_go(cache->pages, (struct page_run){number, 1});
    cache->mapped.count = 0;
}

bool cache_check_now(struct cache *cache, const uint8_t *address, size_t length)
{
    struct pages *pages = cache->pages;
    struct payload_span payload = {address, length};
    uint32_t first = page_at(pages, address);
    pages_take_in_edits(pages);
    let_go_of_checked(cache, first);
    cache->mapped = (struct page_run){first, page_at(pages, address + length - 1) - first + 1};
    for (const uint8_t *at = address; at < address + length;) {
        struct page *page = &pages->table[page_at(pages, at)];
        if (!page_is_on_disk(page)) {
            at = page_address(pages, page_at(pages, at) + 1);
            continue;
        }
        struct part part = part_at(pages, payload, at);
        if (!part_is_intact(&part, part.start)) {
            page->state = PAGE_DAMAGED;
            cache->errors++;
            cache->last_error = EBADMSG;
        }
        at = part_end(&part);
    }
    return !pages_any_damaged(pages, address, length);
}

/* Returns the error of its read, unless that no longer matters. */
static int take_in(struct cache *cache, struct cache_slot *slot)
{
    if (slot->forgotten) {
        release(cache, slot);
        return 0;
    }
    int error = slot->error;
    slot->awaited = false;
    list(cache, slot, error ? &cache->failed : &cache->unread);
    if (!part_is_current(cache->pages, &slot->part)) {
        forget(cache, slot);
        return 0;
    }
    if (error == EBADMSG || (error && ++slot->failed_reads >= MOST_FAILED_READS)) {
        cache->pages->table[page_at(cache->pages, slot->part.start)].state = PAGE_DAMAGED;
        forget(cache, slot);
    }
    return error;
}

static void finish_fetch(struct cache *cache, struct cache_fetch *fetch)
{
    bool failed = false;
    for (struct cache_slot *slot = fetch->slots, *next; slot; slot = next) {
        next = slot->next;
        int error = take_in(cache, slot);
        cache->last_error = error ? error : cache->last_error;
        failed |= error != 0;
    }
    cache->errors += failed;
    cache->read_bytes += fetch->read_bytes;
    DL_DELETE(cache->fetches, fetch);
    free(fetch);
}

bool cache_turn(struct cache *cache)
{
    bool any = false;
    cache->turn++;
    pages_take_in_edits(cache->pages);
    let_go_of_checked(cache, NO_PAGE);
    for (struct job *job; (job = worker_collect(&cache->reader)); any = true)
        finish_fetch(cache, (struct cache_fetch *)job);
    return any;
}

static void forget_idle(struct cache *cache, struct cache_slot *oldest)
{
    for (struct cache_slot *next; oldest && oldest->tick + IDLE_TICKS < cache->tick; oldest = next) {
        next = oldest->next;
        forget(cache, oldest);
    }
}

void cache_tick(struct cache *cache)
{
    cache->tick++;
    forget_idle(cache, cache->unread);
    forget_idle(cache, cache->read);
    for (struct cache_slot *slot = cache->failed, *next; slot; slot = next) {
        next = slot->next;
        if (slot->awaited && begin_fetch(cache)) {
            unlist(slot);
            add_to_fetch(cache, slot);
        } else {
            forget(cache, slot);
        }
    }
    cache_submit(cache);
    if (cache->used_bytes == 0) {
#ifdef __GLIBC__
        if (cache->peak_bytes >= TRIM_BYTES)
            malloc_trim(0);
#endif
        cache->peak_bytes = 0;
    }
}

bool cache_is_idle(const struct cache *cache)
{
    return cache->peak_bytes == 0;
}
