#include "quic/account.h"

#include <stdalign.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/units.h"

/* Goes before each allocation. */
struct label {
    alignas(max_align_t) size_t bytes;
};

static uint64_t eighths(const struct quic_pool *pool, unsigned count)
{
    return pool->budget_bytes / 8 * count;
}

bool quic_pool_is_short(const struct quic_pool *pool)
{
    return pool->bytes[QUIC_BUFFER] > eighths(pool, 1);
}

bool quic_pool_admits(const struct quic_pool *pool)
{
    return pool->bytes[QUIC_STATE] <= eighths(pool, 3);
}

uint64_t quic_pool_window_bytes(const struct quic_pool *pool)
{
    return least(most(pool->budget_bytes / 128, 16 * KILOBYTE), MEGABYTE);
}

uint64_t quic_pool_small_window_bytes(const struct quic_pool *pool)
{
    return quic_pool_window_bytes(pool) / 4;
}

static void change(struct quic_account *account, enum quic_use use, int64_t bytes)
{
    account->bytes += (uint64_t)bytes;
    account->pool->bytes[use] += (uint64_t)bytes;
    if (account->pool->charged_bytes)
        *account->pool->charged_bytes += (size_t)bytes;
}

bool quic_charge(struct quic_account *account, enum quic_use use, size_t bytes)
{
    const struct quic_pool *pool = account->pool;
    uint64_t total = pool->bytes[QUIC_STATE] + pool->bytes[QUIC_BUFFER] + bytes;
    if (total > eighths(pool, 6))
        return false;
    if (total > eighths(pool, 5) && account->bytes + bytes > 2 * total / most(pool->accounts, 1))
        return false;
    change(account, use, (int64_t)bytes);
    return true;
}

void quic_refund(struct quic_account *account, enum quic_use use, size_t bytes)
{
    change(account, use, -(int64_t)bytes);
}

void *quic_reallocate(struct quic_account *account, enum quic_use use, void *memory, size_t bytes)
{
    struct label *label = memory ? (struct label *)memory - 1 : NULL;
    size_t old_bytes = label ? label->bytes : 0;
    if (bytes > SIZE_MAX / 2 || !quic_charge(account, use, bytes + sizeof *label))
        return NULL;
    bytes += sizeof *label;
    label = realloc(label, bytes);
    quic_refund(account, use, label ? old_bytes : bytes);
    if (!label)
        return NULL;
    label->bytes = bytes;
    return label + 1;
}

void quic_release(struct quic_account *account, enum quic_use use, void *memory)
{
    if (!memory)
        return;
    struct label *label = (struct label *)memory - 1;
    quic_refund(account, use, label->bytes);
    free(label);
}
