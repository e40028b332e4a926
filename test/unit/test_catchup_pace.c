#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "catchup/pace.h"

#define FILL 10
#define PATIENCE (30 * SECOND)

static struct catchup_pace pace;
static struct catchup_source sources[100];
static struct queue {
    struct catchup_follower follower;
    char entries[10000];
    size_t head, tail;
} fast, slow;
static instant_t now;

static void settled(struct catchup_source *source)
{
    (void)source;
}

static int set_up(void **state)
{
    (void)state;
    pace = (struct catchup_pace){.patience = PATIENCE, .settled = settled};
    fast = slow = (struct queue){.follower = {.fill_records = FILL, .fill_bytes = 100000}};
    now = 0;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    catchup_pace_pass_over(&pace, &fast.follower, now);
    catchup_pace_pass_over(&pace, &slow.follower, now);
    for (size_t i = 0; i < sizeof(sources) / sizeof(sources[0]); i++) {
        if (sources[i].tickets || !catchup_pace_allows(&pace, &sources[i]))
            return 1;
    }
    return 0;
}

static void give(struct catchup_source *source, bool paced, size_t bytes, struct queue *first, struct queue *second)
{
    catchup_pace_begin(&pace, source, first->tail + 1, paced);
    catchup_pace_queued(&pace, &first->follower, &first->entries[first->tail++], bytes, now);
    if (second)
        catchup_pace_queued(&pace, &second->follower, &second->entries[second->tail++], bytes, now);
    catchup_pace_end(&pace);
}

static size_t unpack(struct catchup_source *source, struct queue *first, struct queue *second)
{
    size_t count = 0;
    for (; count < 100 && catchup_pace_allows(&pace, source); count++)
        give(source, true, 100, first, second);
    return count;
}

static void take(struct queue *queue, size_t count)
{
    while (count-- && queue->head < queue->tail)
        catchup_pace_removed(&pace, &queue->follower, &queue->entries[queue->head++], 100, CATCHUP_DELIVERED, now);
}

static void test_the_slowest_subscriber_sets_the_pace(void **state)
{
    (void)state;
    for (int round = 0; round < 500; round++) {
        now += 300 * MILLISECOND;
        unpack(sources, &fast, &slow);
        assert_in_range(slow.tail - slow.head, FILL / 2, FILL + 1);
        assert_true(catchup_pace_deadline(&pace, &slow.follower) > now);
        take(&fast, 100);
        take(&slow, 1);
    }
}

static void test_a_full_subscriber_holds_only_its_own_sources(void **state)
{
    (void)state;
    assert_int_equal(unpack(&sources[0], &slow, NULL), FILL);
    assert_int_equal(unpack(&sources[1], &fast, NULL), FILL);
}

static void test_a_crowd_of_sources_cannot_overflow_a_subscriber(void **state)
{
    (void)state;
    for (size_t i = 0; i < 100; i++)
        unpack(&sources[i], &slow, NULL);
    assert_int_equal(slow.tail, FILL * 3 / 2);
}

static void test_large_records_fill_by_their_bytes(void **state)
{
    (void)state;
    give(sources, true, 100000, &slow, NULL);
    assert_false(catchup_pace_allows(&pace, sources));
}

static void test_a_trickling_subscriber_is_passed_over_until_it_speeds_up(void **state)
{
    (void)state;
    for (unpack(sources, &slow, NULL); now < catchup_pace_deadline(&pace, &slow.follower); now += 5 * SECOND) {
        take(&slow, 1);
        unpack(sources, &slow, NULL);
        assert_true(now < 2 * PATIENCE);
    }
    catchup_pace_pass_over(&pace, &slow.follower, now);
    assert_int_equal(unpack(sources, &slow, NULL), 100);
    assert_int_equal(sources->ticket_count, 0);
    take(&slow, 100);
    assert_int_equal(unpack(sources, &slow, NULL), FILL);
}

static void test_a_quiet_subscriber_is_not_taken_for_a_slow_one(void **state)
{
    (void)state;
    for (give(sources, false, 100, &slow, NULL); now < 10 * PATIENCE; now += 10 * SECOND) {
        give(sources, false, 100, &slow, NULL);
        take(&slow, 1);
        assert_true(catchup_pace_deadline(&pace, &slow.follower) > now + 10 * SECOND);
    }
}

static void test_a_record_settles_when_its_last_subscriber_has_it(void **state)
{
    (void)state;
    for (int i = 0; i < 3 * FILL; i++)
        give(sources, false, 100, &fast, &slow);
    assert_true(catchup_pace_allows(&pace, sources));
    take(&fast, 3 * FILL);
    take(&slow, 3 * FILL - 1);
    uint64_t number = 0;
    assert_int_equal(sources->ticket_count, 1);
    catchup_pace_unsettled(sources, &number);
    assert_int_equal(number, 3 * FILL);
    catchup_pace_forget(sources);
}

static void test_only_a_record_that_nobody_kept_is_asked_for_after_a_shutdown(void **state)
{
    (void)state;
    give(sources, true, 100, &fast, &slow);
    give(sources, true, 100, &fast, &slow);
    take(&fast, 1);
    catchup_pace_removed(&pace, &fast.follower, &fast.entries[1], 100, CATCHUP_LOST, now);
    catchup_pace_removed(&pace, &slow.follower, &slow.entries[0], 100, CATCHUP_LOST, now);
    catchup_pace_removed(&pace, &slow.follower, &slow.entries[1], 100, CATCHUP_LOST, now);
    uint64_t number = 0;
    assert_int_equal(sources->ticket_count, 1);
    catchup_pace_unsettled(sources, &number);
    assert_int_equal(number, 2);
    catchup_pace_forget(sources);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_the_slowest_subscriber_sets_the_pace),
        TEST(test_a_full_subscriber_holds_only_its_own_sources),
        TEST(test_a_crowd_of_sources_cannot_overflow_a_subscriber),
        TEST(test_large_records_fill_by_their_bytes),
        TEST(test_a_trickling_subscriber_is_passed_over_until_it_speeds_up),
        TEST(test_a_quiet_subscriber_is_not_taken_for_a_slow_one),
        TEST(test_a_record_settles_when_its_last_subscriber_has_it),
        TEST(test_only_a_record_that_nobody_kept_is_asked_for_after_a_shutdown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
