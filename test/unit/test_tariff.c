#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tariff/book.h"
#include "tariff/cap.h"
#include "tariff/options.h"
#include "unit.h"

#define HOUR_S INT64_C(3600)
#define DAY_S (24 * HOUR_S)
#define NOON_S INT64_C(1801396800) /* 31 January 2027 */
#define YEARS_AHEAD_S (NOON_S + 3000 * DAY_S)

/* The bytes a second that leave when each packet goes as soon as it may, and costs `extra_bytes` more than it said. */
static double rate_sent(double cap_bytes_per_s, uint32_t packet_max_bytes, double extra_bytes, double acks_per_s)
{
    struct cap cap = {cap_bytes_per_s, .at = SECOND};
    uint64_t seed = 1;
    double sent_bytes = 0, unseen_bytes = 0;
    for (instant_t now = SECOND; now < 601 * SECOND; now += 2 * MILLISECOND) {
        cap_charge(&cap, 0, unseen_bytes + acks_per_s / 500, now);
        unseen_bytes = 0;
        while (cap_opens_at(&cap) <= now) {
            unseen_bytes += extra_bytes;
            double bytes = 1 + random_below(&seed, packet_max_bytes);
            cap_charge(&cap, bytes, 0, now);
            sent_bytes += bytes + extra_bytes;
        }
    }
    return sent_bytes / 600;
}

TEST(test_a_cap_is_kept_and_used_with_headers_counted)
{
    for (unsigned rate = 250; rate < 1000000; rate *= 7)
        for (uint32_t packet_bytes = 60; packet_bytes < 8 * rate; packet_bytes *= 9)
            assert_true(fabs(rate_sent(rate, packet_bytes, 52, 0) / rate - 1) < 0.03);
}

TEST(test_acks_count_against_a_cap_but_cannot_take_all_of_it)
{
    assert_in_range(rate_sent(10000, 1000, 0, 4000), 5900, 6100);
    assert_in_range(rate_sent(10000, 1000, 0, 40000), 2400, 2600);
}

static struct quota used_up(enum quota_span span, int64_t calendar_s)
{
    struct quota quota = {0};
    quota_set_limit(&quota, (struct quota_limit){1000, span}, calendar_s);
    quota.used_bytes = 1000;
    return quota;
}

TEST(test_bulk_waits_from_four_fifths_and_live_from_all)
{
    struct quota quota = used_up(QUOTA_DAY, NOON_S);
    quota.used_bytes = 799;
    assert_int_equal(quota_clearance(&quota, 0), CLEAR_ALL);
    assert_int_equal(quota_clearance(&quota, 1), CLEAR_LIVE);
    assert_int_equal(quota_clearance(&quota, 200), CLEAR_LIVE);
    assert_int_equal(quota_clearance(&quota, 201), CLEAR_URGENT);
}

TEST(test_periods_follow_the_utc_calendar)
{
    for (enum quota_span span = QUOTA_DAY; span <= QUOTA_MONTH; span++) {
        struct quota quota = used_up(span, NOON_S);
        assert_false(quota_advance(&quota, SECOND, NOON_S + 12 * HOUR_S - 1));
        assert_true(quota_advance(&quota, SECOND, NOON_S + 12 * HOUR_S));
        assert_int_equal(quota.used_bytes, 0);
        int periods = 0;
        for (int64_t hour = 1; hour <= 365 * INT64_C(24); hour++)
            periods += quota_advance(&quota, HOUR_S * SECOND, NOON_S + (12 + hour) * HOUR_S);
        assert_int_equal(periods, span == QUOTA_DAY ? 365 : 12);
    }
}

TEST(test_boots_in_1970_give_no_new_quota)
{
    struct quota quota = used_up(QUOTA_DAY, NOON_S);
    for (int boot = 0; boot < 20; boot++) {
        assert_false(quota_advance(&quota, SECOND, 10));
        assert_false(quota_advance(&quota, SECOND, NOON_S - DAY_S));
        assert_false(quota_advance(&quota, SECOND, NOON_S + boot));
    }
}

TEST(test_a_date_that_was_far_ahead_holds_only_until_the_next_period)
{
    for (enum quota_span span = QUOTA_DAY; span <= QUOTA_MONTH; span++) {
        struct quota quota = used_up(span, YEARS_AHEAD_S);
        assert_false(quota_advance(&quota, SECOND, NOON_S));
        assert_true(quota_advance(&quota, SECOND, NOON_S + DAY_S));
        assert_true(quota_advance(&quota, SECOND, NOON_S + 32 * DAY_S));
    }
}

TEST(test_a_clock_that_stands_still_holds_only_for_a_period_of_running)
{
    struct quota quota = used_up(QUOTA_DAY, NOON_S);
    int hours = 1;
    while (!quota_advance(&quota, HOUR_S * SECOND, hours % 2 ? NOON_S : 0))
        assert_true(++hours <= 25);
    assert_true(hours > 24);
}

TEST(test_another_limit_keeps_what_was_used)
{
    struct quota quota = used_up(QUOTA_DAY, NOON_S);
    quota_set_limit(&quota, (struct quota_limit){5000, QUOTA_DAY}, NOON_S);
    quota_set_limit(&quota, (struct quota_limit){5000, QUOTA_MONTH}, NOON_S);
    assert_false(quota_advance(&quota, SECOND, NOON_S));
    assert_int_equal(quota.used_bytes, 1000);
    quota_set_limit(&quota, (struct quota_limit){5000, QUOTA_DAY}, NOON_S);
    assert_int_equal(quota.used_bytes, 0);
}

