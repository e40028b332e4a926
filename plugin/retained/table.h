/* The newest retained message that a bridge has taken on each topic.
 *
 * Mosquitto offers a bridge every retained message again at each connection. With this table each crosses once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <uthash.h>

#include "segment/purse.h"

/* With malloc's share, and the journal's fact. */
#define RETAINED_BYTES 320
/* Further topics are treated as Mosquitto treats them. */
#define RETAINED_MAX_TOPICS 250000

struct retained {
    uint64_t key;      /* A hash of the topic */
    uint64_t id;       /* On the bridge */
    uint64_t store_id; /* Mosquitto's, which grows with time */
    UT_hash_handle hh;
};

struct retained *retained_find(struct retained *table, uint64_t key);
/* Returns NULL if the table is full, or memory is out. */
struct retained *retained_find_or_add(struct retained **table, uint64_t key, struct purse *purse);
void retained_remove(struct retained **table, struct retained *entry, struct purse *purse);
void retained_clear(struct retained **table, struct purse *purse);
