#include "base/rate.h"
#include "unit.h"

static void add(struct rate *rate, uint64_t bytes_per_s)
{
    rate_add(rate, (struct rate_sample){2 * bytes_per_s, 2 * SECOND});
}

TEST(test_a_sample_is_the_bytes_between_two_marks_over_the_time)
{
    struct rate rate = {0};
    rate_add(&rate, rate_between((struct rate_mark){SECOND, 500}, (struct rate_mark){1250 * MILLISECOND, 1500}));
    assert_int_equal(rate_recent(&rate), 4000);
}

TEST(test_no_time_and_a_count_that_went_back_show_no_rate)
{
    struct rate rate = {0};
    rate_add(&rate, rate_between((struct rate_mark){SECOND, 0}, (struct rate_mark){SECOND, 1500}));
    rate_add(&rate, rate_between((struct rate_mark){0, 1500}, (struct rate_mark){SECOND, 1000}));
    assert_true(rate_recent(&rate) == 0 && rate.top == 0);
}

TEST(test_a_rise_shows_at_once_and_a_fall_after_two_periods)
{
    struct rate rate = {0};
    add(&rate, 1000);
    add(&rate, 3000);
    add(&rate, 100);
    assert_int_equal(rate_recent(&rate), 3000);
    rate_begin_period(&rate);
    add(&rate, 200);
    assert_int_equal(rate_recent(&rate), 3000);
    rate_begin_period(&rate);
    add(&rate, 100);
    assert_int_equal(rate_recent(&rate), 200);
}

TEST(test_the_top_outlasts_periods_until_it_is_forgotten)
{
    struct rate rate = {0};
    for (uint64_t bytes_per_s = 5000; bytes_per_s > 0; bytes_per_s -= 1000) {
        rate_begin_period(&rate);
        add(&rate, bytes_per_s);
    }
    assert_int_equal(rate.top, 5000);
    rate_forget(&rate);
    assert_int_equal(rate.top, 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_sample_is_the_bytes_between_two_marks_over_the_time),
        cmocka_unit_test(test_no_time_and_a_count_that_went_back_show_no_rate),
        cmocka_unit_test(test_a_rise_shows_at_once_and_a_fall_after_two_periods),
        cmocka_unit_test(test_the_top_outlasts_periods_until_it_is_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
