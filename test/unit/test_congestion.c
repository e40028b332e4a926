/* The congestion controller on seeded links: 0.5 to 50 Mbit/s, with round trips of 8 to 800 ms. */
#include "simulated_path.h"
#include "unit.h"

enum {
    LINKS = 12
};

static struct path any_path(uint64_t *seed)
{
    struct path path = {
        .rate_bit_s = exp(random_between(seed, log(5e5), log(5e7))),
        .delay = (duration_t)exp(random_between(seed, log(4e3), log(4e5))),
    };
    double buffer_s = fmax(to_seconds(2 * path.delay), 0.1) * random_between(seed, 0.5, 3);
    path.buffer_bytes = fmax(path.rate_bit_s / 8 * buffer_s, 20 * PACKET_BYTES);
    return path;
}

/* The time that a sender is given to settle. */
static duration_t spell(struct path path)
{
    return later(8 * SECOND, 50 * path.delay) / TICK * TICK;
}

static duration_t packet_time(struct path path)
{
    return from_seconds(PACKET_BYTES * 8 / path.rate_bit_s);
}

struct outcome {
    double share, others_share, overflow;
    duration_t queue;
};

static struct outcome finish(struct trial *trial, instant_t measures_from)
{
    trial_run(trial, measures_from, measures_from + 3 * spell(trial->path));
    struct outcome outcome = {share_of(trial, &trial->senders[0]), share_of(trial, &trial->senders[1]),
                              overflow_of(&trial->senders[0]), queue_of(trial, 0.9)};
    free(trial);
    return outcome;
}

static struct outcome alone(struct path path, uint64_t seed)
{
    struct trial *trial = trial_new(path, seed);
    trial_add(trial, false, 0);
    return finish(trial, path.changes_at + spell(path));
}

// NOLINTBEGIN(bugprone-macro-parentheses): it declares these names
#define FOR_EACH_PATH(path, seed)                           \
    for (uint64_t link = 0, seed = 1; link < LINKS; link++) \
        for (struct path path = any_path(&(seed)), *once = &(path); once; once = NULL)
// NOLINTEND(bugprone-macro-parentheses)

static void check_above(double value, double bound, struct path path, int line)
{
    if (!(value > bound))
        fail_msg("line %d: %g is not above %g, at %g bit/s and %g s", line, value, bound, path.rate_bit_s,
                 to_seconds(path.delay));
}

#define assert_above(value, bound) check_above((double)(value), (double)(bound), path, __LINE__)

TEST(test_a_link_is_filled_with_a_short_queue_whatever_it_loses)
{
    FOR_EACH_PATH(path, seed)
    {
        path.loss = link % 3 ? random_between(&seed, 0.001, 0.08) : 0;
        struct outcome outcome = alone(path, seed);
        assert_above(outcome.share, 0.85);
        duration_t short_queue = 15 * MILLISECOND + path.delay / 4 + 4 * packet_time(path);
        assert_above(short_queue, outcome.queue);
    }
}

TEST(test_tcp_leaves_a_lossy_link_idle)
{
    struct path path = {.rate_bit_s = 1e7, .delay = 80 * MILLISECOND, .buffer_bytes = 2e5, .loss = 0.03};
    struct trial *trial = trial_new(path, 1);
    trial_add(trial, true, 0);
    assert_above(0.1, finish(trial, spell(path)).share);
}

TEST(test_a_small_buffer_seldom_overflows)
{
    double mean = 0;
    FOR_EACH_PATH(path, seed)
    {
        path.buffer_bytes = random_between(&seed, 25e3, 60e3);
        path.loss = link % 2 ? random_between(&seed, 0.01, 0.05) : 0;
        struct outcome outcome = alone(path, seed);
        assert_above(outcome.share, 0.75);
        assert_above(0.03, outcome.overflow);
        mean += outcome.overflow / LINKS;
    }
    assert_true(mean < 0.01);
}

TEST(test_a_sender_that_is_often_late_does_not_take_a_full_buffer_for_an_empty_one)
{
    double mean = 0;
    FOR_EACH_PATH(path, seed)
    {
        path.rate_bit_s = random_between(&seed, 5e6, 2e7);
        path.delay = (duration_t)random_between(&seed, 3e4, 1.2e5);
        path.buffer_bytes = random_between(&seed, 25e3, 45e3);
        path.loss = random_between(&seed, 0.01, 0.05);
        struct trial *trial = trial_new(path, seed);
        struct path_sender *sender = trial_add(trial, false, 0);
        while (trial->now < 4 * spell(path)) {
            trial_run(trial, spell(path), trial->now + (duration_t)random_between(&seed, 2e4, 3e5));
            sender->starts_at = trial->now + (duration_t)random_between(&seed, 2e3, 2e4);
        }
        mean += overflow_of(sender) / LINKS;
        free(trial);
    }
    assert_true(mean < 0.022);
}

TEST(test_jitter_and_fades_are_not_taken_for_congestion)
{
    FOR_EACH_PATH(path, seed)
    {
        path.loss = random_between(&seed, 0, 0.05);
        *(link % 2 ? &path.jitter : &path.burst) = (duration_t)random_between(&seed, 5e3, 6e4);
        assert_above(alone(path, seed).share, 0.75);
    }
}

