/* Sorting, paging and the cutting of names, on snapshots that no broker could be made to give on demand. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "status/query.h"

static struct snapshot *make_snapshot(void)
{
    static const struct subscriber_figures subscribers[] = {
        {.clientid = "away",
         .lanes[LANE_LARGE] = {.waiting_bytes = 900, .oldest_wait_seconds = 3600},
         .round_trip_seconds = NAN,
         .rate_bytes_per_second = 50},
        {.clientid = "new", .online = true, .round_trip_seconds = NAN, .rate_bytes_per_second = NAN},
        {.clientid = "far", .online = true, .round_trip_seconds = 2, .rate_bytes_per_second = 10},
        {.clientid = "congested",
         .online = true,
         .congested = true,
         .round_trip_seconds = 1,
         .rate_bytes_per_second = 20,
         .discarded[DISCARD_EXPIRED] = 1},
        {.clientid = "late",
         .online = true,
         .lanes[LANE_SMALL] = {.waiting_bytes = 5, .oldest_wait_seconds = 4},
         .round_trip_seconds = 0.1,
         .rate_bytes_per_second = 30},
    };
    struct snapshot *snapshot = snapshot_new();

    for (size_t i = 0; i < sizeof(subscribers) / sizeof(subscribers[0]); i++) {
        struct site_figures site = {.name = "site", .rate_bytes_per_second = NAN};
        snapshot_count_subscriber(snapshot, &subscribers[i]);
        snapshot_list_subscriber(snapshot, &subscribers[i], subscribers[i].online ? &site : NULL);
    }
    return snapshot;
}

static void assert_order(const char *sort, const char *offset, const char *expected)
{
    struct snapshot *snapshot = make_snapshot();
    struct query query = QUERY_DEFAULT;
    struct selection selection;
    char order[64] = "";

    assert_null(query_set(&query, "sort", sort));
    assert_null(query_set(&query, "offset", offset));
    assert_true(query_subscribers(&query, snapshot, &selection));
    for (size_t i = selection.first, used = 0; i < selection.end; i++)
        used += snprintf(order + used, sizeof(order) - used, "%s ",
                         ((const struct subscriber_figures *)selection.items[i])->clientid);
    assert_string_equal(order, expected);
    free(selection.items);
    snapshot_free(snapshot);
}

static void test_each_order_puts_the_worst_first_and_the_unknown_last(void **state)
{
    (void)state;
    assert_order("worst", "0", "late congested far new away ");
    assert_order("backlog", "0", "away late congested far new ");
    assert_order("ROUNDTRIP", "0", "far congested late away new ");
    assert_order("rate", "0", "far congested late away new ");
    assert_order("discarded", "0", "congested away far late new ");
    assert_order("clientid", "3", "late new ");
    assert_order("clientid", "2147483647", "");
}

static void test_offline_sessions_do_not_set_the_longest_wait(void **state)
{
    (void)state;
    struct snapshot *snapshot = make_snapshot();

    assert_true(figures_oldest_wait(snapshot->broker.lanes) == 4);
    assert_string_equal(query_worst_subscriber(snapshot)->clientid, "late");
    assert_int_equal(snapshot->sites->members, 4);
    assert_true(snapshot->sites->round_trip_seconds == 2);
    assert_true(snapshot->sites->rate_bytes_per_second == 30);
    snapshot_free(snapshot);
}

static void test_a_cut_name_keeps_whole_characters_and_equals_no_whole_name(void **state)
{
    (void)state;
    char name[4 * NAME_MAX_BYTES], shown[SHOWN_NAME_SIZE], other[SHOWN_NAME_SIZE];

    for (int padding = 0; padding < 4; padding++) {
        int bytes = snprintf(name, sizeof(name), "%*s", padding, "");
        while (bytes <= 2 * NAME_MAX_BYTES) {
            name_show(shown, name);
            assert_true(bytes <= NAME_MAX_BYTES ? strcmp(shown, name) == 0 : strlen(shown) > NAME_MAX_BYTES);
            bytes += snprintf(name + bytes, sizeof(name) - (size_t)bytes, "\U0001F600");
        }
        snprintf(name + bytes, sizeof(name) - (size_t)bytes, "%*s-end", padding, "");
        assert_non_null(strstr(name_show(shown, name), "\U0001F600\u2026\U0001F600"));
        assert_non_null(strstr(shown, "-end#"));
        name[NAME_MAX_BYTES] ^= 1;
        assert_string_not_equal(name_show(other, name), shown);
    }
}

static void test_history_keeps_the_newest_samples_in_order(void **state)
{
    (void)state;
    static struct history history;

    for (uint64_t i = 0; i < HISTORY_SAMPLES + 7; i++)
        history_add(&history, &(struct history_sample){.congested = i});
    assert_int_equal(history_count(&history), HISTORY_SAMPLES);
    assert_int_equal(history_at(&history, 0)->congested, 7);
    assert_int_equal(history_at(&history, HISTORY_SAMPLES - 1)->congested, HISTORY_SAMPLES + 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_order_puts_the_worst_first_and_the_unknown_last),
        cmocka_unit_test(test_offline_sessions_do_not_set_the_longest_wait),
        cmocka_unit_test(test_a_cut_name_keeps_whole_characters_and_equals_no_whole_name),
        cmocka_unit_test(test_history_keeps_the_newest_samples_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
