#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "sched/policy.h"

/* With no rate known, a message of 100 times a probe's size takes ten times as long, as in the paper. */
#define PROBE_BYTES 10000
#define LARGE_BYTES 1000000
#define CALM (300 * MILLISECOND)

static struct link_estimate link;
static struct policy_settings settings;
static struct policy_question question;
static instant_t now;

static int set_up(void **state)
{
    (void)state;
    now = 1000 * SECOND;
    link_init(&link);
    settings = (struct policy_settings){.threshold_l = 500 * MILLISECOND,
                                        .probe_interval = SECOND,
                                        .max_hold = 20 * SECOND,
                                        .congestion_duration = 17500 * MILLISECOND};
    question = (struct policy_question){.bytes = LARGE_BYTES};
    return 0;
}

static void probes(int count, duration_t round_trip)
{
    while (count-- > 0) {
        now += SECOND;
        link_probe_acked(&link, now, PROBE_BYTES, round_trip);
    }
}

static struct policy_decision decide(const struct policy *policy, duration_t waited)
{
    settings.policy = policy;
    question.waiting_since = now - waited;
    return policy_decide(&settings, &link, &question, now);
}

static bool holds(const struct policy *policy, duration_t round_trip, duration_t waited)
{
    probes(1, round_trip);
    return decide(policy, waited).hold;
}

static void test_names_are_found_in_any_case(void **state)
{
    (void)state;
    for (const struct policy *const *policy = policies; *policy; policy++)
        assert_ptr_equal(policy_by_name((*policy)->name), *policy);
    assert_ptr_equal(policy_by_name("Historic"), &policy_historic);
    assert_null(policy_by_name("clairvoyant"));
}

static void test_nothing_is_held_on_an_unknown_or_calm_link(void **state)
{
    (void)state;
    for (const struct policy *const *policy = policies; *policy; policy++) {
        link_init(&link);
        assert_false(decide(*policy, 0).hold);
        probes(10, CALM);
        assert_false(decide(*policy, 0).hold);
    }
}

static void test_none_never_holds(void **state)
{
    (void)state;
    assert_false(holds(&policy_none, 100 * SECOND, 0));
}

static void test_conservative_holds_from_the_threshold_on(void **state)
{
    (void)state;
    assert_false(holds(&policy_conservative, settings.threshold_l - MILLISECOND, 0));
    assert_true(holds(&policy_conservative, settings.threshold_l, 0));
}

static void test_an_unanswered_probe_counts_by_its_age(void **state)
{
    (void)state;
    probes(5, CALM);
    link_probe_sent(&link, now);
    now += settings.threshold_l - 1;
    assert_false(decide(&policy_conservative, 0).hold);
    now += 1;
    assert_true(decide(&policy_conservative, 0).hold);
}

static void test_max_hold_bounds_every_policy(void **state)
{
    (void)state;
    probes(5, CALM);
    probes(2, 100 * SECOND);
    for (const struct policy *const *policy = policies; *policy != &policy_none; policy++) {
        struct policy_decision decision = decide(*policy, settings.max_hold - MILLISECOND);
        assert_true(decision.hold);
        assert_in_range(decision.until, now + 1, now + MILLISECOND + 1);
        assert_false(decide(*policy, settings.max_hold + 1).hold);
    }
    assert_true(decide(&policy_conservative, settings.max_hold).hold);
    settings.max_hold = 0;
    assert_false(decide(&policy_conservative, 0).hold);
}

/* Equations 3 to 5 hold from 5 * rtt = 2.5 + 1 / (1 - p): 4.101 s at once, and 0.929 s after ten seconds. */
static void test_probabilistic_at_its_boundary(void **state)
{
    (void)state;
    assert_false(holds(&policy_probabilistic, 4095 * MILLISECOND, 0));
    assert_true(holds(&policy_probabilistic, 4105 * MILLISECOND, 0));
    assert_false(holds(&policy_probabilistic, 925 * MILLISECOND, 10 * SECOND));
    assert_true(holds(&policy_probabilistic, 935 * MILLISECOND, 10 * SECOND));
}

