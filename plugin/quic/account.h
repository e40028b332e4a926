/*
 * What QUIC connections take of the memory budget. TCP keeps as much in the kernel.
 *
 * Each byte is charged before it is allocated: to its connection's account, and so to the pool. In eighths of the
 * budget:
 *
 *   buffers past 1   memory is short: a connection keeps little in flight, and one that is not read takes in no more
 *   state past 3     no new connection is accepted
 *   all past 5       a connection that has over twice the mean can allocate no more, which closes it
 *   all past 6       nor can any other
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum quic_use {
    QUIC_STATE,  /* Keys, packets in flight, and what has come out of order */
    QUIC_BUFFER, /* Streams' bytes: unread, unsent or unacknowledged */
    QUIC_USES,
};

struct quic_pool {
    uint64_t budget_bytes;
    size_t *charged_bytes; /* If set, it follows the sum */
    uint64_t bytes[QUIC_USES];
    uint64_t accounts;
};

struct quic_account {
    struct quic_pool *pool;
    uint64_t bytes;
};

bool quic_pool_is_short(const struct quic_pool *pool);
bool quic_pool_admits(const struct quic_pool *pool);
/* What a peer may send ahead on a new stream. */
uint64_t quic_pool_window_bytes(const struct quic_pool *pool);
/* The same for a client's many streams, which wait for each other. */
uint64_t quic_pool_small_window_bytes(const struct quic_pool *pool);

/* For memory that a library allocates itself. */
bool quic_charge(struct quic_account *account, enum quic_use use, size_t bytes);
void quic_refund(struct quic_account *account, enum quic_use use, size_t bytes);

/* As realloc(), from NULL too. Returns NULL if it is refused. */
void *quic_reallocate(struct quic_account *account, enum quic_use use, void *memory, size_t bytes);
void quic_release(struct quic_account *account, enum quic_use use, void *memory);
