#include "bridge_rig.h"

#define KB 1000
#define MB 1000000
#define MBIT 125000.0

static duration_t latency(const struct rig *rig, uint64_t id)
{
    assert_int_equal(rig->records[id].published, 1);
    return rig->records[id].published_at - rig->records[id].added_at;
}

/* Publishes an alarm every 100 ms until the message has crossed, and returns the longest that one took. */
static duration_t worst_alarm_until(struct rig *rig, uint64_t id)
{
    uint64_t first = rig->next_id;
    while (!rig->records[id].published) {
        rig_add(rig, 0, 100);
        rig_run(rig, 100 * MILLISECOND);
    }
    rig_drain(rig);
    duration_t worst = 0;
    for (uint64_t alarm = first; alarm < rig->next_id; alarm++)
        worst = later(worst, latency(rig, alarm));
    return worst;
}

static void test_a_large_message_fills_any_link_and_alarms_pass_it(void **state)
{
    (void)state;
    const struct {
        double rate_bytes_per_s;
        duration_t delay;
    } links[] = {{0.064 * MBIT, 150 * MILLISECOND},
                 {1.5 * MBIT, 600 * MILLISECOND},
                 {2 * MBIT, 100 * MILLISECOND},
                 {20 * MBIT, 25 * MILLISECOND},
                 {5 * MBIT, MILLISECOND}};
    for (size_t i = 0; i < sizeof(links) / sizeof(*links); i++) {
        struct rig *rig = rig_new(1, links[i].rate_bytes_per_s, links[i].delay);
        duration_t ideal = 5 * SECOND + 150 * links[i].delay;
        rig_connect(rig);
        uint64_t id = rig_add(rig, 1, (uint32_t)(links[i].rate_bytes_per_s * to_seconds(ideal)));
        duration_t first_window = from_seconds(16 * KB / links[i].rate_bytes_per_s);
        assert_in_range(worst_alarm_until(rig, id), 0, 5 * links[i].delay + first_window + 60 * MILLISECOND);
        double alarm_share = 1500 / links[i].rate_bytes_per_s;
        assert_in_range(latency(rig, id), ideal, (double)ideal * (1.12 + 2 * alarm_share));
        rig_free(rig);
    }
}

static void test_the_window_follows_a_link_that_changes(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 20 * MBIT, 25 * MILLISECOND);
    rig_connect(rig);
    rig_add(rig, 1, 40 * MB);
    rig_run(rig, 3 * SECOND);
    rig->rate_bytes_per_s = MBIT;
    rig_run(rig, 10 * SECOND);
    uint64_t alarm = rig_add(rig, 0, 100);
    rig_run(rig, SECOND);
    assert_in_range(latency(rig, alarm), 0, 150 * MILLISECOND);

    rig->rate_bytes_per_s = 10 * MBIT;
    rig->delay = 150 * MILLISECOND;
    rig_run(rig, 25 * SECOND);
    uint64_t before = rig->crossed_bytes;
    rig_run(rig, 5 * SECOND);
    assert_true((double)(rig->crossed_bytes - before) > 0.9 * 5 * 10 * MBIT);
    rig_free(rig);
}

static void test_a_slow_link_is_noticed_though_the_socket_fills_before_the_window(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 400 * MBIT, 5 * MILLISECOND);
    rig->socket_bytes = 100 * KB;
    rig_connect(rig);
    rig_add(rig, 1, 20 * MB);
    rig_run(rig, 250 * MILLISECOND);
    rig->rate_bytes_per_s = 4 * MBIT;
    rig_run(rig, 10 * SECOND);
    assert_in_range(pacer_rate_bytes_per_s(&rig->sender.pacer), 3.8 * MBIT, 4.2 * MBIT);
    uint64_t alarm = rig_add(rig, 0, 100);
    rig_run(rig, SECOND);
    assert_in_range(latency(rig, alarm), 0, 100 * MILLISECOND);
    rig->rate_bytes_per_s = 400 * MBIT;
    rig_free(rig);
}

static void test_cuts_and_kills_do_not_restart_a_large_message(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 2 * MBIT, 100 * MILLISECOND);
    uint64_t id = rig_add(rig, 1, 4 * MB);
    rig_commit(rig);
    for (int cuts = 0; !rig->records[id].published; cuts++) {
        assert_true(cuts < 20);
        rig_connect(rig);
        rig_run(rig, 2 * SECOND);
        rig_add(rig, 1, 10);
        (cuts % 2 ? rig_kill : rig_cut)(rig);
    }
    assert_in_range(rig->crossed_bytes, 4 * MB, 4 * MB + 4 * MB / 50);
    assert_true(rig->sent.resumes >= 8);
    rig_connect(rig);
    rig_free(rig);
}

