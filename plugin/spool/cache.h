/* Brings spooled pages back into RAM on a worker, and checks them. Everything sent from the spool passes through here.
 *
 * A page is pinned only for the turn in which it arrives or is read. So a subscriber that stops in mid-message holds
 * nothing, and any number of readers make progress through a cache of any size.
 */
#pragma once

#include "disk/worker.h"
#include "spool/pages.h"

#define CACHE_NOT_YET 0
#define CACHE_DAMAGED (-1)

struct cache_slot;

struct cache {
    struct pages *pages;
    struct worker reader;
    struct cache_slot *slots;
    uint8_t *bytes;
    struct cache_slot *free, *unread, *read, *failed; /* Each the oldest first; a slot that is loading is in none */
    uint32_t slot_count, used_count, ahead_count;     /* Ahead: loading or unread */
    uint32_t checked_in_place;                        /* The page that cache_check_now() saw last, this turn */
    struct page_run mapped;
    uint64_t turn, turn_at_last_tick;
    bool dirty;      /* Free slots may still be resident */
    uint64_t errors; /* Ever */
    int last_error;  /* An errno, or EBADMSG for a wrong checksum */
};

/* Returns 0 or an errno. */
int cache_open(struct cache *cache, struct pages *pages, uint64_t capacity_bytes);
void cache_close(struct cache *cache);

/* Points `bytes` at the first of the `length` bytes at `address` in the spool. Returns how many can be read there until
 * the next cache_turn(), or CACHE_NOT_YET, or CACHE_DAMAGED. */
ptrdiff_t cache_read(struct cache *cache, const uint8_t *address, size_t length, const void **bytes);
/* As cache_read(), but not before all `length` bytes have been found intact once: a packet cannot be taken back. */
ptrdiff_t cache_prepare(struct cache *cache, const uint8_t *address, size_t length);
/* Whether the bytes are intact as seen through the mapping. It blocks on the disk. */
bool cache_check_now(struct cache *cache, const uint8_t *address, size_t length);

/* Takes in what the worker has read. Returns whether there was any. */
bool cache_turn(struct cache *cache);
/* About once a second while cache_is_idle() is false: retries failed reads, and gives back what nobody reads. */
void cache_tick(struct cache *cache);
bool cache_is_idle(const struct cache *cache);
void cache_forget(struct cache *cache, uint32_t page);
