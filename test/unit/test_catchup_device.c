#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "catchup/device.h"
#include "catchup_message.h"

#define RECORDS 3000
#define HISTORY 7

/* A broker's host, and a device that follows docs/internals/catch-up-protocol.md on a link that may lose or repeat. */
static struct world {
    struct catchup_host host;
    struct catchup_device device;
    instant_t now;
    unsigned short seed[3];
    int published[RECORDS + 1];
    int refusals;
    enum catchup_reason last_reason;
    uint64_t denied_number;
    int trouble_percent;

    struct catchup_request request;
    uint64_t history;
    uint64_t newest;
    uint32_t answering;
    uint64_t position;
    uint64_t sent_bytes;
    bool ended;
} world;

static long roll(long sides)
{
    return nrand48(world.seed) % sides;
}

static bool trouble(void)
{
    return roll(100) < world.trouble_percent;
}

static enum catchup_outcome publish(struct catchup_device *device, const struct catchup_record *record,
                                    const struct catchup_origin *origin)
{
    (void)device, (void)origin;
    if (trouble() && roll(10) == 0)
        return CATCHUP_FAILED;
    if (record->number == world.denied_number)
        return CATCHUP_DENIED;
    world.published[record->number]++;
    return CATCHUP_PUBLISHED;
}

static void send_request(struct catchup_device *device, const struct catchup_request *request)
{
    (void)device;
    if (!trouble())
        world.request = *request;
}

static void send_refusal(struct catchup_device *device, const struct catchup_refusal *refusal,
                         const struct catchup_header *header)
{
    (void)device, (void)header;
    world.refusals++;
    world.last_reason = refusal->reason;
}

static void missing(struct catchup_device *device, uint64_t count, uint64_t through)
{
    (void)device, (void)count, (void)through;
}

static void history_ends(struct catchup_device *device)
{
    (void)device;
}

static int set_up(void **state)
{
    (void)state;
    world = (struct world){
        .host = {check_text, publish, send_request, send_refusal, missing, history_ends, .budget_bytes = 1 << 20},
        .device.host = &world.host,
        .history = HISTORY,
    };
    catchup_device_open(&world.device, 4000, world.now);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    catchup_device_close(&world.device);
    catchup_ledger_clear(&world.device.ledger);
    const struct catchup_counters *counters = &world.host.counters;
    return counters->devices_online || counters->devices_catching_up || counters->records_left ||
           counters->waiting_bytes;
}

/* Sends the records from `first` to `through`, in a message that covers everything above `after`. */
static size_t send_span(enum catchup_kind kind, uint64_t after, uint64_t first, uint64_t through)
{
    struct message message;
    uint32_t request = kind == CATCHUP_LIVE ? 0 : world.request.id;
    put_header(&message,
               (struct catchup_header){through + 1 - first, request, world.history, after, through, world.newest, 0});
    for (uint64_t number = first; number <= through; number++)
        put_record(&message, number, "t", BYTES(""), "payload");
    for (int copies = trouble() ? (int)roll(3) : 1; copies && world.device.phase != CATCHUP_OFFLINE; copies--)
        catchup_device_receive(&world.device, kind, bytes_of(&message), 0, world.now);
    return message.size;
}

static void record_live(void)
{
    world.newest++;
    send_span(CATCHUP_LIVE, world.newest - 1, world.newest, world.newest);
}

static void answer_a_little(void)
{
    const struct catchup_request *request = &world.request;
    uint64_t until = request->until < world.newest ? request->until : world.newest;
    if (world.answering != request->id) {
        world.answering = request->id;
        world.position = request->after < until ? request->after : until;
        world.sent_bytes = 0;
        world.ended = request->after == request->until;
    }
    if (world.ended)
        return;
    if (world.position == until) {
        world.ended = true;
        send_span(CATCHUP_END, until, until + 1, until);
    } else if (world.sent_bytes < request->credit_bytes) {
        uint64_t after = world.position;
        uint64_t reach = after + 1 + (uint64_t)roll(20);
        world.position = reach < until ? reach : until;
        world.sent_bytes += send_span(CATCHUP_REP, after, after + 1, world.position);
    }
}

