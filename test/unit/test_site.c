/* Sites against a fluid model of TCP: windows double each round trip, links queue, and acks come a round trip late. */
#include <math.h>
#include <string.h>

#include "site/site.h"
#include "unit.h"

#define MEMBERS 24
#define STEPS_PER_ROUND_TRIP 32
#define FIRST_WINDOW_BYTES (10.0 * SEGMENT_BYTES)

struct network {
    double bytes_per_s;
    bool shared; /* one link for all, or one each */
    duration_t round_trip;
    uint32_t message_bytes;
    int stalled;              /* this many of the first members take nothing */
    double most_window_bytes; /* as chance loss would set it; 0 is none */
    duration_t others_queue;  /* which begins a second into the burst */
};

struct outcome {
    double mean_s;          /* until a member has its message */
    double mean_transfer_s; /* of which it spent this receiving */
    double mean_queue_s;
};

struct tcp {
    double window, unsent, queued, flight; /* in bytes */
    double crossed[STEPS_PER_ROUND_TRIP];
    duration_t round_trips[STEPS_PER_ROUND_TRIP];
    bool speeding_up;
};

static struct site site;
static struct site_member members[MEMBERS];
static struct tcp tcps[MEMBERS];
static instant_t now;

static void begin(void)
{
    site_init(&site);
    site.member_count = MEMBERS;
    memset(members, 0, sizeof members);
    now = SECOND;
}

static void start(const struct network *network, struct site_member *member)
{
    tcps[member - members] = (struct tcp){FIRST_WINDOW_BYTES, network->message_bytes, .speeding_up = true};
    site_start(&site, member, network->message_bytes, now);
}

static void send_step(const struct network *network, struct site_member *member, double step_s)
{
    struct tcp *tcp = &tcps[member - members];
    double bytes = member - members < network->stalled ? 0 : fmin(tcp->unsent, fmax(tcp->window - tcp->flight, 0));
    if (member->share > 0)
        bytes = fmin(bytes, member->share * step_s);
    tcp->unsent -= bytes;
    tcp->flight += bytes;
    tcp->queued += bytes;
}

/* `ahead` is all that is queued on its link. */
static struct site_progress ack_step(const struct network *network, struct tcp *tcp, double ahead, duration_t others)
{
    duration_t step = network->round_trip / STEPS_PER_ROUND_TRIP;
    size_t slot = (size_t)(now / step % STEPS_PER_ROUND_TRIP);
    double acked = tcp->crossed[slot], crossing = fmin(ahead, network->bytes_per_s * to_seconds(step));
    duration_t round_trip = later(tcp->round_trips[slot], network->round_trip);
    tcp->crossed[slot] = ahead > 0 ? crossing * tcp->queued / ahead : 0;
    tcp->round_trips[slot] = network->round_trip + others + from_seconds((ahead - crossing) / network->bytes_per_s);
    tcp->queued -= tcp->crossed[slot];
    if (tcp->speeding_up && tcp->window < 2 * tcp->flight)
        tcp->window += acked;
    tcp->flight -= acked;
    if (network->most_window_bytes > 0 && tcp->window > network->most_window_bytes)
        tcp->speeding_up = false;
    tcp->speeding_up &= round_trip - others < 2 * network->round_trip;
    return (struct site_progress){
        .delivered_bytes = (uint64_t)llround(acked),
        .remaining_bytes = (uint64_t)llround(fmax(tcp->unsent + tcp->flight, 0)),
        .wanted_rate = tcp->unsent > 0 ? tcp->window / to_seconds(round_trip) : 0,
        .round_trip = round_trip,
        .least_round_trip = network->round_trip,
        .speeding_up = tcp->speeding_up,
        .restartable = network->most_window_bytes == 0,
    };
}

static struct outcome burst(const struct network *network)
{
    struct outcome outcome = {0};
    instant_t began = now;
    duration_t step = network->round_trip / STEPS_PER_ROUND_TRIP;
    int expected = MEMBERS - network->stalled;
    for (int i = 0; i < MEMBERS; i++)
        if (site_request(&site, &members[i], network->message_bytes, now))
            start(network, &members[i]);

