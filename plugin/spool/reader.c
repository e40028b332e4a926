#include "spool/reader.h"

#include "base/numbers.h"
#include "base/units.h"

/* One TLS record, which must be offered whole again after the socket has blocked. */
#define LEAST_OFFER_BYTES 16384
/* Pages in RAM that one reader_read() looks through: 4 MB, the most that Linux lets a socket buffer grow to. */
#define MOST_PAGES_AT_ONCE 64
/* With a result picked up each millisecond, this is faster than any link. */
#define LONGEST_SPAN_BYTES (2 * MEGABYTE)
/* A disk reads this much for the shortest payload anyway. */
#define OVERDRAFT_BYTES 4096
/* Mosquitto builds this much into packets before it writes any, so that a debt of this size shows no waste. */
#define UNSENT_BYTES 65536

size_t reader_span_bytes(const struct cache *cache)
{
    return least(cache->capacity_bytes / 4, LONGEST_SPAN_BYTES);
}

static void earn(struct reader *reader, const struct cache *cache, uint64_t sent_bytes)
{
    int64_t most_bytes = 2 * (int64_t)reader_span_bytes(cache);
    reader->credit_bytes += (int64_t)(sent_bytes * 3 / 2);
    reader->credit_bytes = reader->credit_bytes < most_bytes ? reader->credit_bytes : most_bytes;
}

static void begin_offer(struct reader *reader, const uint8_t *at)
{
    reader->offer = at;
    reader->offered_bytes = reader->offered_long_bytes = 0;
}

void reader_follow_socket(struct reader *reader, const struct cache *cache, uint64_t socket_bytes)
{
    if (socket_bytes != reader->socket_bytes) {
        earn(reader, cache, least(socket_bytes - reader->socket_bytes, reader->offered_long_bytes));
        reader->socket_bytes = socket_bytes;
        begin_offer(reader, NULL);
    }
}

static enum cache_presence ask(struct reader *reader, struct cache *cache, const struct part *part,
                               enum cache_need need)
{
    enum cache_presence presence = cache_presence(cache, part);
    if (presence != PART_ABSENT)
        return presence;
    bool affordable = need != NEEDED_SOON || reader->credit_bytes + OVERDRAFT_BYTES >= part->length;
    if (!affordable || !cache_request(cache, part, need))
        return PART_ABSENT;
    reader->credit_bytes -= part->length;
    return PART_COMING;
}

/* Returns how far it got. */
static const uint8_t *ask_for_range(struct reader *reader, struct cache *cache, struct payload_span payload,
                                    struct payload_span range, enum cache_need need)
{
    const struct pages *pages = cache->pages;
    const uint8_t *at = range.address;
    while (at < range.address + range.length) {
        uint32_t number = page_at(pages, at);
        if (!page_is_on_disk(&pages->table[number])) {
            at = page_address(pages, number + 1);
            continue;
        }
        struct part part = part_at(pages, payload, at);
        if (ask(reader, cache, &part, need) == PART_ABSENT)
            break;
        at = part_end(&part);
    }
    return at;
}

bool reader_expect(struct reader *reader, struct cache *cache, struct payload_span payload, size_t bytes)
{
    struct payload_span range = {payload.address, least(bytes, payload.length)};
    return ask_for_range(reader, cache, payload, range, NEEDED_SOON) >= range.address + range.length;
}

static bool is_coming(struct cache *cache, struct payload_span payload)
{
    const struct pages *pages = cache->pages;
    bool coming = false;
    for (const uint8_t *at = payload.address; at < payload.address + payload.length;) {
        uint32_t number = page_at(pages, at);
        if (!page_is_on_disk(&pages->table[number])) {
            at = page_address(pages, number + 1);
            continue;
        }
        struct part part = part_at(pages, payload, at);
        coming |= cache_presence(cache, &part) == PART_COMING;
        at = part_end(&part);
    }
    return coming;
}

