#include "sched/choice.h"
#include "unit.h"

#define IMAGE_BYTES 20000

static struct queue queue;
static struct allowance allowance;
static struct link_estimate estimate;
static struct queue_entry entries[200];
static size_t used;
static struct situation at;

static void begin(double bytes_per_s, duration_t round_trip)
{
    while (used > 0)
        if (entries[--used].waiting)
            queue_remove(&queue, &entries[used]);
    queue = (struct queue){0};
    link_init(&estimate);
    at = (struct situation){
        .queue = &queue,
        .allowance = &allowance,
        .limits = {.window_messages = 20, .online = true},
        .link = &estimate,
        .speed = {bytes_per_s, round_trip},
        .settings = {&policy_none, .max_hold = 20 * SECOND},
        .free_slots = 20,
        .now = SECOND,
    };
}

static struct queue_entry *push(const char *topic, uint32_t bytes, int qos)
{
    struct message_class class = {{.topic = order_hash(topic)}, bytes, .lane = bytes >= IMAGE_BYTES};
    assert_true(queue_push(&queue, &entries[used], &(struct queue_arrival){&class, at.now, .needs_slot = qos}, NULL));
    return &entries[used++];
}

static struct queue_entry *chosen(void)
{
    struct choice choice = choose(&at);
    return choice.large_waits == WAIT_NONE ? choice.large : choice.small;
}

static bool alarm_passes(int images)
{
    for (int i = 0; i < images; i++)
        push("image", IMAGE_BYTES, 1);
    const struct queue_entry *alarm = push("alarm", 5, 1);
    return chosen() == alarm;
}

TEST(test_an_alarm_passes_only_what_would_take_long)
{
    begin(10e6, MILLISECOND);
    assert_false(alarm_passes(10));
    begin(10e6, MILLISECOND);
    assert_true(alarm_passes(40));
    begin(100e3, MILLISECOND);
    assert_true(alarm_passes(1));
    begin(1e9, MILLISECOND);
    assert_false(alarm_passes(150));
    begin(0, 0);
    assert_true(alarm_passes(1));
}

TEST(test_a_long_round_trip_counts_once_the_window_is_used_up)
{
    begin(1e9, 300 * MILLISECOND);
    assert_false(alarm_passes(5));
    begin(1e9, 300 * MILLISECOND);
    assert_true(alarm_passes(25));
}

TEST(test_a_fast_link_that_does_not_move_is_not_idle)
{
    begin(1e9, 0);
    push("image", IMAGE_BYTES, 1);
    const struct queue_entry *alarm = push("alarm", 5, 1);
    at.free_slots = 1;
    assert_null(chosen());
    assert_in_range(choose(&at).until, at.now + 1, at.now + SECOND / 2);
    at.now = choose(&at).until;
    assert_ptr_equal(chosen(), alarm);
}

TEST(test_nor_is_one_that_moves_too_slowly)
{
    begin(1e9, 0);
    assert_false(alarm_passes(20));
    instant_t began = at.now;
    while (chosen()->lane == LANE_LARGE) {
        queue_take(&queue, chosen());
        at.large_sent_at = at.now;
        at.now += 60 * MILLISECOND;
    }
    assert_in_range(at.now - began, 200 * MILLISECOND, 400 * MILLISECOND);
}

TEST(test_a_backlog_tries_a_new_connection_with_one_large_message)
{
    begin(1e9, 0);
    const struct queue_entry *image = push("image", IMAGE_BYTES, 1);
    push("alarm", 5, 1);
    at.connected_at = at.now += DAY;
    assert_ptr_equal(chosen(), image);
    at.first_ack_awaited = true;
    assert_null(chosen());
}

TEST(test_large_qos_0_passes_a_full_window_on_other_topics_and_starves_nothing)
{
    begin(0, 0);
    const struct queue_entry *stuck = push("a", IMAGE_BYTES, 1);
    push("a", IMAGE_BYTES, 0);
    struct queue_entry *other = push("b", IMAGE_BYTES, 0);
    at.free_slots = 0;
    assert_ptr_equal(chosen(), other);
    queue_take(&queue, other);
    assert_null(chosen());

    at.large_in_socket = true;
    at.free_slots = 1;
    at.now += DAY;
    assert_ptr_equal(chosen(), stuck);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_alarm_passes_only_what_would_take_long),
        cmocka_unit_test(test_a_long_round_trip_counts_once_the_window_is_used_up),
        cmocka_unit_test(test_a_fast_link_that_does_not_move_is_not_idle),
        cmocka_unit_test(test_nor_is_one_that_moves_too_slowly),
        cmocka_unit_test(test_a_backlog_tries_a_new_connection_with_one_large_message),
        cmocka_unit_test(test_large_qos_0_passes_a_full_window_on_other_topics_and_starves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
