#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "link/prober.h"

#define THRESHOLD (100 * MILLISECOND)

static struct link_estimate link;
static struct prober prober;
static instant_t now;

static int set_up(void **state)
{
    (void)state;
    now = 1000 * SECOND;
    link_init(&link);
    prober_stop(&prober);
    prober_start(&prober, now);
    return 0;
}

static instant_t due(void)
{
    return prober_due(&prober, &link, SECOND);
}

/* Answers probes until no more is due, and counts them. */
static int run_out(void)
{
    int count = 0;
    for (; due() != NEVER; count++) {
        now = due();
        prober_sent(&prober, now);
        link_probe_acked(&link, now, 10000, THRESHOLD / 2);
        prober_acked(&prober);
    }
    return count;
}

static void test_the_first_probe_is_due_on_subscribing(void **state)
{
    (void)state;
    assert_int_equal(due(), now);
}

static void test_one_probe_is_outstanding_at_a_time(void **state)
{
    (void)state;
    prober_sent(&prober, now);
    prober_start(&prober, now);
    prober_saw_large(&prober, now + 100 * SECOND);
    assert_int_equal(due(), NEVER);
    prober_acked(&prober);
    assert_int_equal(due(), now + SECOND);
}

static void test_probes_stop_once_the_calm_round_trip_is_known(void **state)
{
    (void)state;
    assert_int_equal(run_out(), PROBER_LEARNING_PROBES);
}

static void test_probes_go_on_for_a_minute_after_a_large_message(void **state)
{
    (void)state;
    prober_saw_large(&prober, now);
    assert_true(prober_awaited_until(&prober, THRESHOLD) <= now);
    assert_int_equal(run_out(), 61);
}

static void test_a_large_message_restarts_probes_and_waits_for_the_answer(void **state)
{
    (void)state;
    run_out();
    instant_t arrived = now += 100 * SECOND;
    prober_saw_large(&prober, now);
    assert_int_equal(due(), now);
    prober_sent(&prober, now);
    prober_saw_large(&prober, now += MILLISECOND);
    assert_int_equal(prober_awaited_until(&prober, THRESHOLD), arrived + THRESHOLD);
    prober_acked(&prober);
    assert_true(prober_awaited_until(&prober, THRESHOLD) <= now);
}

static void test_a_stopped_prober_ignores_large_messages(void **state)
{
    (void)state;
    prober_stop(&prober);
    prober_saw_large(&prober, now);
    assert_int_equal(due(), NEVER);
    assert_true(prober_awaited_until(&prober, THRESHOLD) <= now);
}

static void test_a_thin_link_is_probed_less_often_until_it_is_congested(void **state)
{
    (void)state;
    assert_int_equal(prober_thrifty_interval(&link, SECOND), SECOND);
    link_transferred(&link, now, (struct rate_sample){1000000, 10 * SECOND});
    assert_in_range(prober_thrifty_interval(&link, SECOND), 4 * SECOND, 5 * SECOND);
    link_transferred(&link, now, (struct rate_sample){100000, 10 * SECOND});
    assert_int_equal(prober_thrifty_interval(&link, SECOND), SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_the_first_probe_is_due_on_subscribing, set_up),
        cmocka_unit_test_setup(test_one_probe_is_outstanding_at_a_time, set_up),
        cmocka_unit_test_setup(test_probes_stop_once_the_calm_round_trip_is_known, set_up),
        cmocka_unit_test_setup(test_probes_go_on_for_a_minute_after_a_large_message, set_up),
        cmocka_unit_test_setup(test_a_large_message_restarts_probes_and_waits_for_the_answer, set_up),
        cmocka_unit_test_setup(test_a_stopped_prober_ignores_large_messages, set_up),
        cmocka_unit_test_setup(test_a_thin_link_is_probed_less_often_until_it_is_congested, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