ptrdiff_t reader_prepare(struct reader *reader, struct cache *cache, struct payload_span payload)
{
    struct pages *pages = cache->pages;
    bool is_new = reader->begun != payload.address;
    reader->begun = payload.address;
    pages_take_in_edits(pages);
    if (pages_any_damaged(pages, payload.address, payload.length)) {
        reader->credit_bytes = reader->credit_bytes < 0 ? 0 : reader->credit_bytes;
        return CACHE_DAMAGED;
    }
    /* A short one earns as it is begun, so that those which an ACL then denies pass as quickly as the others. */
    if (is_new && is_one_part(payload.length))
        earn(reader, cache, payload.length);

    bool checks_all = !is_one_part(payload.length) && payload.length <= cache->capacity_bytes / 2;
    if (checks_all && is_new && reader->credit_bytes >= -UNSENT_BYTES)
        ask_for_range(reader, cache, payload, payload, NEEDED_FOR_CHECK);
    bool ready = !checks_all || !is_coming(cache, payload);
    if (page_is_on_disk(&pages->table[page_at(pages, payload.address)])) {
        struct part first = part_at(pages, payload, payload.address);
        if (!cache_take(cache, &first)) {
            ask(reader, cache, &first, NEEDED_NOW);
            ready = false;
        }
    }
    cache_submit(cache);
    return ready ? 1 : CACHE_NOT_YET;
}

bool reader_starves(const struct reader *reader)
{
    return reader->offered_bytes < LEAST_OFFER_BYTES;
}

/* It waits until half of the span is used, so that the worker gets long reads. */
static void read_on(struct reader *reader, struct cache *cache, struct payload_span payload, const uint8_t *at)
{
    size_t left_bytes = (size_t)(payload.address + payload.length - at);
    size_t span_bytes = least(reader_span_bytes(cache), left_bytes);
    size_t asked_bytes = (uintptr_t)reader->asked_to - (uintptr_t)at;
    asked_bytes = asked_bytes <= span_bytes + SPOOL_PAGE_BYTES ? asked_bytes : 0;
    if (asked_bytes < span_bytes && asked_bytes <= reader_span_bytes(cache) / 2) {
        struct payload_span range = {at + asked_bytes, span_bytes - asked_bytes};
        reader->asked_to = ask_for_range(reader, cache, payload, range, NEEDED_SOON);
    }
}

static size_t bytes_in_ram(const struct pages *pages, const uint8_t *at, size_t length)
{
    uint32_t first = page_at(pages, at);
    uint32_t last = page_at(pages, at + length - 1);
    uint32_t end = first + 1;
    while (end <= last && end - first < MOST_PAGES_AT_ONCE && pages->table[end].state == PAGE_UNWRITTEN)
        end++;
    return least((size_t)(page_address(pages, end) - at), length);
}

static size_t bytes_in_cache(struct reader *reader, struct cache *cache, struct payload_span payload, const uint8_t *at,
                             const void **bytes)
{
    struct part part = part_at(cache->pages, payload, at);
    const uint8_t *cached = cache_take(cache, &part);
    if (!cached) {
        if (ask(reader, cache, &part, reader_starves(reader) ? NEEDED_NOW : NEEDED_SOON) == PART_ABSENT)
            return 0;
        reader->asked_to = NULL;
    }
    if (!is_one_part(payload.length))
        read_on(reader, cache, payload, at);
    cache_submit(cache);
    if (!cached)
        return 0;
    *bytes = cached + (at - part.start);
    return least((size_t)(part_end(&part) - at), (size_t)(payload.address + payload.length - at));
}

ptrdiff_t reader_read(struct reader *reader, struct cache *cache, struct payload_span payload, size_t offset,
                      const void **bytes)
{
    const uint8_t *at = payload.address + offset;
    const struct page *page = &cache->pages->table[page_at(cache->pages, at)];
    pages_take_in_edits(cache->pages);
    if (!reader->offer || reader->offer == at)
        begin_offer(reader, at);
    if (page->state == PAGE_DAMAGED)
        return CACHE_DAMAGED;

    size_t count;
    if (page->state == PAGE_UNWRITTEN) {
        *bytes = at;
        count = bytes_in_ram(cache->pages, at, payload.length - offset);
    } else if (reader->offered_bytes >= reader_span_bytes(cache)) {
        /* Whatever is offered counts as read, though the socket may take little of it. */
        return CACHE_NOT_YET;
    } else {
        count = bytes_in_cache(reader, cache, payload, at, bytes);
    }
    reader->offered_bytes += count;
    reader->offered_long_bytes += is_one_part(payload.length) ? 0 : count;
    return (ptrdiff_t)count;
}
