#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "link/estimate.h"
#include "sim/random.h"

/* 20 Mbit/s and 25 ms each way. */
#define BASE (50 * MILLISECOND)
#define BYTES_PER_S 2500000
#define PROBE_BYTES 10000
#define CALM_PROBE (54 * MILLISECOND)
#define LARGE_BYTES 1000000
#define CALM_TRANSFER (400 * MILLISECOND)

#define assert_near(value, expected) assert_in_range(value, (expected)*95 / 100, (expected)*105 / 100)

static struct link_estimate link;
static instant_t now;

static void probe(duration_t round_trip, bool chance_loss)
{
    now += SECOND;
    link_probe_sent(&link, now - round_trip);
    link_probe_chance_loss(&link, chance_loss);
    link_probe_acked(&link, now, PROBE_BYTES, round_trip);
}

static void probes(int count, duration_t round_trip)
{
    while (count-- > 0)
        probe(round_trip, false);
}

static void acks(int count, duration_t round_trip)
{
    while (count-- > 0)
        link_acked(&link, now += 100 * MILLISECOND, 100, round_trip);
}

static void transfer(uint64_t bytes, duration_t elapsed)
{
    link_transferred(&link, now += elapsed, (struct rate_sample){bytes, elapsed});
}

static bool congested(void)
{
    return link_congested(&link, 0, now);
}

static int set_up(void **state)
{
    (void)state;
    now = 1000 * SECOND;
    link_init(&link);
    link_path_rtt(&link, BASE);
    acks(50, BASE);
    for (int i = 0; i < 10; i++)
        transfer(LARGE_BYTES, CALM_TRANSFER);
    return 0;
}

static void test_a_new_link_is_calm_and_unknown(void **state)
{
    (void)state;
    link_init(&link);
    assert_false(congested());
    assert_int_equal(link_round_trip(&link, LARGE_BYTES), 0);
    assert_true(link_rate_bytes_per_s(&link) == 0);
    assert_true(link_timeout(&link, 1) >= SECOND);
}

static void test_round_trip_is_linear_in_size(void **state)
{
    (void)state;
    assert_near(link_round_trip(&link, 0), BASE);
    assert_near(link_round_trip(&link, 10 * LARGE_BYTES), BASE + 10 * CALM_TRANSFER);
    assert_near(link_rate_bytes_per_s(&link), BYTES_PER_S);
}

static void test_acks_alone_give_both_terms(void **state)
{
    (void)state;
    link_init(&link);
    acks(10, BASE);
    link_acked(&link, now, LARGE_BYTES, BASE + CALM_TRANSFER);
    assert_near(link_round_trip(&link, LARGE_BYTES / 2), BASE + CALM_TRANSFER / 2);
}

static void test_timeout_is_above_the_round_trip_and_has_no_floor_of_a_second(void **state)
{
    (void)state;
    assert_in_range(link_timeout(&link, 100), BASE, 2 * BASE);
    assert_in_range(link_timeout(&link, LARGE_BYTES), BASE + CALM_TRANSFER, 3 * CALM_TRANSFER);
    transfer(LARGE_BYTES, 8 * SECOND);
    assert_true(link_timeout(&link, LARGE_BYTES) > 8 * SECOND);
}

static void test_threshold_is_at_least_20_ms_above_the_calm_mean(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    assert_near(link_threshold(&link, 0), CALM_PROBE + 20 * MILLISECOND);
    assert_int_equal(link_threshold(&link, SECOND), SECOND);
}

static void test_threshold_is_four_deviations_above_a_jittery_mean(void **state)
{
    (void)state;
    for (int i = 0; i < 50; i++) {
        probes(1, 350 * MILLISECOND);
        probes(1, 250 * MILLISECOND);
    }
    assert_near(link_threshold(&link, 0), 500 * MILLISECOND);
}

static void test_congestion_does_not_drag_the_threshold_up(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    duration_t threshold = link_threshold(&link, 0);
    for (int lossy = 0; lossy < 2; lossy++) {
        for (int i = 0; i < 30; i++)
            probe(2 * SECOND, lossy);
        assert_true(congested());
        assert_int_equal(link_threshold(&link, 0), threshold);
        probes(1, CALM_PROBE);
        assert_false(congested());
        threshold = link_threshold(&link, 0);
    }
}

static void test_a_link_first_seen_congested_learns_its_calm(void **state)
{
    (void)state;
    probes(10, SECOND);
    probes(60, CALM_PROBE);
    probes(1, 300 * MILLISECOND);
    assert_true(congested());
}

