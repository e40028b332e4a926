/* Where the messages of one flow lie, in order of id. Neighbours differ little, so each takes about ten bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INDEX_BLOCK_PLACES 32

struct place {
    uint64_t id;
    uint64_t at; /* Its meaning is the caller's */
    uint64_t body_bytes, charge, expires_at_s;
};

/* Zeroed, with `memory_bytes` set, it is empty. */
struct index {
    size_t *memory_bytes;
    struct index_block **blocks;
    size_t count, capacity;
};

/* Adds it, or replaces the one with its id. Returns false if out of memory. */
bool index_put(struct index *index, const struct place *place);
bool index_find(const struct index *index, uint64_t id, struct place *place);
/* Copies the next few above `after_id`, and returns how many: 0 if there are none. */
size_t index_read(const struct index *index, uint64_t after_id, struct place places[INDEX_BLOCK_PLACES]);
/* Removes those above `after_id` and up to `through_id` for which `goes` returns true. It never allocates. */
void index_remove(struct index *index, uint64_t after_id, uint64_t through_id,
                  bool (*goes)(void *context, const struct place *place), void *context);
/* UINT64_MAX if it is empty. */
uint64_t index_first_id(const struct index *index);
