#include <stdlib.h>
#include <string.h>

#include "all_options.h"
#include "base/host/mosquitto_api.h"
#include "unit.h"

static struct all_options options;
static char error[OPTION_ERROR_SIZE];

static bool load(const char *name, const char *value)
{
    return load_all(&options, &(struct option_line){(char *)name, (char *)value}, 1, error);
}

TEST(test_defaults)
{
    assert_true(load_all(&options, NULL, 0, error));
    assert_int_equal(options.sched.rules.threshold_bytes, 10240);
    assert_ptr_equal(options.sched.policy.policy, &policy_adaptive);
    assert_int_equal(options.sched.policy.threshold_l, 0);
    assert_int_equal(options.sched.policy.probe_interval, SECOND);
    assert_int_equal(options.sched.policy.max_hold, 20 * SECOND);
    assert_int_equal(options.sched.policy.congestion_duration, 17500 * MILLISECOND);
    assert_string_equal(options.link.latency_topic, "$lanes/latency");
    assert_true(filters_match(&options.sched.rules.keep_order, "spBv1.0/plant/NBIRTH/node"));
    assert_true(filters_match(&options.sched.rules.keep_order, "homie/5/lamp/$state"));
    assert_false(filters_match(&options.sched.rules.keep_order, "cameras/1"));
}

static bool is_slip(const char *name, const char *value)
{
    assert_true(load(name, value));
    return options_find_slip(&options.table, &(struct option_line){(char *)name, (char *)value}, error);
}

