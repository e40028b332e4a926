#include "retained/table.h"

#include <stdlib.h>

struct retained *retained_find(struct retained *table, uint64_t key)
{
    struct retained *entry = NULL;
    HASH_FIND_BYHASHVALUE(hh, table, &key, sizeof(key), (unsigned)key, entry);
    return entry;
}

struct retained *retained_find_or_add(struct retained **table, uint64_t key, struct purse *purse)
{
    struct retained *entry = retained_find(*table, key);
    if (entry || HASH_COUNT(*table) >= RETAINED_MAX_TOPICS || !purse_can_pay(purse, RETAINED_BYTES) ||
        !(entry = calloc(1, sizeof(*entry))))
        return entry;
    entry->key = key;
    HASH_ADD_BYHASHVALUE(hh, *table, key, sizeof(entry->key), (unsigned)key, entry);
    if (entry->hh.tbl && purse_pay(purse, RETAINED_BYTES))
        return entry;
    free(entry);
    return NULL;
}

void retained_remove(struct retained **table, struct retained *entry, struct purse *purse)
{
    purse_refund(purse, RETAINED_BYTES);
    HASH_DELETE(hh, *table, entry);
    free(entry);
}

void retained_clear(struct retained **table, struct purse *purse)
{
    purse_refund(purse, (size_t)HASH_COUNT(*table) * RETAINED_BYTES);
    struct retained *entry = *table;
    HASH_CLEAR(hh, *table);
    while (entry) {
        struct retained *next = entry->hh.next;
        free(entry);
        entry = next;
    }
}