static void test_a_slow_probe_with_prompt_acks_is_a_lack_of_rate(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    probes(1, BASE + 80 * MILLISECOND);
    assert_near(link_round_trip_now(&link, LARGE_BYTES, now), 8 * SECOND);
}

static void test_a_slow_probe_with_slow_acks_is_a_queue(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    probes(1, CALM_PROBE + 80 * MILLISECOND);
    acks(15, BASE + 80 * MILLISECOND);
    assert_in_range(link_round_trip_now(&link, LARGE_BYTES, now), BASE + CALM_TRANSFER, 4 * CALM_TRANSFER);
}

static void test_a_queue_that_loses_packets_throttles_tcp(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    probes(1, 250 * MILLISECOND);
    acks(15, 250 * MILLISECOND);
    link_spell_losses(&link, 1, 20);
    assert_true(link_round_trip_now(&link, LARGE_BYTES, now) < 3 * SECOND);
    link_spell_losses(&link, 5, 100);
    assert_near(link_round_trip_now(&link, LARGE_BYTES, now), 28 * SECOND);
}

static void test_chance_loss_is_not_congestion(void **state)
{
    (void)state;
    uint64_t random = 1;
    probes(5, CALM_PROBE);
    for (int i = 0, run = 0; i < 1000; i++) {
        run = random_unit(&random) < 0.3 ? run + 1 : 0;
        probe(CALM_PROBE + (run ? BASE : 0), run);
        assert_true(run < 4 ? !congested() : link_merely_lossy(&link, now) || !congested());
    }
    probes(1, CALM_PROBE);
    link_transferred_as_usual(&link, (struct rate_sample){LARGE_BYTES, 20 * CALM_TRANSFER});
    assert_false(congested());
}

static void test_our_own_queue_is_not_congestion(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    link_probe_sent(&link, now);
    link_probe_behind(&link, LARGE_BYTES);
    now += CALM_PROBE + CALM_TRANSFER;
    assert_false(congested());
    link_probe_acked(&link, now, PROBE_BYTES, CALM_PROBE + CALM_TRANSFER);
    assert_false(congested());
    assert_near(link_latest(&link, now), CALM_PROBE);
    assert_near(link_threshold(&link, 0), CALM_PROBE + 20 * MILLISECOND);
}

static void test_a_probe_far_slower_than_our_queue_is_congestion(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    link_probe_sent(&link, now);
    link_probe_behind(&link, LARGE_BYTES);
    link_probe_acked(&link, now += 8 * SECOND, PROBE_BYTES, 8 * SECOND);
    assert_true(congested());
}

static void test_a_stall_in_the_broker_is_not_congestion(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    link_probe_sent(&link, now);
    now += 5 * SECOND;
    assert_true(congested());
    link_probe_excuse(&link, 5 * SECOND);
    assert_false(congested());
    link_probe_acked(&link, now, PROBE_BYTES, 5 * SECOND);
    assert_false(congested());
}

static void test_only_a_standing_delay_of_acks_is_congestion(void **state)
{
    (void)state;
    acks(1, 3 * SECOND);
    assert_false(congested());
    acks(15, SECOND);
    assert_true(congested());
    acks(1, BASE);
    assert_false(congested());
}

static void test_evidence_from_ordinary_traffic_grows_old(void **state)
{
    (void)state;
    acks(15, SECOND);
    transfer(LARGE_BYTES / 4, 2 * SECOND);
    while (link_stale_at(&link, now) != NEVER) {
        assert_true(congested());
        now = link_stale_at(&link, now);
    }
    assert_false(congested());
    assert_int_equal(link_latest(&link, now), 0);
}

static void test_slow_start_is_not_congestion(void **state)
{
    (void)state;
    transfer(50000, 3 * BASE);
    assert_false(congested());
}

static void test_a_calm_transfer_ends_a_spell(void **state)
{
    (void)state;
    transfer(LARGE_BYTES, 8 * SECOND);
    assert_true(congested());
    assert_near(link_rate_bytes_per_s(&link), BYTES_PER_S);
    transfer(LARGE_BYTES, CALM_TRANSFER);
    assert_false(congested());
}

static void test_a_rate_that_stays_low_is_the_new_normal(void **state)
{
    (void)state;
    for (int i = 0; i < 7; i++)
        transfer(LARGE_BYTES, 8 * SECOND);
    assert_false(congested());
    assert_near(link_rate_bytes_per_s(&link), LARGE_BYTES / 8);
}

