/* A queue of bytes, which keep their addresses until they are dropped. All zero is an empty one. */
#pragma once

#include "quic/account.h"

struct byte_run {
    struct byte_run *next;
    uint32_t start, end, capacity;
    uint8_t bytes[];
};

struct byte_queue {
    struct byte_run *first, *last;
    size_t length;
};

/* On failure nothing has changed. */
bool byte_queue_add(struct byte_queue *queue, struct quic_account *account, const void *bytes, size_t length);
/* Copies up to `length` bytes from the front, and returns how many. */
size_t byte_queue_peek(const struct byte_queue *queue, void *bytes, size_t length);
void byte_queue_drop(struct byte_queue *queue, struct quic_account *account, size_t length);
