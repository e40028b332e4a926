/* Sites against a fluid model of TCP: windows double each round trip, and a full link keeps a queue. */
#include <math.h>

#include "site/site.h"
#include "unit.h"

#define MEMBERS 24
#define FIRST_WINDOW_BYTES 14600

struct network {
    double bytes_per_s;
    bool shared; /* one link for all, or one each */
    duration_t round_trip;
    uint32_t message_bytes;
    int stalled; /* this many of the first members take nothing */
};

struct outcome {
    double mean_s;          /* until a member has its message */
    double mean_transfer_s; /* of which it spent this receiving */
};

static struct site site;
static struct site_member members[MEMBERS];
static instant_t now;

static void begin(void)
{
    site_init(&site);
    for (int i = 0; i < MEMBERS; i++)
        members[i] = (struct site_member){0};
    now = SECOND;
}

static double wanted_rate(const struct network *network, const struct site_member *member)
{
    if (member - members < network->stalled)
        return 0;
    double rounds = (double)(now - member->started_at) / (double)network->round_trip;
    return fmin(FIRST_WINDOW_BYTES * exp2(fmin(rounds - 1, 30)) / to_seconds(network->round_trip),
                1.5 * network->bytes_per_s);
}

static struct outcome burst(const struct network *network)
{
    struct outcome outcome = {0};
    instant_t began = now;
    duration_t step = network->round_trip / 4;
    int expected = MEMBERS - network->stalled;
    for (int i = 0; i < MEMBERS; i++)
        if (site_request(&site, &members[i], network->message_bytes, now))
            site_start(&site, &members[i], network->message_bytes, FIRST_WINDOW_BYTES, now);

    for (int done = 0; done < expected;) {
        now += step;
        assert_true(now < began + 1000 * SECOND);
        double all_wanted = 0;
        for (struct site_member *member = site.sending; member; member = member->next)
            all_wanted += wanted_rate(network, member);
        for (struct site_member *member = site.sending, *next; member; member = next) {
            next = member->next;
            double wanted = wanted_rate(network, member);
            double excess = (network->shared ? all_wanted : wanted) / network->bytes_per_s;
            uint64_t bytes =
                (uint64_t)fmin(wanted / fmax(1, excess) * to_seconds(step), (double)member->remaining_bytes);
            struct site_progress progress = {
                .delivered_bytes = bytes,
                .remaining_bytes = member->remaining_bytes - bytes,
                .round_trip = network->round_trip * (excess > 1 ? 2 : 1),
                .least_round_trip = network->round_trip,
            };
            if (progress.remaining_bytes == 0) {
                done++;
                outcome.mean_s += to_seconds(now - began) / expected;
                outcome.mean_transfer_s += to_seconds(now - member->started_at) / expected;
            }
            site_report(&site, member, &progress, now);
        }
        site_review(&site, now);
        for (struct site_member *member; (member = site_grant(&site));)
            site_start(&site, member, network->message_bytes, FIRST_WINDOW_BYTES, now);
    }
    now += 10 * SECOND;
    return outcome;
}

TEST(test_shared_link_is_kept_full_by_a_few)
{
    const struct network networks[] = {
        {250e3, true, 100 * MILLISECOND, 500000, 0},
        {2.5e6, true, 50 * MILLISECOND, 1000000, 0},
        {10e6, true, 10 * MILLISECOND, 3000000, 0},
    };
    for (size_t i = 0; i < sizeof networks / sizeof *networks; i++) {
        begin();
        double all_at_once_s = (double)MEMBERS * networks[i].message_bytes / networks[i].bytes_per_s;
        for (int round = 0; round < 3; round++) {
            struct outcome outcome = burst(&networks[i]);
            assert_true(outcome.mean_s < 0.7 * all_at_once_s);
            assert_true(outcome.mean_transfer_s < 0.2 * all_at_once_s);
        }
    }
}

TEST(test_separate_links_do_not_wait_once_they_are_known)
{
    const struct network networks[] = {{250e3, false, 50 * MILLISECOND, 1000000, 0},
                                       {1e9, true, 20 * MILLISECOND, 1000000, 0}};
    for (size_t i = 0; i < sizeof networks / sizeof *networks; i++) {
        begin();
        struct outcome first = burst(&networks[i]);
        assert_true(first.mean_s - first.mean_transfer_s < 25 * to_seconds(networks[i].round_trip));
        struct outcome second = burst(&networks[i]);
        assert_float_equal(second.mean_s, second.mean_transfer_s, 1e-6);
    }
}

TEST(test_site_that_becomes_one_slow_link_is_paced_again)
{
    begin();
    burst(&(struct network){2.5e6, false, 50 * MILLISECOND, 1000000, 0});
    const struct network slow = {2.5e6, true, 50 * MILLISECOND, 1000000, 0};
    struct outcome unpaced = burst(&slow);
    assert_true(burst(&slow).mean_transfer_s < unpaced.mean_transfer_s / 4);
}

TEST(test_stalled_members_hold_nobody_up)
{
    begin();
    double all_at_once_s = (MEMBERS - 4) * 1e6 / 2.5e6;
    assert_true(burst(&(struct network){2.5e6, true, 50 * MILLISECOND, 1000000, 4}).mean_s < 0.8 * all_at_once_s);
}

TEST(test_oldest_message_gets_the_next_turn_and_an_unused_turn_passes_on)
{
    begin();
    site_start(&site, &members[0], 1000000, FIRST_WINDOW_BYTES, now);
    site_start(&site, &members[1], 1000000, FIRST_WINDOW_BYTES, now);
    assert_false(site_request(&site, &members[2], 1000000, 20));
    assert_false(site_request(&site, &members[3], 1000000, 10));
    assert_null(site_grant(&site));

    site_leave(&site, &members[0]);
    assert_false(site_request(&site, &members[4], 1000000, 30));
    assert_ptr_equal(site_grant(&site), &members[3]);
    assert_null(site_grant(&site));
    site_withdraw(&site, &members[3]);
    assert_ptr_equal(site_grant(&site), &members[2]);
    assert_true(site_request(&site, &members[2], 1000000, 20));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_shared_link_is_kept_full_by_a_few),
        cmocka_unit_test(test_separate_links_do_not_wait_once_they_are_known),
        cmocka_unit_test(test_site_that_becomes_one_slow_link_is_paced_again),
        cmocka_unit_test(test_stalled_members_hold_nobody_up),
        cmocka_unit_test(test_oldest_message_gets_the_next_turn_and_an_unused_turn_passes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