static void unpack(long records)
{
    while (records-- && world.device.batches)
        catchup_device_unpack(&world.device, world.now);
}

static void step(void)
{
    world.now += 100 * MILLISECOND;
    if (world.device.deadline <= world.now)
        catchup_device_expire(&world.device, world.now);
    answer_a_little();
    unpack(roll(20));
}

static void run_until_current(void)
{
    for (int steps = 0; world.device.phase != CATCHUP_CURRENT; steps++) {
        assert_true(steps < 100000);
        step();
    }
}

static void reconnect(void)
{
    catchup_device_close(&world.device);
    catchup_device_open(&world.device, 4000, world.now);
}

static void test_each_record_is_published_once_whatever_the_link_does(void **state)
{
    for (unsigned short seed = 1; seed <= 100; seed++) {
        world.seed[0] = seed;
        world.trouble_percent = seed % 20;
        while (world.newest < RECORDS - 100) {
            step();
            if (roll(3) == 0)
                record_live();
            if (roll(30) == 0) {
                world.newest += (uint64_t)roll(99);
                reconnect();
            }
        }
        world.trouble_percent = 0;
        record_live();
        run_until_current();
        for (uint64_t number = 1; number <= world.newest; number++)
            assert_int_equal(world.published[number], 1);
        assert_int_equal(world.host.counters.records_missing, 0);
        assert_int_equal(tear_down(state), 0);
        set_up(state);
    }
}

static void test_a_live_record_does_not_hide_the_gap_before_it(void **state)
{
    (void)state;
    world.newest = 10;
    run_until_current();
    world.newest = 50;
    reconnect();
    record_live();
    reconnect();
    assert_true(world.request.after == 10 && world.request.until == 50);
}

static void test_deleted_records_are_counted_and_not_asked_for_again(void **state)
{
    (void)state;
    world.newest = 30;
    send_span(CATCHUP_REP, 0, 5, 10);
    send_span(CATCHUP_REP, 10, 21, 30);
    send_span(CATCHUP_END, 30, 31, 30);
    unpack(100);
    assert_int_equal(world.device.phase, CATCHUP_CURRENT);
    assert_int_equal(world.host.counters.records_missing, 10);
}

static void test_a_denied_record_does_not_stop_the_rest(void **state)
{
    (void)state;
    world.newest = 9;
    world.denied_number = 4;
    run_until_current();
    assert_true(world.refusals == 1 && world.last_reason == CATCHUP_NOT_AUTHORIZED);
    assert_int_equal(world.host.counters.records_recovered, 8);
}

static void test_a_new_history_is_asked_for_from_its_start(void **state)
{
    (void)state;
    world.newest = 10;
    run_until_current();
    world.history++;
    world.newest = 15;
    reconnect();
    run_until_current();
    assert_true(world.published[1] == 2 && world.published[15] == 1);
}

static void test_a_history_that_went_back_is_reported(void **state)
{
    (void)state;
    world.newest = 10;
    run_until_current();
    world.newest = 4;
    reconnect();
    answer_a_little();
    assert_true(world.refusals == 1 && world.last_reason == CATCHUP_HISTORY_REWOUND);
}

static void test_a_ledger_full_of_gaps_still_closes(void **state)
{
    (void)state;
    while (world.newest < RECORDS) {
        world.newest++;
        record_live();
    }
    assert_int_equal(world.device.ledger.count, CATCHUP_LEDGER_MAX_SPANS);
    assert_int_equal(world.last_reason, CATCHUP_BUSY);
    run_until_current();
    for (uint64_t number = 1; number <= RECORDS; number++)
        assert_int_equal(world.published[number], 1);
}

static void test_ignoring_the_credit_does_not_fill_memory(void **state)
{
    (void)state;
    size_t charged_bytes = 0;
    world.host.total_bytes = &charged_bytes;
    world.newest = 100;
    while (!world.refusals)
        send_span(CATCHUP_REP, 0, 1, 100);
    assert_int_equal(world.last_reason, CATCHUP_BUSY);
    assert_in_range(charged_bytes, world.device.waiting_bytes, 2 * world.host.budget_bytes + 1000);

    world.host.budget_bytes = CATCHUP_WINDOW_MAX_BYTES;
    for (world.refusals = 0; !world.refusals;)
        send_span(CATCHUP_REP, 0, 1, 100);
    world.host.total_bytes = NULL;
    assert_int_equal(world.last_reason, CATCHUP_NO_CREDIT);
    assert_in_range(world.device.waiting_bytes, CATCHUP_WINDOW_MAX_BYTES, CATCHUP_WINDOW_MAX_BYTES + 4000);
}