TEST(test_a_slip_is_taken_and_its_likely_meaning_named)
{
    static const char *const cases[][3] = {
        {"urgent", "a, b", "\"plugin_opt_urgent a\" and \"plugin_opt_urgent b\", each"},
        {"bulk", "a/+/x b/#", "\"plugin_opt_bulk a/+/x\" and \"plugin_opt_bulk b/#\""},
        {"live_first", "a;b", "\"plugin_opt_live_first b\""},
        {"urgent", "[\"a\",\"b\"]", "\"plugin_opt_urgent a\" and \"plugin_opt_urgent b\""},
        {"urgent", "= a/#", "\"plugin_opt_urgent a/#\"?"},
        {"urgent", "alarms/*", "\"alarms/#\""},
        {"latest_only", "cam/*/preview", "\"cam/+/preview\""},
        {"keep_order", "job/%c/>", "\"job/+/#\""},
        {"urgent", "alarms/", "\"alarms/#\""},
        {"urgent", "$share/group/alarms/#", "\"alarms/#\""},
        {"spool_limit", "20", "\"20MB\""},
        {"threshold_s", "10", "\"10KB\""},
        {"threshold_l", "500", "\"500ms\""},
        {"bridge_expiry", "7", "\"7d\""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_true(is_slip(cases[i][0], cases[i][1]));
        assert_non_null(strstr(error, cases[i][2]));
    }
    char many[2001] = "";
    for (size_t i = 0; i + 1 < sizeof many; i++)
        many[i] = "*,"[i % 2];
    assert_true(is_slip("urgent", many));
}

TEST(test_ordinary_values_are_no_slips)
{
    static const char *const cases[][2] = {
        {"urgent", "alarms/#"},  {"urgent", "/+/a-b_c.d"},   {"bulk", "$SYS/#"},     {"bulk", "#"},
        {"spool_limit", "0"},    {"spool_limit", "1048576"}, {"spool_limit", "20B"}, {"spool_limit", "auto"},
        {"threshold_s", "1000"}, {"threshold_l", "0.5"},     {"max_hold", "600"},    {"policy", "none"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_false(is_slip(cases[i][0], cases[i][1]));
}

TEST(test_spellings)
{
    uint64_t bytes;
    for (const char *const *text = (const char *[]){"10240", "10k", "10 KB", "10KiB", " 10kb\r", "10.0 K", NULL}; *text;
         text++) {
        assert_true(parse_size(*text, &bytes));
        assert_int_equal(bytes, 10240);
    }
    assert_true(parse_size("1.5MB", &bytes));
    assert_int_equal(bytes, 1572864);

    duration_t duration;
    for (const char *const *text = (const char *[]){"500ms", "0.5 s", ".5", "500 MS", "0.5 Seconds", NULL}; *text;
         text++) {
        assert_true(parse_duration(*text, &duration));
        assert_int_equal(duration, 500 * MILLISECOND);
    }
    assert_true(parse_duration("1m", &duration));
    assert_int_equal(duration, 60 * SECOND);
}

TEST(test_bad_value_is_named_with_its_option_and_what_is_allowed)
{
    static const char *const cases[][3] = {
        {"threshold_s", "-1", "10KB"},        {"threshold_s", "1,5MB", "10KB"},      {"threshold_s", "0x10", "10KB"},
        {"threshold_s", "1e3", "10KB"},       {"threshold_s", "10 KB x", "10KB"},    {"threshold_s", "1GB", "256MB"},
        {"threshold_s", "auto", "10KB"},      {"threshold_l", "0", "auto"},          {"max_hold", "10KB", "500ms"},
        {"max_hold", "nan", "500ms"},         {"policy", "fast", "historic"},        {"urgent", "a/#/b", "filter"},
        {"urgent", "\"alarms\"", "quotes"},   {"latency_topic", "a/+", "wildcards"}, {"site_prefix", "/33", "off"},
        {"site_prefix", "/24 /56 /8", "off"}, {"treshold_s", "1k", "threshold_s"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_false(load(cases[i][0], cases[i][1]));
        for (int part = 0; part < 3; part++)
            assert_non_null(strstr(error, cases[i][part]));
    }
}

TEST(test_names_and_words_take_any_case)
{
    assert_true(load("Policy", "HISTORIC"));
    assert_ptr_equal(options.sched.policy.policy, &policy_historic);
    assert_true(load("site_prefix", "24, 56"));
    assert_int_equal(options.site_prefix.ipv4_bits, 24);
    assert_int_equal(options.site_prefix.ipv6_bits, 56);
    assert_true(load("site_prefix", "Off"));
    assert_false(options.site_prefix.enabled);
}

TEST(test_only_filters_may_be_given_two_values)
{
    struct option_line given[] = {{"bulk", "a"}, {"bulk", "b"}, {"max_hold", "1s"}, {"max_hold", "2s"}};
    assert_true(load_all(&options, given, 3, error));
    assert_int_equal(options.sched.rules.bulk.count, 2);
    assert_false(load_all(&options, given, 4, error));
    assert_non_null(strstr(error, "max_hold is set twice"));
}

TEST(test_live_values_read_back_as_they_were_set)
{
    char text[UNIT_TEXT_SIZE];
    assert_true(load("threshold_s", "1500"));
    for (size_t i = 0; i < options.table.count; i++) {
        const struct option_field *field = &options.table.fields[i];
        uint64_t copy = 0;
        if (!field->option->live)
            continue;
        assert_true(option_set(field->option, &copy, option_get(field->option, field->value, text), error));
        assert_memory_equal(&copy, field->value,
                            field->option->type == &option_word ? sizeof(unsigned) : sizeof(void *));
    }
    const struct option_field *field = options_find(&options.table, "congestion_duration", "", error);
    assert_string_equal(option_get(field->option, field->value, text), "17500ms");
}

static void random_name(char *text, const char *const *levels, int choices)
{
    *text = 0;
    for (int count = 1 + rand() % 4; count-- > 0;)                               // NOLINT(cert-msc30-c,cert-msc50-cpp)
        text = stpcpy(stpcpy(text, levels[rand() % choices]), count ? "/" : ""); // NOLINT(cert-msc30-c,cert-msc50-cpp)
}

TEST(test_filters_match_as_in_mosquitto)
{
    static const char *const levels[] = {"a", "ab", "", "$a", "+", "#"};
    int matched = 0;
    for (int i = 0; i < 100000; i++) {
        char filter[16], topic[16];
        bool expected;
        random_name(filter, levels, 6);
        random_name(topic, levels, 4);
        if (mosquitto_sub_topic_check(filter) || mosquitto_topic_matches_sub(filter, topic, &expected))
            continue;
        if (filter_matches(filter, topic) != expected)
            fail_msg("%s against %s", filter, topic);
        matched += expected;
    }
    assert_true(matched > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_filters_match_as_in_mosquitto),
        cmocka_unit_test(test_a_slip_is_taken_and_its_likely_meaning_named),
        cmocka_unit_test(test_ordinary_values_are_no_slips),
        cmocka_unit_test(test_spellings),
        cmocka_unit_test(test_bad_value_is_named_with_its_option_and_what_is_allowed),
        cmocka_unit_test(test_names_and_words_take_any_case),
        cmocka_unit_test(test_only_filters_may_be_given_two_values),
        cmocka_unit_test(test_live_values_read_back_as_they_were_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
