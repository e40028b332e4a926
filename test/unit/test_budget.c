/* The budget's marks, and cgroup limits as hosts and containers lay them out. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/budget.h"
#include "spool/pages.h"
#include "unit.h"

#define V2_MOUNT "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_UNLIMITED "9223372036854771712\n"

static char root[64];

static int make_root(void **state)
{
    (void)state;
    (void)snprintf(root, sizeof root, "/tmp/lanes-budget-XXXXXX");
    return mkdtemp(root) ? 0 : -1;
}

static int remove_one(const char *path, const struct stat *about, int type, struct FTW *walk)
{
    (void)about;
    (void)type;
    (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text)
{
    char path[256];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static uint64_t ram_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void test_without_a_limit_all_ram_is_usable(void **state)
{
    (void)state;
    assert_int_equal(usable_memory_bytes(root), ram_bytes());
    put("proc/self/cgroup", "0::/user.slice\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/user.slice/memory.max", "max\n");
    assert_int_equal(usable_memory_bytes(root), ram_bytes());
}

static void test_v2_takes_the_lowest_limit_on_the_way_up(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/system.slice/mosquitto.service\n");
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    put("sys/fs/cgroup/system.slice/mosquitto.service/memory.max", "209715200\n");
    put("sys/fs/cgroup/system.slice/other.service/memory.max", "4096\n");
    assert_int_equal(usable_memory_bytes(root), 200 * MEGABYTE);
    put("sys/fs/cgroup/system.slice/memory.max", "104857600\n");
    assert_int_equal(usable_memory_bytes(root), 100 * MEGABYTE);
    put("sys/fs/cgroup/system.slice/mosquitto.service/memory.high", "52428800\n");
    assert_int_equal(usable_memory_bytes(root), 50 * MEGABYTE);
}

static void test_v2_in_a_cgroup_namespace(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/memory.max", "67108864\n");
    assert_int_equal(usable_memory_bytes(root), 64 * MEGABYTE);
}

static void test_v1_on_a_hybrid_host(void **state)
{
    (void)state;
    put("proc/self/cgroup", "5:cpu,cpuacct:/else\n4:memory:/a/b\n0::/\n");
    put("proc/self/mountinfo", "31 25 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                               "32 25 0:28 / /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory\n"
                               "33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
    put("sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", V1_UNLIMITED);
    put("sys/fs/cgroup/cpu/a/b/memory.limit_in_bytes", "4096\n");
    assert_int_equal(usable_memory_bytes(root), ram_bytes());
    put("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "134217728\n");
    assert_int_equal(usable_memory_bytes(root), 128 * MEGABYTE);
}

static void test_v1_in_a_container_that_mounts_its_own_group(void **state)
{
    (void)state;
    put("proc/self/cgroup", "4:memory:/docker/abc\n");
    put("proc/self/mountinfo", "32 25 0:28 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "33554432\n");
    assert_int_equal(usable_memory_bytes(root), 32 * MEGABYTE);
}

static void test_marks_rise_for_every_budget(void **state)
{
    (void)state;
    for (uint64_t bytes = SMALLEST_BUDGET_BYTES; bytes < 4096 * GIGABYTE; bytes += bytes / 3) {
        struct budget budget = budget_of(bytes, UINT64_MAX);
        assert_true(budget.spill_bytes < budget.full_bytes && budget.full_bytes < budget.full_for_small_bytes);
        assert_true(budget.full_for_small_bytes < bytes && bytes <= budget.ceiling_bytes);
        assert_true(budget.ceiling_bytes < budget.last_bytes);
        assert_true(bytes < 128 * MEGABYTE || budget.ceiling_bytes == bytes);
    }
}

static void test_the_reserves_shrink_to_what_is_usable(void **state)
{
    (void)state;
    assert_int_equal(budget_of(64 * MEGABYTE, 128 * MEGABYTE).last_bytes, 80 * MEGABYTE);
    assert_int_equal(budget_of(0, 0).budget_bytes, SMALLEST_BUDGET_BYTES);
    for (uint64_t usable = MEGABYTE; usable < 4096 * GIGABYTE; usable += usable / 3) {
        struct budget automatic = budget_of(0, usable), too_much = budget_of(usable, usable);
        assert_int_equal(automatic.budget_bytes, usable / 2);
        assert_true(automatic.budget_bytes <= automatic.ceiling_bytes);
        assert_true(automatic.ceiling_bytes < automatic.last_bytes && automatic.last_bytes <= usable / 8 * 5);
        assert_true(usable <= too_much.ceiling_bytes && too_much.ceiling_bytes < too_much.last_bytes);
    }
}

static void test_heap_and_spool_fit_the_mapping_limits_together(void **state)
{
    (void)state;
    struct allowed_memory unlimited = allowed_memory(GIGABYTE, (struct mapping_limits){UINT64_MAX, UINT64_MAX});
    assert_int_equal(unlimited.usable_bytes, GIGABYTE);
    assert_true(unlimited.spool_address_bytes > 4096 * GIGABYTE);
    for (uint64_t limit = 4 * MEGABYTE; limit < 64 * GIGABYTE; limit += limit / 3) {
        struct allowed_memory allowed = allowed_memory(GIGABYTE, (struct mapping_limits){limit, UINT64_MAX});
        assert_true(allowed.usable_bytes <= GIGABYTE && allowed.usable_bytes + allowed.spool_address_bytes <= limit);
        allowed = allowed_memory(GIGABYTE, (struct mapping_limits){UINT64_MAX, limit});
        uint64_t index_bytes = allowed.spool_address_bytes / SPOOL_PAGE_BYTES * sizeof(struct page);
        assert_true(allowed.usable_bytes + index_bytes <= limit && allowed.spool_address_bytes > 100 * limit);
    }
}

int main(void)
{
#define IN_OWN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)
    const struct CMUnitTest tests[] = {
        IN_OWN_ROOT(test_without_a_limit_all_ram_is_usable),
        IN_OWN_ROOT(test_v2_takes_the_lowest_limit_on_the_way_up),
        IN_OWN_ROOT(test_v2_in_a_cgroup_namespace),
        IN_OWN_ROOT(test_v1_on_a_hybrid_host),
        IN_OWN_ROOT(test_v1_in_a_container_that_mounts_its_own_group),
        cmocka_unit_test(test_marks_rise_for_every_budget),
        cmocka_unit_test(test_the_reserves_shrink_to_what_is_usable),
        cmocka_unit_test(test_heap_and_spool_fit_the_mapping_limits_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