static void test_unsettled_records_are_cut_out_of_a_copy(void **state)
{
    (void)state;
    struct catchup_ledger ledger = {(struct catchup_span[]){{0, 10}, {20, 22}}, 2, 2};
    struct catchup_ledger copy;
    assert_true(catchup_ledger_without(&ledger, (uint64_t[]){21, 10, 1, 5, 6, 15, 22}, 7, &copy));
    assert_int_equal(copy.count, 2);
    assert_memory_equal(copy.spans, ((struct catchup_span[]){{1, 4}, {6, 9}}), 2 * sizeof(struct catchup_span));
    catchup_ledger_clear(&copy);
}

/* Sends for 30 s over a link with an endless buffer. Returns the share of the last 10 s that the link was busy. */
static double use_of_link(double bytes_per_s, duration_t first_trip, duration_t later_trip, duration_t *queue)
{
    enum {
        MAX_BATCHES = 1 << 15
    };
    static instant_t arrival[MAX_BATCHES];
    static size_t size[MAX_BATCHES];
    struct catchup_window window;
    size_t head = 0, tail = 0;
    uint64_t sent = 0, received = 0, credit = 0, late_bytes = 0;
    instant_t link_free = 0;

    catchup_window_init(&window, 0);
    for (instant_t now = 0; now < 30 * SECOND; head++) {
        if (received + window.window_bytes > credit) {
            catchup_window_granted(&window, credit, received, now);
            credit = received + window.window_bytes;
        }
        instant_t heard = now + (now < 5 * SECOND ? first_trip : later_trip);
        for (; sent < credit; sent += size[tail++]) {
            assert_true(tail < MAX_BATCHES);
            *queue = later(link_free - heard, 0);
            size[tail] = window.batch_bytes;
            link_free = arrival[tail] = later(link_free, heard) + from_seconds((double)size[tail] / bytes_per_s);
        }
        now = arrival[head];
        catchup_window_arrived(&window, received, size[head], now);
        received += size[head];
        late_bytes += now > 20 * SECOND ? size[head] : 0;
    }
    return (double)late_bytes / (10 * bytes_per_s);
}

static void test_the_window_fills_any_link_and_keeps_its_queue_short(void **state)
{
    (void)state;
    for (long bytes_per_s = 30000; bytes_per_s < 3000000; bytes_per_s *= 3) {
        for (duration_t trip = MILLISECOND; trip < 1500 * MILLISECOND; trip *= 4) {
            duration_t queue = NEVER;
            assert_true(use_of_link((double)bytes_per_s, trip, trip, &queue) > 0.95);
            assert_true(queue < 2 * trip + 600 * MILLISECOND);
        }
    }
}

static void test_the_window_follows_a_path_that_gets_longer(void **state)
{
    (void)state;
    duration_t queue;
    assert_true(use_of_link(1e6, 10 * MILLISECOND, 400 * MILLISECOND, &queue) > 0.95);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_each_record_is_published_once_whatever_the_link_does),
        TEST(test_a_live_record_does_not_hide_the_gap_before_it),
        TEST(test_deleted_records_are_counted_and_not_asked_for_again),
        TEST(test_a_denied_record_does_not_stop_the_rest),
        TEST(test_a_new_history_is_asked_for_from_its_start),
        TEST(test_a_history_that_went_back_is_reported),
        TEST(test_a_ledger_full_of_gaps_still_closes),
        TEST(test_ignoring_the_credit_does_not_fill_memory),
        cmocka_unit_test(test_unsettled_records_are_cut_out_of_a_copy),
        cmocka_unit_test(test_the_window_fills_any_link_and_keeps_its_queue_short),
        cmocka_unit_test(test_the_window_follows_a_path_that_gets_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
