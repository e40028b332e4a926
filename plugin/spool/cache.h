/* Brings parts of spooled payloads back into RAM on a worker, and checks them. All that is sent from the spool passes
 * through here; spool/reader.h decides what to ask for.
 *
 * A part is pinned only for the turn in which it arrives or is read. So a subscriber that stops in mid-message holds
 * nothing, and any number of readers make progress through a cache of any size.
 */
#pragma once

#include "disk/worker.h"
#include "spool/parts.h"

/* The most that one system call reads. */
#define CACHE_READ_BYTES (2 * SPOOL_PAGE_BYTES)

/* How much of the cache a request may find unread, in quarters, and still be granted. */
enum cache_need {
    NEEDED_SOON = 2,
    NEEDED_FOR_CHECK = 3,
    NEEDED_NOW = 4,
};

enum cache_presence {
    PART_ABSENT,
    PART_COMING,
    PART_PRESENT,
};

struct cache_slot;
struct cache_fetch;

struct cache {
    struct pages *pages;
    struct worker reader;
    struct cache_slot *slots;                  /* By address */
    struct cache_slot *unread, *read, *failed; /* Each the oldest first; a slot that is loading is in a fetch */
    struct cache_fetch *fetches, *gathering;   /* With the worker, and not yet */
    uint64_t capacity_bytes, used_bytes, peak_bytes;
    uint64_t unread_bytes;  /* Loading or unread */
    struct page_run mapped; /* What cache_check_now() saw last */
    uint64_t turn, tick;
    uint64_t read_bytes, errors;       /* Ever */
    int last_error;                    /* An errno, or EBADMSG for a wrong checksum */
    uint8_t staging[CACHE_READ_BYTES]; /* The worker's */
};

void cache_open(struct cache *cache, struct pages *pages, uint64_t capacity_bytes);
void cache_close(struct cache *cache);

enum cache_presence cache_presence(struct cache *cache, const struct part *part);
/* Asks for an absent part. Returns false if there is no room. Requests go to the worker with cache_submit(). */
bool cache_request(struct cache *cache, const struct part *part, enum cache_need need);
void cache_submit(struct cache *cache);
/* The part's bytes, which stay until the next cache_turn() or edit; or NULL. */
const uint8_t *cache_take(struct cache *cache, const struct part *part);

/* Whether a whole payload is intact as seen through the mapping. It blocks on the disk, and takes no lock. */
bool cache_check_now(struct cache *cache, const uint8_t *address, size_t length);

/* Takes in what the worker has read. Returns whether there was any. */
bool cache_turn(struct cache *cache);
/* About once a second while cache_is_idle() is false: retries failed reads, and gives back what nobody reads. */
void cache_tick(struct cache *cache);
bool cache_is_idle(const struct cache *cache);
void cache_forget_payload(struct cache *cache, struct payload_span payload);
void cache_forget_page(struct cache *cache, uint32_t page);
