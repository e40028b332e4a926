#include "plain/blame.h"
#include "plain/offer.h"
#include "unit.h"

static unsigned closings_until_guilty(struct suspicion suspicion, enum closing closing)
{
    unsigned count = 1;
    while (count < 1000 && !suspicion_add(&suspicion, closing))
        count++;
    return count;
}

TEST(test_only_closings_that_point_at_a_message_convict_it)
{
    assert_int_equal(closings_until_guilty((struct suspicion){0}, CLOSING_PROMPT), 4);
    assert_int_equal(closings_until_guilty((struct suspicion){0}, CLOSING_LATE), 16);
    assert_int_equal(closings_until_guilty((struct suspicion){0}, CLOSING_SAYS_NOTHING), 1000);
}

TEST(test_nothing_goes_untried_while_the_far_end_takes_nothing)
{
    struct blame blame = {0};
    struct suspicion suspicion;
    const struct likeness denied = {1, 200}, other = {2, 200};
    for (int i = 0; i < 10; i++)
        blame_convict(&blame, denied, 0);
    assert_int_equal(blame_judge(&blame, denied, 0, &suspicion), TREAT_ALONE);
    assert_int_equal(closings_until_guilty(suspicion, CLOSING_PROMPT), 1);

    blame_acquit(&blame, other);
    assert_int_equal(blame_judge(&blame, denied, 0, &suspicion), TREAT_AS_GUILTY);
    assert_int_equal(blame_judge(&blame, other, 0, &suspicion), TREAT_AS_USUAL);
    assert_int_equal(blame_judge(&blame, (struct likeness){1, 20}, 0, &suspicion), TREAT_AS_USUAL);
    assert_int_equal(blame_judge(&blame, denied, 600 * SECOND, &suspicion), TREAT_AS_USUAL);
}

/* However an outage behind a proxy ends, a far end that takes the offer gets it. */
TEST(test_an_outage_is_never_taken_for_a_refusal)
{
    for (unsigned failures = 0; failures < 100; failures++) {
        struct offer offer = {0};
        for (int outage = 0; outage < 3; outage++) {
            for (unsigned i = 0; i < failures; i++)
                offer_failed(&offer, 0);
            assert_true(offer_connected(&offer) || offer_connected(&offer));
            assert_int_equal(offer.state, OFFER_TAKEN);
        }
    }
}

TEST(test_a_far_end_that_begins_to_refuse_is_reached_without)
{
    struct offer offer = {.state = OFFER_TAKEN};
    unsigned attempts = 1;
    for (; attempts < 100 && !(offer.bare && offer_connected(&offer)); attempts++)
        if (!offer.bare)
            offer_failed(&offer, 0x83);
    assert_int_equal(offer.state, OFFER_REFUSED);
    assert_true(attempts < 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_closings_that_point_at_a_message_convict_it),
        cmocka_unit_test(test_nothing_goes_untried_while_the_far_end_takes_nothing),
        cmocka_unit_test(test_an_outage_is_never_taken_for_a_refusal),
        cmocka_unit_test(test_a_far_end_that_begins_to_refuse_is_reached_without),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
