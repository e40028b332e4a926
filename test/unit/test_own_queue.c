#include "link/own_queue.h"
#include "unit.h"

/* A path of 40 ms that holds 40,000 bytes at its full rate. */
static duration_t length_ms(struct own_queue *queue, uint64_t bytes, double bytes_per_s, duration_t round_trip_ms)
{
    struct own_queue_reading reading = {bytes, bytes_per_s, round_trip_ms * MILLISECOND, 40 * MILLISECOND};
    return (own_queue_length(queue, &reading) + MILLISECOND / 2) / MILLISECOND;
}

TEST(test_own_bytes_beyond_the_path_are_waited_for)
{
    assert_int_equal(length_ms(&(struct own_queue){0}, 200000, 1e6, 200), 150);
}

TEST(test_slow_start_and_an_unknown_rate_are_not)
{
    assert_int_equal(length_ms(&(struct own_queue){0}, 30000, 3e5, 40), 0);
    assert_int_equal(length_ms(&(struct own_queue){0}, 30000, 0, 200), 0);
}

TEST(test_other_peoples_queue_is_not)
{
    struct own_queue queue = {0};
    assert_int_equal(length_ms(&queue, 40000, 1e6, 40), 0);
    assert_int_equal(length_ms(&queue, 40000, 2e5, 200), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_own_bytes_beyond_the_path_are_waited_for),
        cmocka_unit_test(test_slow_start_and_an_unknown_rate_are_not),
        cmocka_unit_test(test_other_peoples_queue_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
