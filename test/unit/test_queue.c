#include <string.h>

#include "sched/queue.h"
#include "unit.h"

enum {
    SMALL = 0,
    LARGE = 1,
    GROUP = 2,
    LATEST = 4,
    WILL = 8,
    QOS1 = 16,
};

static struct queue queue;
static struct queue_entry entries[2000];
static size_t used;
static struct order_key keys[sizeof entries / sizeof *entries];

static struct order_key key_of(struct queue_entry *entry)
{
    return keys[entry - entries];
}

static struct queue_entry *push_from(const char *publisher, const char *topic, int flags)
{
    keys[used] = (struct order_key){order_hash(topic), order_hash(publisher), flags & GROUP};
    struct message_class class = {keys[used], flags & LARGE ? 20000 : 100, flags & LARGE,
                                  .latest_only = flags & LATEST};
    struct queue_arrival arrival = {&class, (instant_t)used, flags & QOS1, flags & WILL};
    struct queue_entry *entry = &entries[used++], *old = queue_superseded(&queue, &class);
    assert_true(queue_push(&queue, entry, &arrival, old));
    if (old)
        queue_remove(&queue, old);
    return entry;
}

static struct queue_entry *push(const char *topic, int flags)
{
    return push_from("camera", topic, flags);
}

static void send_small(struct queue_entry *expected)
{
    assert_ptr_equal(queue_next_small(&queue, true), expected);
    queue_take(&queue, expected);
}

static void send_large(struct queue_entry *expected)
{
    assert_ptr_equal(queue_next_large(&queue), expected);
    queue_take(&queue, expected);
}

static void assert_empty(void)
{
    assert_int_equal(queue.load[LANE_SMALL].messages + queue.load[LANE_LARGE].messages, 0);
    for (enum tie tie = 0; tie < TIE_COUNT; tie++)
        assert_null(queue.chains[tie]);
    queue = (struct queue){0};
    used = 0;
}

TEST(test_size_decides_the_lane_unless_a_filter_does)
{
    char *urgent[] = {"alarm", "both"}, *bulk[] = {"log", "both"};
    struct class_rules rules = {.threshold_bytes = 100, .urgent = {urgent, 2}, .bulk = {bulk, 2}};
    assert_int_equal(classify(&rules, "x", "", 100).lane, LANE_SMALL);
    assert_int_equal(classify(&rules, "x", "", 101).lane, LANE_LARGE);
    assert_int_equal(classify(&rules, "alarm", "", 5000).lane, LANE_SMALL);
    assert_int_equal(classify(&rules, "log", "", 0).lane, LANE_LARGE);
    assert_int_equal(classify(&rules, "both", "", 5000).lane, LANE_SMALL);
}

TEST(test_alarm_overtakes_waiting_image_and_its_caption_does_not)
{
    struct queue_entry *image = push("cam", LARGE), *map = push("map", LARGE);
    struct queue_entry *caption = push("cam", SMALL), *alarm = push("alarm", SMALL);
    send_small(alarm);
    assert_null(queue_next_small(&queue, true));
    send_large(image);
    send_small(caption);
    send_large(map);
    assert_empty();
}

TEST(test_large_message_waits_for_an_earlier_small_one)
{
    struct queue_entry *caption = push("cam", SMALL), *image = push("cam", LARGE);
    assert_null(queue_next_large(&queue));
    send_small(caption);
    send_large(image);
    assert_empty();
}

TEST(test_keep_order_binds_one_publisher_only)
{
    struct queue_entry *birth = push_from("a", "a/birth", LARGE | GROUP), *data = push_from("a", "a/data", GROUP);
    send_small(push_from("b", "b/data", GROUP));
    send_small(push_from("a", "other", SMALL));
    send_large(birth);
    send_small(data);
    assert_empty();
}

TEST(test_will_follows_its_own_client)
{
    struct queue_entry *image = push_from("a", "cam", LARGE), *will = push_from("a", "a/state", WILL);
    send_small(push_from("b", "b/state", WILL));
    assert_null(queue_next_small(&queue, true));
    send_large(image);
    send_small(will);
    assert_empty();
}

TEST(test_replacement_keeps_the_place_and_the_waiting_time)
{
    struct queue_entry *first = push("cam", LARGE | LATEST), *map = push("map", LARGE);
    struct queue_entry *second = push("cam", LARGE | LATEST);
    assert_false(first->waiting);
    assert_int_equal(second->queued_at, first->queued_at);
    send_large(second);
    send_large(map);
    assert_empty();
}

TEST(test_copies_for_overlapping_subscriptions_are_replaced_oldest_first_and_keep_their_place)
{
    struct message_class class = {{.topic = order_hash("cam")}, 20000, LANE_LARGE, .latest_only = true};
    push("cam", LARGE | LATEST);
    assert_true(queue_push(&queue, &entries[used++], &(struct queue_arrival){.class = &class}, NULL));
    struct queue_entry *map = push("map", LARGE);
    struct queue_entry *first = push("cam", LARGE | LATEST), *second = push("cam", LARGE | LATEST);
    send_large(first);
    send_large(second);
    send_large(map);
    assert_empty();
}

TEST(test_qos_0_passes_a_full_window_on_other_topics_only)
{
    struct queue_entry *stuck = push("a", QOS1), *behind = push("a", SMALL), *free = push("b", SMALL);
    queue_let_qos0_pass(&queue, key_of);
    assert_ptr_equal(queue_next_small(&queue, false), free);
    queue_take(&queue, free);
    assert_null(queue_next_small(&queue, false));
    send_small(stuck);
    send_small(behind);
    assert_empty();
}

TEST(test_stream_of_small_messages_yields_a_share)
{
    struct queue_entry *image = push("cam", LARGE), *small = push("alarm", SMALL);
    uint64_t small_bytes = 0;
    while (!queue_large_has_turn(&queue, image, small, false)) {
        send_small(small);
        small_bytes += small->bytes;
        small = push("alarm", SMALL);
    }
    assert_in_range(small_bytes, image->bytes / 2, image->bytes);
    send_large(image);
    send_small(small);
    assert_empty();
}

TEST(test_overdue_large_messages_alternate_with_small_ones)
{
    struct queue_entry *first = push("cam", LARGE), *second = push("cam", LARGE), *early = push("alarm", SMALL);
    assert_true(queue_large_has_turn(&queue, first, early, true));
    send_large(first);
    struct queue_entry *late = push("alarm", SMALL);
    assert_false(queue_large_has_turn(&queue, second, early, true));
    send_small(early);
    assert_true(queue_large_has_turn(&queue, second, late, true));
    send_large(second);
    send_small(late);
    assert_empty();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_size_decides_the_lane_unless_a_filter_does),
        cmocka_unit_test(test_alarm_overtakes_waiting_image_and_its_caption_does_not),
        cmocka_unit_test(test_large_message_waits_for_an_earlier_small_one),
        cmocka_unit_test(test_keep_order_binds_one_publisher_only),
        cmocka_unit_test(test_will_follows_its_own_client),
        cmocka_unit_test(test_replacement_keeps_the_place_and_the_waiting_time),
        cmocka_unit_test(test_copies_for_overlapping_subscriptions_are_replaced_oldest_first_and_keep_their_place),
        cmocka_unit_test(test_qos_0_passes_a_full_window_on_other_topics_only),
        cmocka_unit_test(test_stream_of_small_messages_yields_a_share),
        cmocka_unit_test(test_overdue_large_messages_alternate_with_small_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
