/* A pairing heap whose nodes live inside their owners, so that no operation allocates or fails. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* All zero is a node that is in no heap. */
struct heap_node {
    struct heap_node *child;
    struct heap_node *sibling;
    struct heap_node *before; /* the previous sibling, or the parent */
    int64_t key;
};

struct heap {
    struct heap_node *least; /* NULL when empty */
};

/* O(1). The node must be in no heap. */
void heap_push(struct heap *heap, struct heap_node *node, int64_t key);

/* Amortised O(log n). Does nothing to a node that is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);

static inline bool heap_holds(const struct heap *heap, const struct heap_node *node)
{
    return node->before || heap->least == node;
}