    for (int done = 0; done < expected;) {
        now += step;
        assert_true(now < began + 1000 * SECOND);
        double all_queued = 0;
        for (struct site_member *member = site.sending; member; member = member->next) {
            send_step(network, member, to_seconds(step));
            all_queued += tcps[member - members].queued;
        }
        outcome.mean_queue_s += all_queued / network->bytes_per_s * to_seconds(step);
        for (struct site_member *member = site.sending, *next; member; member = next) {
            next = member->next;
            struct tcp *tcp = &tcps[member - members];
            struct site_progress progress = ack_step(network, tcp, network->shared ? all_queued : tcp->queued,
                                                     now > began + SECOND ? network->others_queue : 0);
            if (progress.remaining_bytes == 0) {
                done++;
                outcome.mean_s += to_seconds(now - began) / expected;
                outcome.mean_transfer_s += to_seconds(now - member->started_at) / expected;
            }
            site_report(&site, member, &progress, now);
        }
        site_review(&site, now);
        for (struct site_member *member = site.sending; member; member = member->next)
            tcps[member - members].speeding_up |= site_member_lags(&site, member);
        for (struct site_member *member; (member = site_grant(&site));)
            start(network, member);
    }
    outcome.mean_queue_s /= to_seconds(now - began);
    now += 10 * SECOND;
    return outcome;
}

static double all_at_once_s(const struct network *network)
{
    return (MEMBERS - network->stalled) * (double)network->message_bytes / network->bytes_per_s;
}

TEST(test_shared_link_is_kept_full_by_a_few_and_its_queue_short)
{
    const struct network networks[] = {
        {250e3, true, 96 * MILLISECOND, .message_bytes = 500000},
        {2.5e6, true, 48 * MILLISECOND, .message_bytes = 1000000},
        {2.5e6, true, 192 * MILLISECOND, .message_bytes = 1000000},
        {10e6, true, 16 * MILLISECOND, .message_bytes = 3000000},
    };
    for (const struct network *network = networks; network < networks + sizeof networks / sizeof *networks; network++) {
        begin();
        for (int round = 0; round < 3; round++) {
            struct outcome outcome = burst(network);
            assert_true(outcome.mean_s < 0.8 * all_at_once_s(network));
            assert_true(outcome.mean_transfer_s < 0.25 * all_at_once_s(network));
            assert_true(outcome.mean_queue_s < 0.005 + to_seconds(network->round_trip) / 3);
        }
    }
}

TEST(test_separate_links_do_not_wait_once_they_are_known)
{
    const struct network networks[] = {
        {250e3, false, 48 * MILLISECOND, .message_bytes = 1000000},
        {2.5e6, false, 48 * MILLISECOND, .message_bytes = 1000000},
        {1e9, true, 16 * MILLISECOND, .message_bytes = 1000000},
    };
    for (const struct network *network = networks; network < networks + sizeof networks / sizeof *networks; network++) {
        begin();
        struct outcome first = burst(network);
        assert_true(first.mean_s - first.mean_transfer_s < 25 * to_seconds(network->round_trip));
        for (int again = 0; again < 4; again++) {
            struct outcome next = burst(network);
            assert_true(next.mean_s < 1.05 * next.mean_transfer_s);
        }
    }
}

/* One look, a round trip after the last, at two members who each have this much delivered and meet this queue. */
static void look_at_two(uint64_t delivered_bytes, uint64_t resent_bytes, duration_t queue)
{
    const duration_t path = 50 * MILLISECOND;
    now += path + later(queue, 5 * MILLISECOND);
    for (int i = 0; i < 2; i++) {
        struct site_progress progress = {delivered_bytes,    resent_bytes, 1000000, 1e6, path + queue, path,
                                         .speeding_up = true};
        site_report(&site, &members[i], &progress, now);
    }
    site_review(&site, now);
}

static void start_two(void)
{
    for (int i = 0; i < 2; i++)
        site_start(&site, &members[i], 1000000, now);
    look_at_two(1000, 0, 0);
}

TEST(test_separate_links_are_not_forgotten_in_the_first_round_of_a_burst)
{
    /* Too slow for the known links, as when the queue has only just formed; and just their rate. */
    const uint64_t delivered[] = {40000, 150000};
    for (int i = 0; i < 2; i++) {
        begin();
        site.ceiling = members[0].ceiling = members[1].ceiling = 1e6;
        members[0].round_bytes = members[1].round_bytes = i ? 100000 : 0; /* from the end of the last burst */
        start_two();
        now -= 50 * MILLISECOND;
        look_at_two(0, 0, 0);
        look_at_two(delivered[i], 0, 100 * MILLISECOND);
        assert_true(site.flow.rate.current > 0);
        assert_true(site.ceiling > 0);
    }
}