static void test_probabilistic_waits_less_for_longer_congestion(void **state)
{
    (void)state;
    settings.congestion_duration = 60 * SECOND;
    assert_false(holds(&policy_probabilistic, 12590 * MILLISECOND, 0));
    assert_true(holds(&policy_probabilistic, 12610 * MILLISECOND, 0));
}

/* Equation 6 holds while 5 * rtt >= 1 + 2.5 + sojourn. */
static void test_historic_at_its_boundary(void **state)
{
    (void)state;
    assert_false(holds(&policy_historic, 699 * MILLISECOND, 0));
    assert_true(holds(&policy_historic, 701 * MILLISECOND, 0));
    assert_true(holds(&policy_historic, 2 * SECOND, 6499 * MILLISECOND));
    assert_false(holds(&policy_historic, 2 * SECOND, 6501 * MILLISECOND));
}

static void test_historic_names_the_instant_of_release(void **state)
{
    (void)state;
    probes(1, 2 * SECOND);
    instant_t since = now, until = decide(&policy_historic, 0).until;
    now = until - 1;
    assert_true(decide(&policy_historic, now - since).hold);
    now = until;
    assert_false(decide(&policy_historic, now - since).hold);
}

static void test_a_shorter_message_is_held_less(void **state)
{
    (void)state;
    assert_true(holds(&policy_historic, 900 * MILLISECOND, 0));
    question.bytes = 4 * PROBE_BYTES;
    assert_false(holds(&policy_historic, 900 * MILLISECOND, 0));
}

/* With no past, a spell is expected to last 17.5 s more, which 5 * (rtt - 0.3) must exceed. */
static void test_adaptive_weighs_extra_time_against_the_spell(void **state)
{
    (void)state;
    probes(10, CALM);
    assert_false(holds(&policy_adaptive, 3700 * MILLISECOND, 0));
    assert_true(holds(&policy_adaptive, 3900 * MILLISECOND, 0));
    assert_false(holds(&policy_adaptive, CALM, 0));
}

static void test_adaptive_counts_the_wait_of_small_messages(void **state)
{
    (void)state;
    probes(10, CALM);
    assert_false(holds(&policy_adaptive, SECOND, 0));
    question.small_per_s = 10;
    assert_true(holds(&policy_adaptive, SECOND, 0));
}

static void test_adaptive_does_not_wait_for_a_queue_that_others_fill(void **state)
{
    (void)state;
    question.small_per_s = 10;
    link_acked(&link, now, 100, CALM);
    probes(10, CALM);
    assert_true(holds(&policy_adaptive, SECOND, 0));
    link_acked(&link, now, 100, SECOND);
    assert_false(holds(&policy_adaptive, SECOND, 0));
}

static bool holds_despite_loss(void)
{
    link_probe_sent(&link, now);
    link_probe_chance_loss(&link, true);
    return holds(&policy_adaptive, 100 * SECOND, 0);
}

static void test_adaptive_does_not_hold_for_chance_loss_alone(void **state)
{
    (void)state;
    probes(10, CALM);
    for (int second = 0; second < 10; second++)
        assert_false(holds_despite_loss());
    assert_true(holds(&policy_adaptive, 100 * SECOND, 0));
    assert_true(holds_despite_loss());
    probes(1, CALM);
    assert_false(holds_despite_loss());
}

static void past_spells(int seconds)
{
    for (int spell = 0; spell < 8; spell++) {
        probes(10, CALM);
        probes(seconds, 5 * SECOND);
    }
    probes(10, CALM);
}

static void test_adaptive_learns_that_spells_are_short(void **state)
{
    (void)state;
    past_spells(3);
    assert_true(holds(&policy_adaptive, 1500 * MILLISECOND, 0));
}

