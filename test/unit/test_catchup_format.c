#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "catchup_message.h"

static struct message two_records(void)
{
    struct message message;
    put_header(&message, (struct catchup_header){2, 9, 0xabc, 10, 15, 20, 777});
    put_record(&message, 11, "a/b", BYTES("\x26\0\1k\0\1v\x01\x01"), "one");
    put_record(&message, 13, "", BYTES(""), "two");
    return message;
}

static struct catchup_refusal refusal_of(const struct message *message, enum catchup_kind kind)
{
    struct catchup_header header;
    struct catchup_refusal refusal;
    assert_false(catchup_parse(bytes_of(message), kind, check_text, &header, &refusal));
    return refusal;
}

static void test_records_are_read_back(void **state)
{
    (void)state;
    struct message message = two_records();
    struct catchup_header header;
    struct catchup_refusal refusal;
    assert_true(catchup_parse(bytes_of(&message), CATCHUP_REP, check_text, &header, &refusal));
    assert_true(header.request == 9 && header.history == 0xabc && header.after == 10 && header.through == 15);
    assert_true(header.newest == 20 && header.clock_ms == 777);

    struct catchup_reader reader = catchup_reader_start(bytes_of(&message));
    struct catchup_record record;
    struct catchup_property property;
    assert_true(catchup_read_record(&reader, &record));
    assert_true(catchup_read_property(&record.properties, &property));
    assert_true(property.id == CATCHUP_USER_PROPERTY && property.name.data[0] == 'k' && property.value.data[0] == 'v');
    assert_true(catchup_read_record(&reader, &record));
    assert_true(record.number == 13 && record.time_ms == 1013 && record.qos == 1 && !record.retain);
    assert_memory_equal(record.topic.data, "a/b", 3);
    assert_memory_equal(record.payload.data, "two", 3);
    assert_false(catchup_read_record(&reader, &record));
}

static void test_every_other_length_is_refused(void **state)
{
    (void)state;
    struct message message = two_records();
    size_t whole = message.size;
    message.data[whole] = 0;
    for (message.size = 0; message.size <= whole + 1; message.size++) {
        if (message.size != whole)
            assert_int_equal(refusal_of(&message, CATCHUP_REP).reason, CATCHUP_MALFORMED);
    }
}

static void test_each_bad_field_is_named(void **state)
{
    (void)state;
    static const struct {
        size_t offset;
        uint8_t value;
        const char *named;
    } faults[] = {
        {0, 2, "version"},       {1, 1, "reserved"},    {3, 3, "ends before"},    {3, 1, "bytes follow"},
        {23, 16, "after <="},    {31, 21, "after <="},  {32, 1, "2^53"},          {40, 1, "clock"},
        {55, 10, "must rise"},   {55, 13, "must rise"}, {55, 16, "must rise"},    {56, 1, "time"},
        {64, 3, "flags"},        {64, 8, "flags"},      {66, 0, "needs a topic"}, {69, 0xff, "longer"},
        {74, '#', "topic name"}, {76, 2, "property"},   {79, 0, "name"},          {82, 0, "value"},
        {84, 2, "bad value"},
    };
    for (size_t i = 0; i < sizeof(faults) / sizeof(faults[0]); i++) {
        struct message message = two_records();
        message.data[faults[i].offset] = faults[i].value;
        assert_non_null(strstr(refusal_of(&message, CATCHUP_REP).detail, faults[i].named));
    }
    struct message message = two_records();
    assert_non_null(strstr(refusal_of(&message, CATCHUP_END).detail, "end marker"));
}

static void test_the_longest_notices_fit(void **state)
{
    (void)state;
    char text[CATCHUP_NOTICE_BYTES];
    struct catchup_request request;
    memset(&request, 0xff, sizeof(request));
    assert_int_equal(text[catchup_write_request(text, &request) - 1], '}');

    char detail[121] = {0};
    memset(detail, 'x', sizeof(detail) - 1);
    struct catchup_header header;
    memset(&header, 0xff, sizeof(header));
    struct catchup_refusal refusal = {CATCHUP_UNSUPPORTED_VERSION, UINT64_MAX, detail};
    assert_int_equal(text[catchup_write_refusal(text, &refusal, &header) - 1], '}');
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_records_are_read_back),
        cmocka_unit_test(test_every_other_length_is_refused),
        cmocka_unit_test(test_each_bad_field_is_named),
        cmocka_unit_test(test_the_longest_notices_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