static void test_ending_probes_forgets_their_verdict(void **state)
{
    (void)state;
    probes(30, CALM_PROBE);
    probes(3, SECOND);
    link_probe_sent(&link, now);
    link_probes_ended(&link);
    now += 10 * SECOND;
    assert_false(congested());
}

static void test_acks_from_far_beyond_the_tcp_peer_show_a_proxy(void **state)
{
    (void)state;
    assert_false(link_beyond_tcp(&link));
    link_path_rtt(&link, MILLISECOND);
    assert_true(link_beyond_tcp(&link));
}

/* Anything from nothing to `most`, with every order of magnitude as likely as the next. */
static uint64_t any_up_to(uint64_t *random, uint64_t most)
{
    return most >> (int)random_between(random, 0, 36);
}

static void any_sample(uint64_t *random)
{
    uint32_t bytes = (uint32_t)any_up_to(random, UINT32_MAX);
    duration_t time = (duration_t)any_up_to(random, 3600 * SECOND);
    double choice = random_between(random, 0, 8);

    now += (duration_t)any_up_to(random, 100 * SECOND);
    if (choice < 2)
        link_acked(&link, now, bytes, time);
    else if (choice < 4)
        link_probe_acked(&link, now, bytes, time);
    else if (choice < 5)
        link_transferred(&link, now, (struct rate_sample){bytes, time});
    else if (choice < 6)
        link_probe_sent(&link, now);
    else if (choice < 7)
        link_probe_behind(&link, bytes);
    else
        link_probes_ended(&link);
}

static void test_any_samples_leave_the_estimate_sane(void **state)
{
    (void)state;
    uint64_t random = 7;
    for (int step = 0; step < 100000; step++) {
        any_sample(&random);
        assert_in_range(link_round_trip(&link, 1000), 0, link_round_trip(&link, LARGE_BYTES));
        assert_in_range(link_timeout(&link, UINT32_MAX), 1, NEVER / 1000);
        assert_in_range(link_extra_latency(&link, UINT32_MAX, now), 0, NEVER / 1000);
        assert_true(link_threshold(&link, 0) >= LINK_MARGIN);
        assert_true(link_stale_at(&link, now) > now);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_new_link_is_calm_and_unknown, set_up),
        cmocka_unit_test_setup(test_round_trip_is_linear_in_size, set_up),
        cmocka_unit_test_setup(test_acks_alone_give_both_terms, set_up),
        cmocka_unit_test_setup(test_timeout_is_above_the_round_trip_and_has_no_floor_of_a_second, set_up),
        cmocka_unit_test_setup(test_threshold_is_at_least_20_ms_above_the_calm_mean, set_up),
        cmocka_unit_test_setup(test_threshold_is_four_deviations_above_a_jittery_mean, set_up),
        cmocka_unit_test_setup(test_congestion_does_not_drag_the_threshold_up, set_up),
        cmocka_unit_test_setup(test_a_link_first_seen_congested_learns_its_calm, set_up),
        cmocka_unit_test_setup(test_a_slow_probe_with_prompt_acks_is_a_lack_of_rate, set_up),
        cmocka_unit_test_setup(test_a_slow_probe_with_slow_acks_is_a_queue, set_up),
        cmocka_unit_test_setup(test_a_queue_that_loses_packets_throttles_tcp, set_up),
        cmocka_unit_test_setup(test_chance_loss_is_not_congestion, set_up),
        cmocka_unit_test_setup(test_our_own_queue_is_not_congestion, set_up),
        cmocka_unit_test_setup(test_a_probe_far_slower_than_our_queue_is_congestion, set_up),
        cmocka_unit_test_setup(test_a_stall_in_the_broker_is_not_congestion, set_up),
        cmocka_unit_test_setup(test_only_a_standing_delay_of_acks_is_congestion, set_up),
        cmocka_unit_test_setup(test_evidence_from_ordinary_traffic_grows_old, set_up),
        cmocka_unit_test_setup(test_slow_start_is_not_congestion, set_up),
        cmocka_unit_test_setup(test_a_calm_transfer_ends_a_spell, set_up),
        cmocka_unit_test_setup(test_a_rate_that_stays_low_is_the_new_normal, set_up),
        cmocka_unit_test_setup(test_ending_probes_forgets_their_verdict, set_up),
        cmocka_unit_test_setup(test_acks_from_far_beyond_the_tcp_peer_show_a_proxy, set_up),
        cmocka_unit_test_setup(test_any_samples_leave_the_estimate_sane, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