static void test_a_quiet_topic_is_soon_live_after_an_outage(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 20 * MBIT, 25 * MILLISECOND);
    for (int i = 0; i < 10000; i++) {
        rig_add(rig, i % 100 ? 1 : 0, i % 100 ? KB : 100);
        rig_add(rig, 2, 10);
    }
    uint64_t last = rig_add(rig, 1, KB);
    rig_commit(rig);
    assert_int_equal(rig->body_bytes, 0);
    rig_connect(rig);
    rig_run(rig, 500 * MILLISECOND);
    assert_true(rig->body_bytes < 3 * MB);
    assert_in_range(worst_alarm_until(rig, last), 0, 150 * MILLISECOND);
    assert_in_range(latency(rig, last), 0, 4600 * MILLISECOND);
    rig_free(rig);
}

static void test_a_backlog_keeps_its_share_under_a_flood_of_live_messages(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 2 * MBIT, 10 * MILLISECOND);
    rig_connect(rig);
    uint64_t id = rig_add(rig, 1, 500 * KB);
    while (!rig->records[id].published) {
        rig_add_with(rig, 2, 3 * KB, (struct arrival){.urgent = true}, 0);
        rig_run(rig, 10 * MILLISECOND);
    }
    assert_in_range(latency(rig, id), 6 * SECOND, 9 * SECOND);
    rig_free(rig);
}

static void test_live_values_pass_their_backlog_only_when_allowed(void **state)
{
    (void)state;
    for (int allowed = 0; allowed < 2; allowed++) {
        struct rig *rig = rig_new(1, 2 * MBIT, 10 * MILLISECOND);
        struct arrival arrival = {.live_first = allowed};
        for (int i = 0; i < 1000; i++)
            rig_add_with(rig, 1, KB, arrival, 0);
        rig_connect(rig);
        rig_run(rig, SECOND);
        uint64_t id = rig_add_with(rig, 1, KB, arrival, 0);
        rig_drain(rig);
        assert_int_equal(rig->records[id].published_at < rig->records[id - 1].published_at, allowed);
        rig_free(rig);
    }
}

static void test_a_will_waits_for_its_clients_messages(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 2 * MBIT, 10 * MILLISECOND);
    rig_connect(rig);
    uint64_t image = rig_add(rig, 1, MB);
    uint64_t will = rig_add_with(rig, 2, 10, (struct arrival){.durable = true}, image);
    uint64_t later_image = rig_add(rig, 3, MB);
    rig_run(rig, SECOND);
    rig_kill(rig);
    rig_connect(rig);
    rig_drain(rig);
    assert_in_range(rig->records[will].published_at, rig->records[image].published_at,
                    rig->records[later_image].published_at - SECOND);
    rig_free(rig);
}

static void test_latest_only_replaces_what_waits(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 2 * MBIT, 10 * MILLISECOND);
    uint64_t id = 0;
    for (int i = 0; i < 50; i++)
        id = rig_add_with(rig, 1, 100 * KB, (struct arrival){.latest_only = true}, 0);
    rig_connect(rig);
    rig_drain(rig);
    assert_int_equal(rig->replaced, 49);
    assert_int_equal(rig->received.received_messages, 1);
    assert_int_equal(rig->records[id].published, 1);
    rig_free(rig);
}

static void test_a_backlog_waits_for_room_and_live_messages_do_not(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, 20 * MBIT, 10 * MILLISECOND);
    for (int i = 0; i < 100; i++)
        rig_add(rig, 1, 100);
    rig->room = 10;
    rig_connect(rig);
    rig->room = 0;
    uint64_t alarm = rig_add(rig, 0, 100);
    rig_run(rig, SECOND);
    assert_int_equal(rig->records[alarm].published, 1);
    assert_int_equal(rig->received.received_messages, 11);
    rig->room = 10;
    rig->receiver.ack_forced = true;
    rig_free(rig);
}

static void test_more_keys_than_flows_keep_their_order(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, MBIT, MILLISECOND);
    uint64_t id = 1, keys = FLOW_NUMBERS + 5000;
    rig->outbox.online = true;
    for (; id <= 2 * keys; id++) {
        struct parcel *parcel = rig_parcel(rig, 0);
        parcel->id = id;
        struct arrival arrival = {.key = (id % keys + 1) * 0x9E3779B97F4A7C15U};
        static const struct shelf none = {.can_spare = rig_can_spare};
        rig->outbox.shelf = &none;
        rig->outbox.live_bytes = rig->outbox.live_flow_bytes = SIZE_MAX;
        assert_int_equal(outbox_add(&rig->outbox, parcel, &arrival), 0);
    }
    uint64_t *last = test_calloc(keys, sizeof(*last)), count = 0;
    for (struct parcel *parcel; (parcel = outbox_peek(&rig->outbox, FLOW_LIVE)); count++) {
        assert_true(parcel->flow->number < FLOW_NUMBERS && parcel->id > last[parcel->id % keys]);
        last[parcel->id % keys] = parcel->id;
        outbox_take(&rig->outbox, parcel);
        outbox_finish(&rig->outbox, parcel);
    }
    assert_int_equal(count, 2 * keys);
    test_free(last);
    rig_free(rig);
}

