/* The limit on a site's rate, from looks at a link of 2 MB/s and 40 ms. */
#include "site/site.h"
#include "unit.h"

#define BYTES_PER_S 2e6
#define ROUND_TRIP (40 * MILLISECOND)
#define LOOK (25 * MILLISECOND)
#define BYTES_PER_LOOK 50000

static struct site_rate rate;
static struct site_width width;
static instant_t now;

static void begin(void)
{
    rate = (struct site_rate){0};
    site_width_init(&width);
    width.least_round_trip = ROUND_TRIP;
    now = SECOND;
}

static double look(uint64_t delivered_bytes, duration_t queue, bool waiting)
{
    now += LOOK;
    width.queue = queue;
    width.delivered_bytes += delivered_bytes;
    struct site_sample sample = {.delivered_bytes = delivered_bytes, .transfers = 2, .load = 2, .waiting = waiting};
    site_rate_sample(&rate, &width, &sample, now);
    return site_rate_limit(&rate, &width);
}

TEST(test_one_burst_gives_the_rate_once_it_has_met_a_queue)
{
    begin();
    look(0, 0, true);
    assert_true(look(BYTES_PER_LOOK, 0, true) == 0);
    assert_true(look(0, 0, true) == 0);
    assert_float_equal(look(0, ROUND_TRIP / 2, true), BYTES_PER_S, 1000);
}

TEST(test_limit_falls_with_our_own_queue_but_not_far)
{
    begin();
    look(0, 0, true);
    look(BYTES_PER_LOOK, ROUND_TRIP / 2, true);
    width.shared = true;
    assert_float_equal(look(BYTES_PER_LOOK, 0, true), 1.25 * BYTES_PER_S, 1000);
    assert_float_equal(look(BYTES_PER_LOOK, 30 * MILLISECOND, true), BYTES_PER_S * 60 / 70, 1000);
    assert_float_equal(look(BYTES_PER_LOOK, SECOND, true), 0.8 * BYTES_PER_S, 1000);
}

TEST(test_delay_that_was_there_before_leaves_the_rate_free_to_grow)
{
    begin();
    look(0, 3 * ROUND_TRIP, true);
    assert_true(look(BYTES_PER_LOOK, 3 * ROUND_TRIP, true) > 1.2 * BYTES_PER_S);

    begin();
    look(0, 0, true);
    look(BYTES_PER_LOOK, 0, true);
    site_rate_sample(&rate, &width, &(struct site_sample){0}, now += SECOND);
    assert_true(look(0, 3 * ROUND_TRIP, true) > 1.2 * BYTES_PER_S);
}

TEST(test_links_that_may_be_separate_are_not_limited)
{
    begin();
    look(0, 0, true);
    assert_true(look(BYTES_PER_LOOK, ROUND_TRIP, true) > 0);
    assert_true(look(BYTES_PER_LOOK, ROUND_TRIP, false) == 0);
    width.shared = true;
    width.trial_from = 2;
    assert_true(look(BYTES_PER_LOOK, ROUND_TRIP, true) == 0);
}

TEST(test_shares_follow_the_windows_and_end_with_the_transfer)
{
    struct site site;
    struct site_member fast = {0}, slow = {0};
    site_init(&site);
    site.width.shared = true;
    site.width.rate.top = BYTES_PER_S;
    site.width.round_trip = site.width.least_round_trip = ROUND_TRIP;
    site_start(&site, &fast, 1000000, 90000, SECOND);
    site_start(&site, &slow, 1000000, 10000, SECOND);
    double limit = site_rate_limit(&site.rate, &site.width);
    assert_float_equal(site_share(&site, &fast), 0.9 * limit, 1);
    assert_float_equal(site_share(&site, &slow), 0.1 * limit, 1);

    struct site_progress all_sent = {.remaining_bytes = 50000, .flight_bytes = 50000, .window_bytes = 90000};
    site_report(&site, &fast, &all_sent, SECOND);
    site_report(&site, &slow, &(struct site_progress){.remaining_bytes = 1000000, .window_bytes = 10000}, SECOND);
    site_review(&site, SECOND);
    assert_float_equal(site_share(&site, &slow), limit, 1);

    site_report(&site, &fast, &(struct site_progress){0}, SECOND);
    assert_true(site_share(&site, &fast) == 0);
}

TEST(test_a_rate_from_an_outage_leaves_two_segments_for_each_round_trip)
{
    struct site site;
    struct site_member member = {0};
    site_init(&site);
    site.width.shared = true;
    site.width.rate.top = 50;
    site.width.round_trip = site.width.least_round_trip = ROUND_TRIP;
    site_start(&site, &member, 1000000, 10000, SECOND);
    assert_float_equal(site_share(&site, &member), 2 * 1448 / 0.04, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_burst_gives_the_rate_once_it_has_met_a_queue),
        cmocka_unit_test(test_limit_falls_with_our_own_queue_but_not_far),
        cmocka_unit_test(test_delay_that_was_there_before_leaves_the_rate_free_to_grow),
        cmocka_unit_test(test_links_that_may_be_separate_are_not_limited),
        cmocka_unit_test(test_shares_follow_the_windows_and_end_with_the_transfer),
        cmocka_unit_test(test_a_rate_from_an_outage_leaves_two_segments_for_each_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