TEST(test_a_start_is_not_ended_by_jitter_and_seldom_overflows)
{
    double share = 0, overflow = 0;
    FOR_EACH_PATH(path, seed)
    {
        path.rate_bit_s = random_between(&seed, 1e7, 4e7);
        path.buffer_bytes = path.rate_bit_s / 8 * fmax(to_seconds(2 * path.delay), 0.1);
        path.jitter = (duration_t)random_between(&seed, 2e4, 6e4);
        path.loss = random_between(&seed, 0, 0.05);
        struct trial *trial = trial_new(path, seed);
        struct path_sender *sender = trial_add(trial, false, 0);
        trial_run(trial, 0, spell(path));
        share += share_of(trial, sender) / LINKS;
        overflow += overflow_of(sender) / LINKS;
        free(trial);
    }
    assert_true(share > 0.6);
    assert_true(overflow < 0.015);
}

TEST(test_jitter_far_longer_than_the_round_trip_does_not_shrink_the_window)
{
    FOR_EACH_PATH(path, seed)
    {
        path.delay = (duration_t)random_between(&seed, 1e3, 1e4);
        path.jitter = (duration_t)random_between(&seed, 4e4, 8e4);
        path.buffer_bytes = fmax(path.buffer_bytes, path.rate_bit_s / 8 * 0.2);
        path.loss = link % 2 ? 0.03 : 0;
        assert_above(alone(path, seed).share, 0.8);
    }
}

TEST(test_a_pause_between_messages_is_not_taken_for_a_slow_link)
{
    FOR_EACH_PATH(path, seed)
    {
        path.loss = link % 2 ? 0.02 : 0;
        struct trial *trial = trial_new(path, seed);
        struct path_sender *sender = trial_add(trial, false, 0);
        duration_t crossing =
            later(from_seconds(random_between(&seed, 0.5, 4) * to_seconds(2 * path.delay)), 20 * packet_time(path));
        duration_t taken = 0, ideal = 0;
        for (int message = 0; message < 20; message++) {
            instant_t began_at = trial->now;
            sender->last_packet = sender->sent + (uint64_t)(crossing / packet_time(path));
            while (sender->sent < sender->last_packet || trial->busy_until > (double)trial->now)
                trial_run(trial, 0, trial->now + TICK);
            taken += message < 10 ? 0 : trial->now - began_at;
            ideal += message < 10 ? 0 : crossing;
            trial_run(trial, 0, trial->now + 5 * crossing + 10 * path.delay);
        }
        free(trial);
        assert_above(1.4 * (double)ideal, taken);
    }
}

TEST(test_a_policer_is_not_flooded)
{
    struct path path = {.rate_bit_s = 8e6, .delay = 60 * MILLISECOND, .buffer_bytes = 4e4, .polices = true};
    struct outcome outcome = alone(path, 1);
    assert_above(outcome.share, 0.85);
    assert_above(0.06, outcome.overflow);
}

TEST(test_a_change_of_rate_or_of_delay_is_followed)
{
    FOR_EACH_PATH(path, seed)
    {
        path.changes_at = spell(path);
        if (link % 3 == 0)
            path.later_delay = path.delay * 3 / 2 + 10 * MILLISECOND;
        else
            path.later_rate_bit_s = path.rate_bit_s * (link % 3 == 1 ? 3 : 0.4);
        assert_above(alone(path, seed).share, 0.8);
    }
}

TEST(test_cubic_keeps_a_third_and_so_do_we_on_average)
{
    double ours = 0;
    FOR_EACH_PATH(path, seed)
    {
        struct trial *trial = trial_new(path, seed);
        trial_add(trial, false, link % 2 ? spell(path) / 2 : 0);
        trial_add(trial, true, link % 2 ? 0 : spell(path) / 2);
        struct outcome outcome = finish(trial, spell(path));
        assert_above(outcome.others_share, 1.0 / 3);
        assert_above(outcome.share, 0.1);
        ours += outcome.share / LINKS;
    }
    assert_true(ours > 0.28);
}

TEST(test_two_of_ours_share_a_link)
{
    FOR_EACH_PATH(path, seed)
    {
        struct trial *trial = trial_new(path, seed);
        trial_add(trial, false, 0);
        trial_add(trial, false, spell(path) / 2);
        struct outcome outcome = finish(trial, 2 * spell(path));
        assert_above(fmin(outcome.share, outcome.others_share), 0.2);
        assert_above(outcome.share + outcome.others_share, 0.9);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_link_is_filled_with_a_short_queue_whatever_it_loses),
        cmocka_unit_test(test_tcp_leaves_a_lossy_link_idle),
        cmocka_unit_test(test_a_small_buffer_seldom_overflows),
        cmocka_unit_test(test_a_sender_that_is_often_late_does_not_take_a_full_buffer_for_an_empty_one),
        cmocka_unit_test(test_jitter_and_fades_are_not_taken_for_congestion),
        cmocka_unit_test(test_a_start_is_not_ended_by_jitter_and_seldom_overflows),
        cmocka_unit_test(test_jitter_far_longer_than_the_round_trip_does_not_shrink_the_window),
        cmocka_unit_test(test_a_pause_between_messages_is_not_taken_for_a_slow_link),
        cmocka_unit_test(test_a_policer_is_not_flooded),
        cmocka_unit_test(test_a_change_of_rate_or_of_delay_is_followed),
        cmocka_unit_test(test_cubic_keeps_a_third_and_so_do_we_on_average),
        cmocka_unit_test(test_two_of_ours_share_a_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
