/* Urgent messages pass all that they are not tied to, and starve nothing. */
#include <stdlib.h>

#include "outbox/shares.h"
#include "sched/urgency.h"
#include "unit.h"

#define MESSAGES 400
#define TOPICS 8

static struct message {
    struct queue_entry entry;
    struct order_key key;
} messages[MESSAGES];

static struct order_key key_of(struct queue_entry *entry)
{
    return container_of(entry, struct message, entry)->key;
}

static bool is_free_to_go(const struct message *message)
{
    for (const struct message *other = messages; other < message; other++) {
        bool ordered = message->entry.is_will || (message->key.grouped && other->key.grouped);
        if (other->entry.waiting &&
            (other->key.topic == message->key.topic || (ordered && other->key.publisher == message->key.publisher)))
            return false;
    }
    return true;
}

static void push_at_random(struct queue *queue, struct message *message, uint64_t *seed)
{
    uint32_t topic = random_below(seed, TOPICS);
    struct message_class class = {{topic, random_below(seed, 3), topic % 4 == 0}, 100, .urgent = topic < 3};
    class.lane = !class.urgent && random_below(seed, 3) == 0 ? LANE_LARGE : LANE_SMALL;
    class.keep_newest = topic % 2 == 0;
    struct queue_arrival arrival = {&class, 0, random_below(seed, 3) > 0, random_below(seed, 20) == 0};
    message->key = class.key;
    if (class.urgent && (class.key.grouped || arrival.is_will))
        assert_true(queue_tie_all(queue, key_of));
    assert_true(queue_push(queue, &message->entry, &arrival, NULL));
}

static void check_oldest_are_offered(const struct queue *queue, int count)
{
    const struct queue_entry *urgent = NULL, *expendable = NULL;
    for (const struct message *each = messages; each < messages + count; each++) {
        const struct queue_entry *entry = &each->entry;
        if (!urgent && entry->waiting && entry->urgent && !entry->is_will && is_free_to_go(each))
            urgent = entry;
        if (!expendable && entry->waiting && entry->keep_newest && !entry->urgent && entry->needs_slot)
            expendable = entry;
    }
    /* A Will may also wait for a few of its client's later messages. */
    const struct queue_entry *next = queue_next_urgent(queue, true);
    assert_true(next == urgent || (next && next->is_will && (!urgent || next < urgent)));
    assert_ptr_equal(queue_expendable(queue, false, true), expendable);
}

TEST(test_the_oldest_urgent_message_that_is_tied_to_nothing_is_next)
{
    for (uint64_t run = 1; run <= 20; run++) {
        size_t tie_bytes = 0;
        struct queue queue = {.tie_bytes = &tie_bytes};
        uint64_t seed = run;
        for (int pushed = 0, taken = 0; taken < MESSAGES;) {
            struct queue_entry *next[] = {queue_next_urgent(&queue, true), queue_next_small(&queue, true),
                                          queue_next_large(&queue)};
            uint32_t which = random_below(&seed, 6);
            assert_true(pushed == taken || next[0] || next[1] || next[2]);
            if (which < 3 && next[which]) {
                assert_true(is_free_to_go(container_of(next[which], struct message, entry)));
                queue_take(&queue, next[which]);
                taken++;
            } else if (which >= 3 && pushed < MESSAGES) {
                push_at_random(&queue, &messages[pushed++], &seed);
            }
            check_oldest_are_offered(&queue, pushed);
        }
        assert_int_equal(tie_bytes + queue.urgent_messages, 0);
    }
}

TEST(test_a_trickle_of_tiny_alarms_holds_a_huge_message_no_longer_than_max_hold)
{
    struct queue queue = {0};
    struct urgency urgency = {0};
    struct situation at = {&queue, .settings.max_hold = 20 * SECOND, .free_slots = 1, .now = SECOND};
    struct message_class huge = {.key.topic = 1, .bytes = 100 << 20, .lane = LANE_LARGE}, tiny = {.urgent = true};
    struct queue_entry *large = &messages[0].entry, *alarm = &messages[1].entry;
    assert_true(queue_push(&queue, large, &(struct queue_arrival){&huge, .now = at.now}, NULL));
    for (instant_t until;; at.now += 10 * MILLISECOND) {
        assert_true(at.now < 30 * SECOND);
        assert_true(queue_push(&queue, alarm, &(struct queue_arrival){&tiny, .now = at.now}, NULL));
        bool yields = urgency_turn(&urgency, &at, alarm, &until) == URGENT_YIELDS;
        urgency_sent(&urgency, &queue, alarm, at.now);
        queue_take(&queue, alarm);
        if (yields)
            break;
    }
    assert_in_range(at.now, 21 * SECOND, 22 * SECOND);
    queue_take(&queue, large);
}

static enum flow_lane send_one(struct shares *shares, const size_t next_bytes[FLOW_CLASSES])
{
    enum flow_lane order[FLOW_CLASSES];
    assert_true(shares_order(shares, next_bytes, order) > 0);
    shares_charge(shares, order[0], next_bytes[order[0]]);
    return order[0];
}

TEST(test_three_floods_share_a_bridge)
{
    const size_t next_bytes[] = {[FLOW_URGENT] = 100, [FLOW_LIVE] = 300, [FLOW_BULK] = 20000};
    size_t sent_bytes[FLOW_CLASSES] = {0}, all_bytes = 0;
    struct shares shares = {0};
    while (all_bytes < 20 << 20) {
        enum flow_lane lane = send_one(&shares, next_bytes);
        /* The window is then full for a while. */
        assert_int_equal(shares_order(&shares, (size_t[FLOW_CLASSES]){0}, (enum flow_lane[FLOW_CLASSES]){0}), 0);
        sent_bytes[lane] += next_bytes[lane];
        all_bytes += next_bytes[lane];
    }
    assert_in_range(sent_bytes[FLOW_URGENT] * 100 / all_bytes, 73, 76);
    assert_in_range(sent_bytes[FLOW_LIVE] * 100 / all_bytes, 17, 20);
    assert_in_range(sent_bytes[FLOW_BULK] * 100 / all_bytes, 5, 7);
}

TEST(test_an_alarm_never_waits_for_a_turn_that_readings_have_earned)
{
    struct shares shares = {0};
    for (int i = 0; i < 2000; i++) {
        send_one(&shares, (size_t[]){[FLOW_URGENT] = 0, [FLOW_LIVE] = 1000, [FLOW_BULK] = 5000});
        enum flow_lane lane =
            send_one(&shares, (size_t[]){[FLOW_URGENT] = 100, [FLOW_LIVE] = 1000, [FLOW_BULK] = 5000});
        assert_int_equal(lane, FLOW_URGENT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_oldest_urgent_message_that_is_tied_to_nothing_is_next),
        cmocka_unit_test(test_a_trickle_of_tiny_alarms_holds_a_huge_message_no_longer_than_max_hold),
        cmocka_unit_test(test_three_floods_share_a_bridge),
        cmocka_unit_test(test_an_alarm_never_waits_for_a_turn_that_readings_have_earned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