static void test_adaptive_learns_that_spells_are_long(void **state)
{
    (void)state;
    past_spells(40);
    assert_false(holds(&policy_adaptive, 5 * SECOND, 0));
    probes(33, 5 * SECOND);
    assert_true(holds(&policy_adaptive, 5 * SECOND, 0));
}

static void test_adaptive_accepts_a_slow_link_within_a_minute(void **state)
{
    (void)state;
    question.small_per_s = 100;
    for (duration_t threshold = 0; threshold <= 500 * MILLISECOND; threshold += 500 * MILLISECOND) {
        link_init(&link);
        link_set_threshold(&link, settings.threshold_l = threshold);
        probes(10, CALM);
        assert_true(holds(&policy_adaptive, 5 * SECOND, 0));
        probes(58, 5 * SECOND);
        for (int second = 0; second < 100; second++)
            assert_false(holds(&policy_adaptive, 5 * SECOND, 0));
    }
}

static void test_adaptive_without_probes_holds_only_briefly_after_a_slow_transfer(void **state)
{
    (void)state;
    question.small_per_s = 10;
    link_path_rtt(&link, 50 * MILLISECOND);
    link_transferred(&link, now, (struct rate_sample){LARGE_BYTES, 400 * MILLISECOND});
    now += 10 * SECOND;
    link_transferred(&link, now, (struct rate_sample){LARGE_BYTES, 8 * SECOND});
    instant_t since = now;
    for (struct policy_decision decision; (decision = decide(&policy_adaptive, now - since)).hold;)
        now = decision.until;
    assert_int_equal(now - since, 1500 * MILLISECOND);
}

static void test_only_adaptive_keeps_probes_from_behind_a_large_message(void **state)
{
    (void)state;
    struct prober prober = {0};
    prober_start(&prober, now);
    prober_sent(&prober, now);
    prober_acked(&prober);
    assert_int_equal(prober_due(&prober, &link, SECOND), now + SECOND);
    assert_int_equal(prober_due_sparingly(&prober, &link, SECOND, true), NEVER);
    assert_int_equal(prober_due_sparingly(&prober, &link, SECOND, false), now + SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_names_are_found_in_any_case, set_up),
        cmocka_unit_test_setup(test_nothing_is_held_on_an_unknown_or_calm_link, set_up),
        cmocka_unit_test_setup(test_none_never_holds, set_up),
        cmocka_unit_test_setup(test_conservative_holds_from_the_threshold_on, set_up),
        cmocka_unit_test_setup(test_an_unanswered_probe_counts_by_its_age, set_up),
        cmocka_unit_test_setup(test_max_hold_bounds_every_policy, set_up),
        cmocka_unit_test_setup(test_probabilistic_at_its_boundary, set_up),
        cmocka_unit_test_setup(test_probabilistic_waits_less_for_longer_congestion, set_up),
        cmocka_unit_test_setup(test_historic_at_its_boundary, set_up),
        cmocka_unit_test_setup(test_historic_names_the_instant_of_release, set_up),
        cmocka_unit_test_setup(test_a_shorter_message_is_held_less, set_up),
        cmocka_unit_test_setup(test_adaptive_weighs_extra_time_against_the_spell, set_up),
        cmocka_unit_test_setup(test_adaptive_counts_the_wait_of_small_messages, set_up),
        cmocka_unit_test_setup(test_adaptive_does_not_wait_for_a_queue_that_others_fill, set_up),
        cmocka_unit_test_setup(test_adaptive_does_not_hold_for_chance_loss_alone, set_up),
        cmocka_unit_test_setup(test_adaptive_learns_that_spells_are_short, set_up),
        cmocka_unit_test_setup(test_adaptive_learns_that_spells_are_long, set_up),
        cmocka_unit_test_setup(test_adaptive_accepts_a_slow_link_within_a_minute, set_up),
        cmocka_unit_test_setup(test_adaptive_without_probes_holds_only_briefly_after_a_slow_transfer, set_up),
        cmocka_unit_test_setup(test_only_adaptive_keeps_probes_from_behind_a_large_message, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
