#include "memory/pressure.h"
#include "unit.h"

TEST(test_a_publisher_that_goes_on_is_stopped_until_every_cause_has_ended)
{
    struct pressure pressure = {0};
    pressure_hear(&pressure, PRESSURE_OVERRUNS);
    assert_false(pressure_stops_reading(&pressure));
    pressure_set(&pressure, CAUSE_BACKLOG | CAUSE_SPOOL, true);
    pressure_hear(&pressure, PRESSURE_PUBLISHES);
    assert_true(pressure_withholds_acks(&pressure));
    assert_false(pressure_stops_reading(&pressure));

    pressure_hear(&pressure, PRESSURE_OVERRUNS);
    pressure_set(&pressure, CAUSE_BACKLOG, false);
    assert_true(pressure_stops_reading(&pressure));
    pressure_set(&pressure, CAUSE_SPOOL, false);
    assert_int_equal(pressure.state, PRESSURE_FLOWING);
}

TEST(test_an_upload_without_room_stops_the_reading_and_holds_no_ack)
{
    struct pressure pressure = {0};
    pressure_set(&pressure, CAUSE_UPLOAD, true);
    assert_true(pressure_stops_reading(&pressure));
    assert_false(pressure_withholds_acks(&pressure));
}

TEST(test_a_deadlock_is_given_way_to_and_a_refusal_lasts)
{
    struct pressure pressure = {PRESSURE_STOPPED, CAUSE_BACKLOG};
    pressure_hear(&pressure, PRESSURE_DEADLOCK);
    pressure_hear(&pressure, PRESSURE_OVERRUNS);
    assert_false(pressure_stops_reading(&pressure));
    pressure_hear(&pressure, PRESSURE_UNTANGLED);
    assert_int_equal(pressure.state, PRESSURE_INSISTING);

    pressure_hear(&pressure, PRESSURE_DEADLOCK);
    pressure_hear(&pressure, PRESSURE_NO_ROOM);
    pressure_set(&pressure, CAUSE_BACKLOG, false);
    pressure_hear(&pressure, PRESSURE_UNTANGLED);
    assert_int_equal(pressure.state, PRESSURE_REFUSING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_publisher_that_goes_on_is_stopped_until_every_cause_has_ended),
        cmocka_unit_test(test_an_upload_without_room_stops_the_reading_and_holds_no_ack),
        cmocka_unit_test(test_a_deadlock_is_given_way_to_and_a_refusal_lasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
