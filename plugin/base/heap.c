#include "base/heap.h"

/* Joins two roots. On a tie the first stays on top. */
static struct heap_node *meld(struct heap_node *first, struct heap_node *second)
{
    if (!first || !second)
        return first ? first : second;
    struct heap_node *top = second->key < first->key ? second : first;
    struct heap_node *below = top == first ? second : first;
    below->before = top;
    below->sibling = top->child;
    if (top->child)
        top->child->before = below;
    top->child = below;
    return top;
}

static struct heap_node *take_first(struct heap_node **siblings)
{
    struct heap_node *node = *siblings;
    if (node) {
        *siblings = node->sibling;
        node->sibling = node->before = NULL;
    }
    return node;
}

/* In pairs from the left, then the pairs from the right: that order gives the logarithmic bound. */
static struct heap_node *meld_siblings(struct heap_node *siblings)
{
    struct heap_node *pairs = NULL;
    while (siblings) {
        struct heap_node *first = take_first(&siblings);
        struct heap_node *pair = meld(first, take_first(&siblings));
        pair->sibling = pairs;
        pairs = pair;
    }
    struct heap_node *root = NULL;
    while (pairs)
        root = meld(take_first(&pairs), root);
    return root;
}

void heap_push(struct heap *heap, struct heap_node *node, int64_t key)
{
    *node = (struct heap_node){.key = key};
    heap->least = meld(heap->least, node);
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (heap->least == node) {
        heap->least = NULL;
    } else if (node->before) {
        *(node->before->child == node ? &node->before->child : &node->before->sibling) = node->sibling;
        if (node->sibling)
            node->sibling->before = node->before;
    } else {
        return;
    }
    heap->least = meld(heap->least, meld_siblings(node->child));
    node->child = node->sibling = node->before = NULL;
}
