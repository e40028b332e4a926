#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "link/meter.h"

#define BASE (50 * MILLISECOND)
#define CALM_BYTES_PER_S 2500000
#define SLOW_BYTES_PER_S 125000
#define LARGE_BYTES 1000000

static struct link_estimate link;
static struct meter meter;
static struct tcp_reading tcp;
static instant_t now, due;

static void start(void)
{
    due = meter_start(&meter, &link, &tcp, LARGE_BYTES, now);
    tcp.written_bytes += LARGE_BYTES;
}

/* Runs the link at this rate for at most so long, reading the meter whenever it asks. */
static void run(int64_t bytes_per_s, duration_t longest, uint32_t losses_per_reading)
{
    for (instant_t end = now + longest; due <= end;) {
        duration_t busy = earlier(due - now, (duration_t)(tcp.written_bytes - tcp.acked_bytes) * SECOND / bytes_per_s);
        tcp.busy += busy;
        tcp.acked_bytes =
            busy < due - now ? tcp.written_bytes : tcp.acked_bytes + (uint64_t)(busy * bytes_per_s / SECOND);
        tcp.delivered_bytes = tcp.acked_bytes;
        tcp.resent += losses_per_reading;
        now = due;
        due = meter_read(&meter, &link, &tcp, now);
    }
}

static int set_up(void **state)
{
    (void)state;
    now = 1000 * SECOND;
    link_init(&link);
    meter = (struct meter){0};
    tcp = (struct tcp_reading){.rtt = BASE, .min_rtt = BASE, .window_bytes = LARGE_BYTES};
    start();
    run(CALM_BYTES_PER_S, SECOND, 0);
    return 0;
}

static void assert_calm_at_full_rate(void)
{
    assert_false(meter_running(&meter));
    assert_false(link_congested(&link, 0, now));
    assert_in_range(link_rate_bytes_per_s(&link), CALM_BYTES_PER_S * 0.9, CALM_BYTES_PER_S * 1.1);
}

static void test_an_idle_sender_is_not_a_slow_link(void **state)
{
    (void)state;
    now += 100 * SECOND;
    start();
    run(CALM_BYTES_PER_S, SECOND, 0);
    assert_calm_at_full_rate();
}

static void test_a_pause_in_the_broker_or_the_reader_is_not_a_slow_link(void **state)
{
    (void)state;
    int readings = 0;
    start();
    for (instant_t end = now + 3600 * SECOND; due < end; readings++) {
        now = due;
        due = meter_read(&meter, &link, &tcp, now);
        assert_false(link_congested(&link, 0, now));
    }
    assert_in_range(readings, 1, 40);
    run(CALM_BYTES_PER_S, 3600 * SECOND, 0);
    assert_calm_at_full_rate();
}

static void test_a_dip_shows_in_mid_message_and_without_a_break(void **state)
{
    (void)state;
    start();
    tcp.rtt = 10 * BASE;
    run(SLOW_BYTES_PER_S, 1500 * MILLISECOND, 1);
    while (meter_running(&meter)) {
        assert_true(link_congested(&link, 0, due));
        run(SLOW_BYTES_PER_S, due - now, 1);
    }
    assert_true(link_congested(&link, 0, now));
}

static void test_loss_without_a_queue_is_how_the_link_is(void **state)
{
    (void)state;
    start();
    run(SLOW_BYTES_PER_S, 10 * SECOND, 1);
    assert_false(link_congested(&link, 0, now));
    assert_true(link_rate_bytes_per_s(&link) < CALM_BYTES_PER_S / 2.0);
}

static void test_a_probe_that_was_resent_or_met_a_shrunken_window_is_doubted_unless_there_is_a_queue(void **state)
{
    (void)state;
    meter_probe_sent(&meter, &link, &tcp, 10000, now);
    meter_read(&meter, &link, &tcp, now);
    assert_false(link.probes.chance_loss);
    tcp.resent++;
    meter_read(&meter, &link, &tcp, now);
    assert_true(link.probes.chance_loss);

    meter_probe_sent(&meter, &link, &tcp, 10000, now);
    assert_false(link.probes.chance_loss);
    tcp.window_bytes = 5000;
    meter_probe_sent(&meter, &link, &tcp, 10000, now);
    assert_true(link.probes.chance_loss);
    tcp.rtt = 3 * BASE;
    meter_read(&meter, &link, &tcp, now);
    assert_false(link.probes.chance_loss);
}

/* On a path of 40 ms, which holds 40,000 bytes at its full rate. */
static duration_t own_queue_ms(uint64_t bytes, uint64_t bytes_per_s, duration_t round_trip_ms)
{
    tcp = (struct tcp_reading){.written_bytes = bytes,
                               .bytes_per_s = bytes_per_s,
                               .rtt = round_trip_ms * MILLISECOND,
                               .min_rtt = 40 * MILLISECOND};
    return (meter_own_queue(&meter, &tcp) + MILLISECOND / 2) / MILLISECOND;
}

static void test_only_our_own_bytes_beyond_the_path_are_our_queue(void **state)
{
    (void)state;
    assert_int_equal(own_queue_ms(30000, 0, 200), 0);
    assert_int_equal(own_queue_ms(30000, 300000, 40), 0);
    assert_int_equal(own_queue_ms(200000, 1000000, 200), 150);
    assert_int_equal(own_queue_ms(40000, 200000, 200), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_an_idle_sender_is_not_a_slow_link, set_up),
        cmocka_unit_test_setup(test_a_pause_in_the_broker_or_the_reader_is_not_a_slow_link, set_up),
        cmocka_unit_test_setup(test_a_dip_shows_in_mid_message_and_without_a_break, set_up),
        cmocka_unit_test_setup(test_loss_without_a_queue_is_how_the_link_is, set_up),
        cmocka_unit_test_setup(test_a_probe_that_was_resent_or_met_a_shrunken_window_is_doubted_unless_there_is_a_queue,
                               set_up),
        cmocka_unit_test_setup(test_only_our_own_bytes_beyond_the_path_are_our_queue, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
