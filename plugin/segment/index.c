#include "segment/index.h"

#include <stdlib.h>
#include <string.h>

#include "segment/record.h"

#define FIELDS (sizeof(struct place) / sizeof(uint64_t))
#define PACKED_MAX_BYTES (INDEX_BLOCK_PLACES * FIELDS * NUMBER_MAX_BYTES)
#define MALLOC_BYTES 16

/* Each field is stored as its difference from the place before, with the sign in the lowest bit. */
struct index_block {
    uint64_t last_id;
    uint16_t bytes, capacity;
    uint8_t packed[];
};

static size_t unpack(const struct index_block *block, struct place *places)
{
    uint64_t fields[FIELDS] = {0}, coded;
    size_t count = 0;
    for (const uint8_t *at = block->packed, *end = at + block->bytes; at < end;) {
        for (size_t i = 0; i < FIELDS; i++) {
            at = number_get(at, end, &coded);
            fields[i] += coded >> 1 ^ -(coded & 1);
        }
        memcpy(&places[count++], fields, sizeof(fields));
    }
    return count;
}

/* Leaves `*block` as it was if there is no memory. A block that loses places never grows. */
static bool pack(struct index *index, struct index_block **block, const struct place *places, size_t count)
{
    uint8_t packed[PACKED_MAX_BYTES], *at = packed;
    uint64_t before[FIELDS] = {0}, fields[FIELDS];
    for (size_t n = 0; n < count; n++) {
        memcpy(fields, &places[n], sizeof(fields));
        for (size_t i = 0; i < FIELDS; i++) {
            uint64_t difference = fields[i] - before[i];
            at = number_put(at, difference << 1 ^ -(difference >> 63));
            before[i] = fields[i];
        }
    }
    size_t bytes = (size_t)(at - packed), had = *block ? (*block)->capacity : 0;
    if (bytes > had) {
        size_t capacity = (bytes + 31) / 32 * 32;
        struct index_block *grown = realloc(*block, sizeof(*grown) + capacity);
        if (!grown)
            return false;
        *index->memory_bytes += capacity - had + (had ? 0 : sizeof(*grown) + MALLOC_BYTES);
        grown->capacity = (uint16_t)capacity;
        *block = grown;
    }
    (*block)->last_id = places[count - 1].id;
    (*block)->bytes = (uint16_t)bytes;
    memcpy((*block)->packed, packed, bytes);
    return true;
}

static void free_block(struct index *index, struct index_block *block)
{
    *index->memory_bytes -= sizeof(*block) + MALLOC_BYTES + block->capacity;
    free(block);
}

/* The first block that has a higher id, or the count. */
static size_t block_after(const struct index *index, uint64_t id)
{
    size_t low = 0, high = index->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index->blocks[middle]->last_id <= id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool insert_block(struct index *index, size_t number, const struct place *places, size_t count)
{
    if (index->count == index->capacity) {
        size_t capacity = 2 * index->capacity + 2;
        struct index_block **blocks = realloc(index->blocks, capacity * sizeof(struct index_block *));
        if (!blocks)
            return false;
        *index->memory_bytes += (capacity - index->capacity) * sizeof(struct index_block *);
        index->blocks = blocks;
        index->capacity = capacity;
    }
    struct index_block *block = NULL;
    if (!pack(index, &block, places, count))
        return false;
    memmove(index->blocks + number + 1, index->blocks + number,
            (index->count++ - number) * sizeof(struct index_block *));
    index->blocks[number] = block;
    return true;
}

bool index_put(struct index *index, const struct place *place)
{
    if (index->count == 0)
        return insert_block(index, 0, place, 1);
    struct place places[INDEX_BLOCK_PLACES + 1];
    size_t number = block_after(index, place->id - 1);
    number -= number == index->count;
    size_t count = unpack(index->blocks[number], places), at = count;
    while (at > 0 && places[at - 1].id >= place->id)
        at--;
    if (at == count || places[at].id != place->id)
        memmove(places + at + 1, places + at, (count++ - at) * sizeof(*places));
    places[at] = *place;
    if (count <= INDEX_BLOCK_PLACES)
        return pack(index, &index->blocks[number], places, count);
    /* The new one starts a block, so what stays is a part of what was there. */
    size_t kept = at ? at : 1;
    if (at == 0)
        return insert_block(index, number, places, kept);
    return insert_block(index, number + 1, places + kept, count - kept) &&
           pack(index, &index->blocks[number], places, kept);
}

size_t index_read(const struct index *index, uint64_t after_id, struct place places[INDEX_BLOCK_PLACES])
{
    size_t number = block_after(index, after_id), skipped = 0;
    size_t count = number < index->count ? unpack(index->blocks[number], places) : 0;
    while (skipped < count && places[skipped].id <= after_id)
        skipped++;
    memmove(places, places + skipped, (count - skipped) * sizeof(*places));
    return count - skipped;
}

bool index_find(const struct index *index, uint64_t id, struct place *place)
{
    struct place places[INDEX_BLOCK_PLACES];
    if (index_read(index, id - 1, places) == 0 || places[0].id != id)
        return false;
    *place = places[0];
    return true;
}

uint64_t index_first_id(const struct index *index)
{
    struct place places[INDEX_BLOCK_PLACES];
    return index_read(index, 0, places) ? places[0].id : UINT64_MAX;
}

void index_remove(struct index *index, uint64_t after_id, uint64_t through_id,
                  bool (*goes)(void *context, const struct place *place), void *context)
{
    size_t from = block_after(index, after_id), to = from;
    for (bool beyond = false; from < index->count && !beyond; from++) {
        struct place places[INDEX_BLOCK_PLACES];
        struct index_block *block = index->blocks[from];
        size_t count = unpack(block, places), kept = 0;
        beyond = block->last_id >= through_id;
        for (size_t i = 0; i < count; i++)
            if (places[i].id <= after_id || places[i].id > through_id || !goes(context, &places[i]))
                places[kept++] = places[i];
        if (kept > 0 && kept < count)
            pack(index, &block, places, kept);
        if (kept > 0)
            index->blocks[to++] = block;
        else
            free_block(index, block);
    }
    if (to < from)
        memmove(index->blocks + to, index->blocks + from, (index->count - from) * sizeof(struct index_block *));
    index->count -= from - to;
    if (index->count > 0)
        return;
    *index->memory_bytes -= index->capacity * sizeof(struct index_block *);
    free(index->blocks);
    *index = (struct index){.memory_bytes = index->memory_bytes};
}
