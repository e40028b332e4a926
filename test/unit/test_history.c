#include "late/timeline.h"
#include "session/discards.h"
#include "unit.h"

#include <math.h>
#include <stdio.h>

#define FLICKERS 100000

/* An hour offline, then acks that come every few milliseconds, and in the middle a minute of congestion. */
static void test_long_spells_stay_exact_among_any_number_of_short_ones(void **state)
{
    (void)state;
    struct timeline timeline = {.current = DELAY_OFFLINE, .earlier = DELAY_UNKNOWN};
    size_t bytes = 0;
    instant_t now = 3600 * SECOND, held_at = 0;
    for (int i = 0; i < FLICKERS; i++) {
        if (i == FLICKERS / 2) {
            timeline_note(&timeline, DELAY_CONGESTION, true, held_at = now, &bytes);
            now += 60 * SECOND;
        }
        timeline_note(&timeline, DELAY_WINDOW, true, now, &bytes);
        timeline_note(&timeline, DELAY_SOCKET, true, now + 3 * MILLISECOND, &bytes);
        now += 4 * MILLISECOND;
    }
    double seconds[DELAY_COUNT];
    timeline_explain(&timeline, -SECOND, now, seconds);
    assert_true(seconds[DELAY_UNKNOWN] == 1 && fabs(seconds[DELAY_OFFLINE] - 3600) < 0.01);
    assert_true(fabs(seconds[DELAY_WINDOW] - 300) < 0.5 && fabs(seconds[DELAY_SOCKET] - 100) < 0.5);

    timeline_explain(&timeline, held_at + 20 * SECOND, now, seconds);
    assert_true(seconds[DELAY_OFFLINE] == 0 && fabs(seconds[DELAY_CONGESTION] - 40) < 0.1);
    timeline_explain(&timeline, now - SECOND, now, seconds);
    assert_true(seconds[DELAY_CONGESTION] < 0.01 && fabs(seconds[DELAY_WINDOW] - 0.75) < 0.02);

    assert_true(bytes > 0 && bytes < 1024);
    timeline_note(&timeline, DELAY_SOCKET, false, now, &bytes);
    assert_int_equal(bytes, 0);
}

static void test_a_loss_keeps_its_row_through_a_flood_of_discards(void **state)
{
    (void)state;
    static struct recent_discards recent;
    static char ids[1000][8];
    discards_note(&recent, &(struct discard){&recent, "pump", "alarm", false, DISCARD_OVERFLOW, 2}, SECOND);
    for (int i = 0; i < 1000; i++) {
        snprintf(ids[i], sizeof(ids[i]), "%d", i);
        discards_note(&recent, &(struct discard){ids[i], ids[i], NULL, false, DISCARD_EXPIRED, 1},
                      (i + 2) * SECOND / 50);
    }
    discards_note(&recent, &(struct discard){&recent, "pump", NULL, false, DISCARD_OVERFLOW, 3}, 30 * SECOND);
    assert_string_equal(recent.rows[0].topic, "alarm");
    assert_int_equal(recent.rows[0].messages, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_long_spells_stay_exact_among_any_number_of_short_ones),
        cmocka_unit_test(test_a_loss_keeps_its_row_through_a_flood_of_discards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