static uint8_t fail_to_publish(void *context, const struct carried_message *message)
{
    (void)context;
    (void)message;
    return RECEIVER_FAILED;
}

static void test_a_passing_failure_at_the_far_end_loses_nothing(void **state)
{
    (void)state;
    struct rig *rig = rig_new(1, MBIT, MILLISECOND);
    const struct receiver_hooks *working = rig->receiver.hooks;
    struct receiver_hooks failing = *working;
    failing.publish = fail_to_publish;
    rig->receiver.hooks = &failing;
    rig_connect(rig);
    uint64_t id = rig_add(rig, 1, 100);
    struct wire_writer writer = {.start = rig->frame};
    struct wire_frame frame;
    assert_true(sender_next(&rig->sender, &writer, rig->now));
    assert_null(wire_parse((struct span){writer.start, writer.bytes}, &frame));
    assert_non_null(receiver_take(&rig->receiver, &frame, rig->now));

    rig->receiver.hooks = working;
    rig_cut(rig);
    rig_connect(rig);
    rig_drain(rig);
    assert_int_equal(rig->records[id].published, 1);
    rig_free(rig);
}

static void add_at_random(struct rig *rig)
{
    static const uint32_t sizes[] = {1, 100, 100, 100, 100, KB, KB, KB, 3 * KB, 12 * KB, 40 * KB};
    uint32_t topic = (uint32_t)(rig_random(rig, 4) ? rig_random(rig, 8) : rig_random(rig, RIG_TOPICS));
    uint32_t bytes = rig_random(rig, 300) ? sizes[rig_random(rig, sizeof(sizes) / sizeof(*sizes))] : 600 * KB;
    struct arrival arrival = {.urgent = topic == 1, .live_first = topic == 2, .durable = rig_random(rig, 8) > 0};
    uint64_t after_id = rig_random(rig, 200) ? 0 : rig->next_id - 1;
    rig_add_with(rig, rig_random(rig, 50) ? topic : RIG_REFUSED_TOPIC, (uint32_t)rig_random(rig, bytes + 1), arrival,
                 after_id);
}

/* The rig itself fails on a double, on disorder, and on a wrong byte. */
static void test_every_message_is_accounted_for_after_1000_cuts_and_100_kills(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 4; seed++) {
        struct rig *rig = rig_new(seed, (double)(seed * seed) * 2 * MBIT, (duration_t)(20 / seed) * MILLISECOND);
        if (seed % 2 == 0)
            rig->packet_max_bytes = WIRE_PACKET_MIN_BYTES * seed * seed / 4;
        for (int round = 0; round < 1100; round++) {
            rig_connect(rig);
            for (uint64_t bursts = rig_random(rig, 4); bursts > 0; bursts--) {
                for (uint64_t count = rig_random(rig, 6); count > 0; count--)
                    add_at_random(rig);
                rig_run(rig, (duration_t)rig_random(rig, 60) * MILLISECOND);
            }
            (round % 11 == 0 ? rig_kill : rig_cut)(rig);
            add_at_random(rig);
            if (rig_random(rig, 20) == 0) {
                sender_recall(&rig->sender);
                outbox_shelve(&rig->outbox);
            }
        }
        rig_connect(rig);
        rig_drain(rig);
        for (const struct record *record = rig->records + 1; record < rig->records + rig->next_id; record++)
            assert_true(!record->acknowledged || record->published + record->refused == 1);
        assert_true(rig->received.duplicate_messages > 0 && rig->sent.resumes > 0);
        rig_free(rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_large_message_fills_any_link_and_alarms_pass_it),
        cmocka_unit_test(test_the_window_follows_a_link_that_changes),
        cmocka_unit_test(test_a_slow_link_is_noticed_though_the_socket_fills_before_the_window),
        cmocka_unit_test(test_cuts_and_kills_do_not_restart_a_large_message),
        cmocka_unit_test(test_a_quiet_topic_is_soon_live_after_an_outage),
        cmocka_unit_test(test_a_backlog_keeps_its_share_under_a_flood_of_live_messages),
        cmocka_unit_test(test_live_values_pass_their_backlog_only_when_allowed),
        cmocka_unit_test(test_a_will_waits_for_its_clients_messages),
        cmocka_unit_test(test_latest_only_replaces_what_waits),
        cmocka_unit_test(test_a_backlog_waits_for_room_and_live_messages_do_not),
        cmocka_unit_test(test_more_keys_than_flows_keep_their_order),
        cmocka_unit_test(test_a_passing_failure_at_the_far_end_loses_nothing),
        cmocka_unit_test(test_every_message_is_accounted_for_after_1000_cuts_and_100_kills),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
