#include "base/heap.h"
#include "unit.h"

#define NODES 200

TEST(test_least_is_right_after_any_pushes_and_removals)
{
    struct heap heap = {0};
    struct heap_node nodes[NODES] = {0};
    bool held[NODES] = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 50000; step++) {
        uint32_t i = random_below(&seed, NODES);
        if (heap.least && random_below(&seed, 4) == 0)
            i = (uint32_t)(heap.least - nodes);
        if (held[i])
            heap_remove(&heap, &nodes[i]);
        else
            heap_push(&heap, &nodes[i], random_below(&seed, 1000));
        held[i] = !held[i];

        int64_t least = INT64_MAX;
        for (i = 0; i < NODES; i++) {
            assert_true(heap_holds(&heap, &nodes[i]) == held[i]);
            if (held[i] && nodes[i].key < least)
                least = nodes[i].key;
        }
        assert_int_equal(heap.least ? heap.least->key : INT64_MAX, least);
    }
}

TEST(test_removing_a_stranger_changes_nothing)
{
    struct heap heap = {0};
    struct heap_node member, stranger = {0};
    heap_push(&heap, &member, 5);
    heap_remove(&heap, &stranger);
    assert_ptr_equal(heap.least, &member);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_least_is_right_after_any_pushes_and_removals),
        cmocka_unit_test(test_removing_a_stranger_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
