#include "congestion/gate.h"
#include "dial/fallback.h"
#include "unit.h"

TEST(test_quic_and_tcp_take_turns_while_neither_works)
{
    struct fallback fallback = {0};
    for (int attempt = 0; attempt < 10; attempt++) {
        assert_false(fallback_dial(&fallback));
        fallback_quic_failed(&fallback, 0);
        assert_true(fallback_dial(&fallback));
        assert_in_range(fallback.pause, SECOND, 5 * SECOND);
    }
}

TEST(test_tcp_that_works_is_kept_across_cuts_and_probes_grow_rare)
{
    struct fallback fallback = {0};
    fallback_quic_failed(&fallback, 0);
    for (int cut = 0; cut < 20; cut++) {
        assert_true(fallback_dial(&fallback));
        fallback_tcp_connected(&fallback);
        fallback_probe_failed(&fallback);
    }
    assert_int_equal(fallback.pause, 300 * SECOND);
    fallback_quic_works(&fallback);
    assert_false(fallback_dial(&fallback));
}

TEST(test_a_firewall_that_passes_only_handshakes_does_not_keep_the_bridge_changing)
{
    struct fallback fallback = {0};
    for (int round = 0; round < 10; round++) {
        fallback_quic_failed(&fallback, SECOND);
        assert_true(fallback_dial(&fallback));
        fallback_tcp_connected(&fallback);
        fallback_quic_works(&fallback);
    }
    assert_int_equal(fallback.pause, 3600 * SECOND);
    fallback_probe_failed(&fallback);
    assert_int_equal(fallback.pause, 3600 * SECOND);
    fallback_quic_failed(&fallback, 3600 * SECOND);
    assert_int_equal(fallback.pause, 0);
}

static bool is_taken_for_chance(uint32_t one_in, duration_t queue)
{
    struct gate gate = {0};
    bool seen = false;
    for (uint32_t segments = 10; segments < 50000; segments += 10)
        seen |= gate_sees_chance_loss(&gate, &(struct gate_reading){segments, segments / one_in,
                                                                    .round_trip = 80 * MILLISECOND + queue,
                                                                    .least_round_trip = 80 * MILLISECOND});
    return seen;
}

TEST(test_only_frequent_loss_with_no_queue_calls_for_bbr)
{
    assert_true(is_taken_for_chance(100, 5 * MILLISECOND));
    assert_false(is_taken_for_chance(100, 80 * MILLISECOND));
    assert_false(is_taken_for_chance(2000, 0));
}

TEST(test_the_gate_follows_a_route_that_has_grown_longer)
{
    struct gate gate = {0};
    struct gate_reading reading = {.flight_bytes = 300000,
                                   .delivery_bytes_per_s = 1000000,
                                   .round_trip = 300 * MILLISECOND,
                                   .least_round_trip = 100 * MILLISECOND};
    assert_true(gate_wait(&gate, &reading, 100 * SECOND) > 0);
    for (instant_t now = 100 * SECOND; now < 130 * SECOND; now += SECOND)
        gate_wait(&gate, &reading, now);
    assert_int_equal(gate_wait(&gate, &reading, 130 * SECOND), 0);
}

/* The gate's pace as a share of the link's rate, after ten seconds of sending one segment in so many again. */
static double pace_after(struct gate *gate, struct gate_reading *reading, instant_t *now, uint32_t one_in)
{
    for (int i = 0; i < 20; i++) {
        reading->segments += 600;
        reading->retransmits += 600 / one_in;
        gate_wait(gate, reading, *now += SECOND / 2);
    }
    return gate_pace_bytes_per_s(gate) / (double)reading->delivery_bytes_per_s;
}

TEST(test_the_gate_paces_bbr_only_once_it_overflows_a_buffer)
{
    struct gate gate = {.chance = 0.03};
    struct gate_reading reading = {
        .delivery_bytes_per_s = 2000000, .round_trip = 100 * MILLISECOND, .least_round_trip = 100 * MILLISECOND};
    instant_t now = 0;
    assert_true(pace_after(&gate, &reading, &now, 30) == 0);
    double cautious = pace_after(&gate, &reading, &now, 4);
    assert_true(cautious > 1 && cautious < 1.15);
    for (int i = 0; i < 3; i++)
        pace_after(&gate, &reading, &now, 30);
    assert_true(pace_after(&gate, &reading, &now, 30) > 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_quic_and_tcp_take_turns_while_neither_works),
        cmocka_unit_test(test_tcp_that_works_is_kept_across_cuts_and_probes_grow_rare),
        cmocka_unit_test(test_a_firewall_that_passes_only_handshakes_does_not_keep_the_bridge_changing),
        cmocka_unit_test(test_only_frequent_loss_with_no_queue_calls_for_bbr),
        cmocka_unit_test(test_the_gate_follows_a_route_that_has_grown_longer),
        cmocka_unit_test(test_the_gate_paces_bbr_only_once_it_overflows_a_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