TEST(test_an_idle_round_of_repairs_does_not_end_the_sites_rate)
{
    begin();
    start_two();
    look_at_two(150000, 0, 0);
    double rate = site.flow.rate.top;
    look_at_two(15000, 0, 0);
    look_at_two(15000, 10000, 0);
    assert_true(site.flow.rate.top < rate && site.flow.rate.top > 0.4 * rate);
}

TEST(test_a_burst_that_crosses_in_a_round_trip_has_no_turns_and_no_limits)
{
    begin();
    burst(&(struct network){500e3, true, 512 * MILLISECOND, .message_bytes = 500000});
    for (int i = 0; i < MEMBERS; i++) {
        assert_true(site_request(&site, &members[i], 8000, now));
        site_start(&site, &members[i], 8000, now);
        assert_true(members[i].share == 0);
    }
    /* More of the same is no longer brief. */
    for (int i = 0; i < MEMBERS; i++)
        site_start(&site, &members[i], 8000, now);
    site_review(&site, now);
    assert_true(members[0].share > 0);
}

TEST(test_site_that_becomes_one_slow_link_takes_turns_again)
{
    begin();
    burst(&(struct network){2.5e6, false, 48 * MILLISECOND, .message_bytes = 1000000});
    const struct network slow = {2.5e6, true, 48 * MILLISECOND, .message_bytes = 1000000};
    burst(&slow);
    assert_true(burst(&slow).mean_transfer_s < 0.25 * all_at_once_s(&slow));
}

TEST(test_a_link_that_has_become_faster_is_used)
{
    begin();
    burst(&(struct network){250e3, true, 48 * MILLISECOND, .message_bytes = 100000});
    const struct network fast = {5e6, true, 48 * MILLISECOND, .message_bytes = 2000000};
    assert_true(burst(&fast).mean_s < 0.75 * all_at_once_s(&fast));
}

TEST(test_members_that_tcp_holds_back_make_room_for_more)
{
    begin();
    const struct network lossy = {2.5e6, true, 48 * MILLISECOND, 1000000, .most_window_bytes = 20000};
    assert_true(burst(&lossy).mean_s < 0.85 * all_at_once_s(&lossy));
}

TEST(test_a_queue_that_others_fill_is_not_waited_for)
{
    begin();
    const struct network busy = {2.5e6, true, 48 * MILLISECOND, 1000000, .others_queue = 200 * MILLISECOND};
    assert_true(burst(&busy).mean_s < 0.85 * all_at_once_s(&busy));
}

TEST(test_stalled_members_hold_nobody_up)
{
    begin();
    const struct network network = {2.5e6, true, 48 * MILLISECOND, 1000000, .stalled = 4};
    assert_true(burst(&network).mean_s < 0.8 * all_at_once_s(&network));
}

TEST(test_a_member_with_a_backlog_goes_to_the_back_with_each_message)
{
    begin();
    site_start(&site, &members[0], 1000000, now);
    site_start(&site, &members[1], 1000000, now);
    site_start(&site, &members[0], 1000000, now);
    assert_ptr_equal(site.sending, &members[1]);
    assert_int_equal(site.sending_count, 2);
}

TEST(test_oldest_message_gets_the_next_turn_and_an_unused_turn_passes_on)
{
    begin();
    site_start(&site, &members[0], 1000000, now);
    site_start(&site, &members[1], 1000000, now);
    site_start(&site, &members[5], 1000000, now);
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
        cmocka_unit_test(test_shared_link_is_kept_full_by_a_few_and_its_queue_short),
        cmocka_unit_test(test_separate_links_do_not_wait_once_they_are_known),
        cmocka_unit_test(test_separate_links_are_not_forgotten_in_the_first_round_of_a_burst),
        cmocka_unit_test(test_an_idle_round_of_repairs_does_not_end_the_sites_rate),
        cmocka_unit_test(test_a_burst_that_crosses_in_a_round_trip_has_no_turns_and_no_limits),
        cmocka_unit_test(test_site_that_becomes_one_slow_link_takes_turns_again),
        cmocka_unit_test(test_a_link_that_has_become_faster_is_used),
        cmocka_unit_test(test_members_that_tcp_holds_back_make_room_for_more),
        cmocka_unit_test(test_a_queue_that_others_fill_is_not_waited_for),
        cmocka_unit_test(test_stalled_members_hold_nobody_up),
        cmocka_unit_test(test_a_member_with_a_backlog_goes_to_the_back_with_each_message),
        cmocka_unit_test(test_oldest_message_gets_the_next_turn_and_an_unused_turn_passes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
