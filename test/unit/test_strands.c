/* A sender and a receiver on three strands, each of which stalls at random as a lost packet would make it. */
#include "base/numbers.h"
#include "bridge_rig.h"
#include "carriage/feed.h"
#include "carriage/strand.h"

#define KB 1000
enum {
    BYTES_PER_TICK = 1250,
    WINDOW_BYTES = 32 * KB
};

struct conduit {
    struct byte_queue unsent, under_way;
    size_t credit_bytes;
    instant_t stalled_until;
};

static struct {
    struct quic_pool pool;
    struct quic_account account;
    struct strands strands;
    struct feed feed;
    struct conduit conduits[FLOW_CLASSES];
    uint8_t ahead[WIRE_AHEAD_MAX_FRAMES / 8];
    uint64_t urgent_index, overtakings;
    unsigned stall_odds;
    bool copies;
} ends;

static bool has_room(void *rig, enum flow_lane lane)
{
    return feed_has_room(&ends.feed, lane, sender_batch_bytes(&((struct rig *)rig)->sender));
}

static void disconnect(void)
{
    strands_clear(&ends.strands);
    for (struct conduit *conduit = ends.conduits; conduit < ends.conduits + FLOW_CLASSES; conduit++) {
        byte_queue_drop(&conduit->unsent, &ends.account, conduit->unsent.length);
        byte_queue_drop(&conduit->under_way, &ends.account, conduit->under_way.length);
    }
    assert_int_equal(ends.account.bytes, 0);
}

static void reconnect(struct rig *rig, unsigned stall_odds, bool copies)
{
    disconnect();
    rig_cut(rig);
    memset(&ends, 0, sizeof ends);
    ends.pool.budget_bytes = 1 << 30;
    ends.account.pool = &ends.pool;
    ends.strands.account = &ends.account;
    ends.stall_odds = stall_odds;
    ends.copies = copies;
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++)
        ends.conduits[lane].credit_bytes = WINDOW_BYTES;
    rig_connect(rig);
    order_begin_connection(&rig->sender.order, true);
    rig->sender.link_has_room = has_room;
    rig->sender.link = rig;
    rig->receiver.ahead = ends.ahead;
}

static void write_frames(struct rig *rig)
{
    static uint8_t record[STRAND_HEADER_MAX_BYTES + WIRE_FRAME_MAX_BYTES];
    for (struct wire_writer writer;
         writer = (struct wire_writer){.start = rig->frame}, sender_next(&rig->sender, &writer, rig->now);) {
        const struct frame_order *order = &rig->sender.order;
        size_t bytes = strand_put_header(record, order->after, writer.bytes);
        memcpy(record + bytes, writer.start, writer.bytes);
        assert_true(byte_queue_add(&ends.conduits[order->lane].unsent, &ends.account, record, bytes + writer.bytes));
        feed_written(&ends.feed, order->lane, bytes + writer.bytes);
        if (order->lane != FLOW_URGENT)
            continue;
        bytes = strand_put_copy_header(record, ends.urgent_index++, order->after, writer.bytes);
        memcpy(record + bytes, writer.start, writer.bytes);
        if (ends.copies && writer.bytes < KB && (ends.stall_odds == 0 || rig_random(rig, 4)))
            strands_add_copy(&ends.strands, (struct span){record, bytes + writer.bytes});
    }
}

static void carry(struct rig *rig)
{
    static const enum flow_lane by_priority[] = {FLOW_URGENT, FLOW_LIVE, FLOW_BULK};
    static uint8_t bytes[WINDOW_BYTES];
    size_t left_bytes = BYTES_PER_TICK;
    for (int i = 0; i < FLOW_CLASSES; i++) {
        enum flow_lane lane = by_priority[i];
        struct conduit *conduit = &ends.conduits[lane];
        size_t count = byte_queue_peek(&conduit->unsent, bytes, least(left_bytes, conduit->credit_bytes));
        byte_queue_drop(&conduit->unsent, &ends.account, count);
        assert_true(byte_queue_add(&conduit->under_way, &ends.account, bytes, count));
        feed_drained(&ends.feed, lane, conduit->unsent.length);
        left_bytes -= count;
        conduit->credit_bytes -= count;
        if (count && ends.stall_odds && rig_random(rig, ends.stall_odds) == 0)
            conduit->stalled_until = rig->now + (duration_t)rig_random(rig, 100 * MILLISECOND);
        if (rig->now < conduit->stalled_until)
            continue;
        count = byte_queue_peek(&conduit->under_way, bytes, sizeof bytes);
        byte_queue_drop(&conduit->under_way, &ends.account, count);
        assert_true(strands_add(&ends.strands, lane, (struct span){bytes, count}));
    }
}

static void take_frames(struct rig *rig)
{
    const char *error = NULL;
    for (size_t bytes; (bytes = strands_next(&ends.strands, rig->receiver.next_connection ? 0 : rig->receiver.received,
                                             rig->frame, &error));) {
        struct wire_frame frame;
        assert_null(wire_parse((struct span){rig->frame, bytes}, &frame));
        assert_null(receiver_take(&rig->receiver, &frame, rig->now));
        ends.overtakings += frame.number > rig->receiver.received;
    }
    assert_null(error);
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++) {
        ends.conduits[lane].credit_bytes += strands_take_credit(&ends.strands, lane);
        assert_in_range(ends.conduits[lane].credit_bytes, 0, WINDOW_BYTES);
    }
}