static bool give(struct tariff_options *options, size_t row, const char *line)
{
    const struct option *option = &tariff_options[row];
    return option->type->parse(option, line, (char *)options + option->offset);
}

TEST(test_lines_as_people_write_them)
{
    static const struct {
        const char *line;
        double bytes_per_s;
    } rates[] = {{"up 256kbit", 32000},     {"up  256 Kbit/s\r", 32000}, {"up\t1.5Mbps", 187500}, {"up 32KB/s", 32768},
                 {"up 2 MiB / s", 2 << 20}, {"up 9600bps", 1200},        {"up none", 0}};
    static const char *const bad_rates[] = {"up",        "256kbit",    "up 256",      "up 32KB",
                                            "up 32kb/s", "up 1MBps",   "up 0kbit",    "up -256kbit",
                                            "up fast",   "up 1e3kbit", "\"up\" 1Mbit"};
    static const char *const bad_quotas[] = {"up 1GB", "1GB/day", "up 1GB/week", "up 50/day", "up 1Gbit/day"};
    struct tariff_options options = {0};
    assert_true(give(&options, 0, "* 8kbit") && give(&options, 0, "up 2 16kbit") &&
                give(&options, 1, "* 1 GB / Month"));
    for (size_t i = 0; i < sizeof(rates) / sizeof(*rates); i++) {
        assert_true(give(&options, 0, rates[i].line));
        assert_int_equal(tariff_terms_for(&options, "up", true).bytes_per_s, rates[i].bytes_per_s);
    }
    for (size_t i = 0; i < sizeof(bad_rates) / sizeof(*bad_rates); i++)
        assert_false(give(&options, 0, bad_rates[i]));
    for (size_t i = 0; i < sizeof(bad_quotas) / sizeof(*bad_quotas); i++)
        assert_false(give(&options, 1, bad_quotas[i]));
    assert_int_equal(tariff_terms_for(&options, "up 2", false).bytes_per_s, 2000);
    assert_int_equal(tariff_terms_for(&options, "u", true).bytes_per_s, 1000);
    assert_int_equal(tariff_terms_for(&options, "u", false).bytes_per_s, 0);
    assert_int_equal(tariff_terms_for(&options, "up", true).quota.bytes, 1 << 30);
    assert_int_equal(tariff_terms_for(&options, "up", true).quota.span, QUOTA_MONTH);
    option_release_list(&options.rates);
    option_release_list(&options.quotas);
}

static void add_up(void *context, const struct book_entry *entry)
{
    assert_int_equal(strncmp(entry->name, entry->outgoing ? "up" : "site 7", strlen(entry->name)), 0);
    assert_int_equal(entry->quota.limit.span, entry->outgoing ? QUOTA_DAY : QUOTA_MONTH);
    *(uint64_t *)context += entry->quota.used_bytes;
}

TEST(test_a_file_that_is_cut_short_gives_only_whole_numbers)
{
    char folder[] = "/tmp/lanes-quota-XXXXXX", path[64];
    struct book book;
    assert_true(mkdtemp(folder) && book_begin(&book, folder));
    book_add(&book, &(struct book_entry){true, "up", used_up(QUOTA_DAY, NOON_S)});
    book_add(&book, &(struct book_entry){false, "site 7", used_up(QUOTA_MONTH, NOON_S)});
    assert_true(book_end(&book));
    book.job.run(&book.job);
    (void)snprintf(path, sizeof(path), "%s/" BOOK_FILE, folder);
    for (size_t bytes = book.bytes; bytes > strcspn(book.text, "\n"); bytes--) {
        uint64_t used_bytes = 0, lines = 0, last_words = 0;
        for (size_t i = 0; i < bytes; i++) {
            lines += book.text[i] == '\n';
            last_words = book.text[i] == '\n' ? 0 : last_words + (book.text[i] == ' ');
        }
        /* An editor may leave out the last line break, so a line counts once it has the six words before its name. */
        bool last_counts = last_words >= 6;
        assert_int_equal(truncate(path, (off_t)bytes), 0);
        assert_int_equal(book_read(folder, add_up, &used_bytes),
                         book.text[bytes - 1] == '\n' || last_counts ? BOOK_SOUND : BOOK_DAMAGED);
        assert_int_equal(used_bytes, 1000 * (lines - 1 + last_counts));
    }
    free(book.text);
    assert_true(unlink(path) == 0 && rmdir(folder) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_cap_is_kept_and_used_with_headers_counted),
        cmocka_unit_test(test_acks_count_against_a_cap_but_cannot_take_all_of_it),
        cmocka_unit_test(test_bulk_waits_from_four_fifths_and_live_from_all),
        cmocka_unit_test(test_periods_follow_the_utc_calendar),
        cmocka_unit_test(test_boots_in_1970_give_no_new_quota),
        cmocka_unit_test(test_a_date_that_was_far_ahead_holds_only_until_the_next_period),
        cmocka_unit_test(test_a_clock_that_stands_still_holds_only_for_a_period_of_running),
        cmocka_unit_test(test_another_limit_keeps_what_was_used),
        cmocka_unit_test(test_lines_as_people_write_them),
        cmocka_unit_test(test_a_file_that_is_cut_short_gives_only_whole_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
