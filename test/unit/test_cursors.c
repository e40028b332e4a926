#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "catchup/cursors.h"

static char folder[64];
static char path[96];
static char error[CURSORS_ERROR_BYTES];
static char loaded[256];

static int set_up(void **state)
{
    (void)state;
    snprintf(folder, sizeof(folder), "/tmp/lanes-cursors-XXXXXX");
    if (!mkdtemp(folder))
        return 1;
    snprintf(path, sizeof(path), "%s/cursors.db", folder);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    unlink(path);
    return rmdir(folder);
}

static bool describe(void *context, const struct cursor *cursor)
{
    (void)context;
    size_t used = strlen(loaded);
    snprintf(loaded + used, sizeof(loaded) - used, "%s|%s|%llx|%zu|%llu;", cursor->username, cursor->client_id,
             (unsigned long long)cursor->history, cursor->bound_count,
             (unsigned long long)cursor->bounds[cursor->bound_count - 1]);
    return true;
}

static struct cursors *open_cursors(void)
{
    loaded[0] = '\0';
    return cursors_open(path, describe, NULL, error);
}

static void put(struct cursors *cursors, const char *username, const char *client_id, size_t count, uint64_t last)
{
    uint64_t bounds[] = {0, 5, 7, 9};
    bounds[count ? count - 1 : 0] = last;
    assert_true(cursors_put(cursors, &(struct cursor){username, client_id, UINT64_MAX, bounds, count}));
}

static void test_the_last_write_of_each_device_is_read_back(void **state)
{
    (void)state;
    struct cursors *cursors = open_cursors();
    assert_int_not_equal(access(path, F_OK), 0);
    put(cursors, "", "gone", 2, 1);
    put(cursors, "a", "b'); --", 2, 1);
    put(cursors, "ab", "c", 2, 2);
    put(cursors, "a", "bc", 2, 3);
    put(cursors, "a", "b'); --", 4, UINT64_C(1) << 52);
    put(cursors, "", "gone", 0, 0);
    assert_true(cursors_close(cursors, error));

    assert_true(cursors_close(open_cursors(), error));
    assert_string_equal(loaded, "ab|c|ffffffffffffffff|2|2;a|bc|ffffffffffffffff|2|3;"
                                "a|b'); --|ffffffffffffffff|4|4503599627370496;");
}

static void test_a_failed_write_is_reported_and_made_good(void **state)
{
    (void)state;
    struct cursors *cursors = open_cursors();
    assert_int_equal(rmdir(folder), 0);
    put(cursors, "", "device", 2, 8);
    while (cursors_write(cursors) && !cursors_error(cursors))
        usleep(1000);
    assert_non_null(cursors_error(cursors));
    assert_int_equal(mkdir(folder, 0700), 0);
    assert_true(cursors_close(cursors, error));

    assert_true(cursors_close(open_cursors(), error));
    assert_string_equal(loaded, "|device|ffffffffffffffff|2|8;");
}

static void expect_refusal_after(const char *sql, const char *named)
{
    sqlite3 *db;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
    assert_null(open_cursors());
    assert_non_null(strstr(error, named));
}

static void test_a_damaged_or_newer_file_is_refused(void **state)
{
    (void)state;
    struct cursors *cursors = open_cursors();
    put(cursors, "", "device", 2, 8);
    assert_true(cursors_close(cursors, error));

    expect_refusal_after("UPDATE cursors SET bounds = zeroblob(16)", "damaged");
    expect_refusal_after("UPDATE cursors SET bounds = zeroblob(3)", "damaged");
    expect_refusal_after("PRAGMA user_version = 2", "version 2");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_the_last_write_of_each_device_is_read_back),
        TEST(test_a_failed_write_is_reported_and_made_good),
        TEST(test_a_damaged_or_newer_file_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
