/* What the segments hold, as it is kept in RAM. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/numbers.h"
#include "journal/store.h"

#define FACT_KEY_BYTES offsetof(struct journal_fact, values)
#define CHAIN_KEY_BYTES (2 * sizeof(uint64_t))
/* Malloc's share, and a hash bucket's. */
#define OVERHEAD_BYTES 32

static void *allocate(struct store *store, size_t bytes)
{
    void *block = calloc(1, bytes);
    store->memory_bytes += block ? bytes + OVERHEAD_BYTES : 0;
    return block;
}

static void *release(struct store *store, void *block, size_t bytes)
{
    store->memory_bytes -= bytes + OVERHEAD_BYTES;
    free(block);
    return NULL;
}

struct account *account_find(const struct store *store, uint64_t bridge)
{
    struct account *account;
    HASH_FIND(hh, store->accounts, &bridge, sizeof(bridge), account);
    return account;
}

struct account *account_for(struct store *store, uint64_t bridge)
{
    struct account *account = account_find(store, bridge);
    if (account || !(account = allocate(store, sizeof(*account))))
        return account;
    account->bridge = bridge;
    store->last_bridge = most(store->last_bridge, bridge);
    HASH_ADD(hh, store->accounts, bridge, sizeof(bridge), account);
    return account->hh.tbl ? account : release(store, account, sizeof(*account));
}

void account_touch(struct store *store, struct account *account)
{
    if (!account->touched)
        LL_PREPEND2(store->touched_accounts, account, next_touched);
    account->touched = true;
}

struct fact *fact_find(const struct store *store, uint64_t bridge, uint64_t kind, uint64_t key)
{
    const uint64_t wanted[] = {bridge, kind, key};
    struct fact *fact;
    HASH_FIND(hh, store->facts, wanted, FACT_KEY_BYTES, fact); // NOLINT(clang-analyzer-core.Undef*): bytewise hash
    return fact;
}

static void free_fact(struct store *store, struct account *account, struct fact *fact)
{
    HASH_DELETE(hh, store->facts, fact); // NOLINT(clang-analyzer-core.NullDereference): the table holds this fact
    DL_DELETE(account->facts, fact);     // NOLINT(clang-analyzer-core.NullDereference): the list holds it
    release(store, fact, sizeof(*fact) + fact->length + 1);
    if (!account->facts)
        account_touch(store, account);
}

void fact_remove(struct store *store, struct fact *fact)
{
    if (fact)
        free_fact(store, account_find(store, fact->fact.bridge), fact);
}

struct fact *fact_set(struct store *store, const struct journal_fact *fact, const uint8_t *text, size_t length)
{
    struct fact *old = fact_find(store, fact->bridge, fact->kind, fact->key), *kept = old;
    if (!old || old->length != length) {
        struct account *account = account_for(store, fact->bridge);
        if (!account || !(kept = allocate(store, sizeof(*kept) + length + 1)))
            return NULL;
        kept->fact = *fact;
        kept->length = length;
        HASH_ADD(hh, store->facts, fact, FACT_KEY_BYTES, kept);
        if (!kept->hh.tbl)
            return release(store, kept, sizeof(*kept) + length + 1);
        DL_APPEND(account->facts, kept);
        fact_remove(store, old);
    }
    kept->fact = *fact;
    if (length > 0)
        memcpy(kept->text, text, length);
    return kept;
}

void facts_clear(struct store *store, const struct journal_fact *pattern)
{
    struct account *account = account_find(store, pattern->bridge);
    for (struct fact *fact = account ? account->facts : NULL, *next; fact; fact = next) {
        next = fact->next;
        if ((pattern->kind == JOURNAL_ALL_FACTS || pattern->kind == fact->fact.kind) &&
            (pattern->values[0] == 0 || pattern->values[0] == fact->fact.values[0]))
            free_fact(store, account, fact);
    }
}

static void touch(struct store *store, struct chain *chain)
{
    if (!chain->touched)
        LL_PREPEND2(store->touched_chains, chain, next_touched);
    chain->touched = true;
    account_touch(store, chain->account);
}

struct chain *chain_find(const struct store *store, uint64_t bridge, uint64_t flow)
{
    const uint64_t wanted[] = {bridge, flow};
    struct chain *chain;
    HASH_FIND(hh, store->chains, wanted, CHAIN_KEY_BYTES, chain); // NOLINT(clang-analyzer-core.Undef*): bytewise hash
    return chain;
}

