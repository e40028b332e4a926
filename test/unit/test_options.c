#include <string.h>

#include "broker/mosquitto_api.h"
#include "broker/options.h"
#include "unit.h"

static struct options options;
static char error[OPTION_ERROR_SIZE];

static bool load(const char *name, const char *value)
{
    return options_load(&options, &(struct mosquitto_opt){(char *)name, (char *)value}, 1, error);
}

TEST(test_defaults)
{
    assert_true(options_load(&options, NULL, 0, error));
    assert_int_equal(options.rules.threshold_bytes, 10240);
    assert_ptr_equal(options.policy.policy, &policy_adaptive);
    assert_int_equal(options.policy.threshold_l, 0);
    assert_int_equal(options.policy.probe_interval, SECOND);
    assert_int_equal(options.policy.max_hold, 20 * SECOND);
    assert_int_equal(options.policy.congestion_duration, 17500 * MILLISECOND);
    assert_string_equal(options.latency_topic, "$lanes/latency");
    assert_true(filter_list_matches(&options.rules.keep_order, topic_matches, "spBv1.0/plant/NBIRTH/node"));
    assert_true(filter_list_matches(&options.rules.keep_order, topic_matches, "homie/5/lamp/$state"));
    assert_false(filter_list_matches(&options.rules.keep_order, topic_matches, "cameras/1"));
    options_free(&options);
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
    assert_ptr_equal(options.policy.policy, &policy_historic);
    assert_true(options_set(&options, "site_prefix", "24, 56", error));
    assert_int_equal(options.site_prefix.ipv4_bits, 24);
    assert_int_equal(options.site_prefix.ipv6_bits, 56);
    assert_true(options_set(&options, "site_prefix", "Off", error));
    assert_false(options.site_prefix.enabled);
    options_free(&options);
}

TEST(test_only_filters_may_be_given_two_values)
{
    struct mosquitto_opt given[] = {{"bulk", "a"}, {"bulk", "b"}, {"max_hold", "1s"}, {"max_hold", "2s"}};
    assert_true(options_load(&options, given, 3, error));
    assert_int_equal(options.rules.bulk.count, 2);
    options_free(&options);
    assert_false(options_load(&options, given, 4, error));
    assert_non_null(strstr(error, "max_hold is set twice"));
}

TEST(test_live_values_read_back_as_they_were_set)
{
    char text[UNIT_TEXT_SIZE];
    assert_true(load("threshold_s", "1500"));
    struct options copy = options;
    for (const struct option *option = option_table; option->name; option++)
        if (option->live)
            assert_true(options_set(&copy, option->name, options_get(&options, option, text), error));
    assert_int_equal(copy.rules.threshold_bytes, 1500);
    assert_memory_equal(&copy.policy, &options.policy, sizeof copy.policy);
    assert_string_equal(options_get(&options, option_by_name("congestion_duration"), text), "17500ms");
    options_free(&options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_spellings),
        cmocka_unit_test(test_bad_value_is_named_with_its_option_and_what_is_allowed),
        cmocka_unit_test(test_names_and_words_take_any_case),
        cmocka_unit_test(test_only_filters_may_be_given_two_values),
        cmocka_unit_test(test_live_values_read_back_as_they_were_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
