#include "memory/ack_gate.h"
#include "unit.h"

static void test_order_survives_wrapping_and_growing(void **state)
{
    (void)state;
    struct ack_gate gate = {0};
    uint16_t pushed = 0, popped = 0;
    for (int round = 1; round < 60; round++) {
        for (int i = 0; i < round + 3; i++)
            assert_true(ack_gate_push(&gate, (struct ack){.packet_id = ++pushed}));
        for (int i = 0; i < round; i++) {
            assert_int_equal(ack_gate_next(&gate, 0)->packet_id, ++popped);
            ack_gate_pop(&gate);
        }
    }
    assert_int_equal(gate.count, pushed - popped);
    ack_gate_clear(&gate);
    assert_null(ack_gate_next(&gate, 0));
}

static void test_an_ack_that_awaits_a_commit_holds_those_behind_it(void **state)
{
    (void)state;
    struct ack_gate gate = {0};
    assert_true(ack_gate_push(&gate, (struct ack){.commit = 2, .packet_id = 1}));
    assert_true(ack_gate_push(&gate, (struct ack){.packet_id = 2}));
    assert_null(ack_gate_next(&gate, 1));
    assert_int_equal(ack_gate_next(&gate, 2)->packet_id, 1);
    ack_gate_clear(&gate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_order_survives_wrapping_and_growing),
        cmocka_unit_test(test_an_ack_that_awaits_a_commit_holds_those_behind_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