struct chain *chain_for(struct store *store, uint64_t bridge, uint64_t flow)
{
    struct chain *chain = chain_find(store, bridge, flow);
    struct account *account = chain ? NULL : account_for(store, bridge);
    if (!account || !(chain = allocate(store, sizeof(*chain))))
        return chain;
    *chain = (struct chain){bridge, flow, account, .index.memory_bytes = &store->memory_bytes};
    HASH_ADD(hh, store->chains, bridge, CHAIN_KEY_BYTES, chain);
    if (!chain->hh.tbl)
        return release(store, chain, sizeof(*chain));
    DL_APPEND(account->chains, chain);
    touch(store, chain);
    return chain;
}

static void count_place(struct store *store, struct chain *chain, const struct place *place, int sign)
{
    struct segment *segment = segment_at(store, place->at);
    if (!segment)
        return;
    segment->live_count += (uint64_t)sign;
    segment->live_bytes += (uint64_t)sign * place->charge;
    store->live_bytes += (uint64_t)sign * place->charge;
    chain->account->written[place->expires_at_s != 0] += (uint64_t)sign;
    store->has_dead |= segment->live_count == 0;
}

bool chain_place(struct store *store, struct chain *chain, const struct place *place)
{
    struct place old;
    bool moves = index_find(&chain->index, place->id, &old);
    if (!index_put(&chain->index, place))
        return false;
    count_place(store, chain, place, 1);
    if (moves)
        count_place(store, chain, &old, -1);
    return true;
}

struct erasure {
    struct store *store;
    struct chain *chain;
    uint64_t now_s;
    struct journal_answer *answer; /* Unless all are to go */
};

static bool goes(void *context, const struct place *place)
{
    struct erasure *erasure = context;
    struct journal_answer *answer = erasure->answer;
    if (answer && (place->expires_at_s == 0 || place->expires_at_s >= erasure->now_s)) {
        if (place->expires_at_s && (!answer->next_expiry_s || place->expires_at_s < answer->next_expiry_s))
            answer->next_expiry_s = place->expires_at_s;
        return false;
    }
    if (answer)
        gain(&answer->expired, (struct tally){1, place->body_bytes});
    count_place(erasure->store, erasure->chain, place, -1);
    erasure->chain->erased_id = most(erasure->chain->erased_id, place->id);
    touch(erasure->store, erasure->chain);
    return true;
}

void chain_erase(struct store *store, struct chain *chain, uint64_t after_id, uint64_t through_id)
{
    index_remove(&chain->index, after_id, through_id, goes, &(struct erasure){store, chain, 0, NULL});
}

void chain_expire(struct store *store, struct chain *chain, const struct journal_range *range,
                  struct journal_answer *answer)
{
    index_remove(&chain->index, range->after_id, range->through_id, goes,
                 &(struct erasure){store, chain, range->now_s, answer});
}

void store_erase(struct store *store, const struct journal_range *range)
{
    struct account *account = range->flow == JOURNAL_ALL_FLOWS ? account_find(store, range->bridge) : NULL;
    struct chain *chain = account ? account->chains : chain_find(store, range->bridge, range->flow);
    for (; chain; chain = account ? chain->next : NULL)
        chain_erase(store, chain, range->after_id, range->through_id);
}

void store_untouch(struct store *store)
{
    for (struct chain *chain; (chain = store->touched_chains);) {
        store->touched_chains = chain->next_touched;
        chain->touched = false;
        if (chain->index.count > 0)
            continue;
        HASH_DELETE(hh, store->chains, chain); // NOLINT(clang-analyzer-core.NullDereference): the table holds it
        DL_DELETE(chain->account->chains, chain);
        free(chain->found);
        release(store, chain, sizeof(*chain));
    }
    for (struct account *account; (account = store->touched_accounts);) {
        store->touched_accounts = account->next_touched;
        account->touched = false;
        account->writing[0] = account->writing[1] = 0;
        if (account->facts || account->chains)
            continue;
        HASH_DELETE(hh, store->accounts, account); // NOLINT(clang-analyzer-core.NullDereference): the table holds it
        release(store, account, sizeof(*account));
    }
}

void store_free_state(struct store *store)
{
    for (struct account *account = store->accounts; account; account = account->hh.next) {
        account_touch(store, account);
        facts_clear(store, &(struct journal_fact){.bridge = account->bridge});
        store_erase(store, &(struct journal_range){account->bridge, JOURNAL_ALL_FLOWS, .through_id = UINT64_MAX});
    }
    store_untouch(store);
}