static void run(struct rig *rig, duration_t duration)
{
    for (instant_t end = rig->now + duration; rig->now < end; rig->now += MILLISECOND) {
        rig_commit(rig);
        receiver_settle(&rig->receiver, rig->receiver.received, rig->now);
        rig_receive(rig, &rig->back);
        write_frames(rig);
        outbox_prefetch(&rig->outbox);
        carry(rig);
        take_frames(rig);
        while (receiver_ack_due(&rig->receiver) <= rig->now) {
            struct wire_writer writer = {.start = rig->frame};
            receiver_put_ack(&rig->receiver, &writer, rig->sender.frame_max_bytes, rig->room);
            rig_send(rig, &rig->back, &writer);
        }
    }
}

static void drain(struct rig *rig)
{
    for (instant_t end = rig->now + 600 * SECOND; rig->outbox.flows; run(rig, 10 * MILLISECOND))
        assert_true(rig->now < end);
}

static void finish(struct rig *rig)
{
    drain(rig);
    disconnect();
    rig_free(rig);
}

/* The rig checks that each arrives once, whole, and in its topic's order. */
static void test_topics_keep_their_order_as_they_change_class_and_the_link_is_cut(void **state)
{
    (void)state;
    uint64_t overtakings = 0;
    for (uint64_t seed = 1; seed <= 12; seed++) {
        struct rig *rig = rig_new(seed, 1e6, 10 * MILLISECOND);
        rig->sender.fixed_batch_bytes = seed % 3 ? 0 : 2 * WINDOW_BYTES;
        reconnect(rig, 20, seed % 2);
        for (int i = 0; i < 400; i++) {
            uint32_t topic = rig_random(rig, 30) ? (uint32_t)rig_random(rig, 6) : RIG_REFUSED_TOPIC;
            uint32_t bytes = (uint32_t)rig_random(rig, rig_random(rig, 10) ? 300 : 90 * KB);
            rig_add_with(rig, topic, bytes,
                         (struct arrival){.durable = true, .urgent = rig_random(rig, 6) < 3 - topic % 4}, 0);
            run(rig, (duration_t)rig_random(rig, 20 * MILLISECOND));
            if (rig_random(rig, 100) == 0) {
                overtakings += ends.overtakings;
                reconnect(rig, 20, seed % 2);
            }
        }
        finish(rig);
    }
    assert_true(overtakings > 500);
}

static void test_a_stalled_strand_holds_up_only_its_own_class_and_a_will(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 1e6, 10 * MILLISECOND);
    reconnect(rig, 0, false);
    ends.conduits[FLOW_BULK].stalled_until = rig->now + SECOND;
    uint64_t large = rig_add(rig, 1, 11 * KB);
    run(rig, 100 * MILLISECOND);
    uint64_t small = rig_add(rig, 2, 10);
    run(rig, 10 * MILLISECOND);
    uint64_t will = rig_add_with(rig, 3, 10, (struct arrival){0}, large);
    run(rig, 100 * MILLISECOND);
    assert_true(rig->records[small].published && !rig->records[large].published && !rig->records[will].published);
    finish(rig);
}

static void test_a_copy_stands_in_for_an_urgent_frame_that_is_late(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 1e6, 10 * MILLISECOND);
    reconnect(rig, 0, true);
    ends.conduits[FLOW_URGENT].stalled_until = rig->now + SECOND;
    for (int i = 0; i < 20; i++) {
        uint64_t id = rig_add_with(rig, 1, 10, (struct arrival){.urgent = true}, 0);
        run(rig, 100 * MILLISECOND);
        assert_int_equal(rig->records[id].published, 1);
    }
    assert_int_equal(rig->received.duplicate_messages, 0);
    finish(rig);
}

static void test_bulk_keeps_its_share_under_a_flood_of_urgent_messages(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 1e6, 10 * MILLISECOND);
    reconnect(rig, 0, false);
    instant_t began_at = rig->now;
    for (uint64_t id = rig_add(rig, 1, 300 * KB); !rig->records[id].published; run(rig, MILLISECOND)) {
        rig_add_with(rig, 2, 2 * KB, (struct arrival){.urgent = true}, 0);
        assert_true(rig->now < began_at + 5 * 300 * KB / BYTES_PER_TICK * MILLISECOND);
    }
    finish(rig);
}

static void test_a_header_that_cannot_be_is_refused(void **state)
{
    (void)state;
    static const struct span headers[] = {{(const uint8_t *)"\0\0", 2},
                                          {(const uint8_t *)"\0\x81\x80\x40", 4},
                                          {(const uint8_t *)"\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80", 10}};
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++) {
        struct rig *rig = rig_new(1, 1e6, MILLISECOND);
        reconnect(rig, 0, false);
        const char *error;
        strands_add_copy(&ends.strands, headers[i]);
        assert_true(strands_add(&ends.strands, FLOW_LIVE, headers[i]));
        assert_int_equal(strands_next(&ends.strands, 0, rig->frame, &error), 0);
        assert_non_null(error);
        finish(rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_topics_keep_their_order_as_they_change_class_and_the_link_is_cut),
        cmocka_unit_test(test_a_stalled_strand_holds_up_only_its_own_class_and_a_will),
        cmocka_unit_test(test_a_copy_stands_in_for_an_urgent_frame_that_is_late),
        cmocka_unit_test(test_bulk_keeps_its_share_under_a_flood_of_urgent_messages),
        cmocka_unit_test(test_a_header_that_cannot_be_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
