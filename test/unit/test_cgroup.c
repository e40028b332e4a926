/* Memory limits, as hosts and containers lay them out. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "memory/cgroup.h"
#include "unit.h"

#define V2_MOUNT "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_UNLIMITED "9223372036854771712\n"

static char root[64];

static int make_root(void **state)
{
    (void)state;
    (void)snprintf(root, sizeof root, "/tmp/lanes-cgroup-XXXXXX");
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
    char path[512];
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

static void test_a_systemd_service_has_the_lowest_limit_on_the_way_up(void **state)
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

static void test_docker_with_a_cgroup_namespace(void **state)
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

static void test_docker_in_the_hosts_namespace_and_a_slice_with_a_hyphen(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/my\\x2dapps.slice/docker-4f79.scope\n");
    put("proc/self/mountinfo",
        "30 25 0:26 /my\\134x2dapps.slice /sys/fs/cgroup ro,nosuid master:4 - cgroup2 cgroup rw,nsdelegate\n");
    put("sys/fs/cgroup/docker-4f79.scope/memory.max", "67108864\n");
    assert_int_equal(usable_memory_bytes(root), 64 * MEGABYTE);
}

#define POD "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podd054_72df.slice"

static void test_a_privileged_kubernetes_container_has_its_pods_limit(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::" POD "/cri-containerd-84ad.scope\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/kubepods.slice/memory.max", "536870912\n");
    put("sys/fs/cgroup" POD "/memory.max", "134217728\n");
    put("sys/fs/cgroup" POD "/cri-containerd-84ad.scope/memory.max", "max\n");
    assert_int_equal(usable_memory_bytes(root), 128 * MEGABYTE);
}

static void test_a_group_with_colons_in_its_name(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/system.slice/kubepods-podd054.slice:cri-containerd:84ad\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/system.slice/kubepods-podd054.slice:cri-containerd:84ad/memory.max", "67108864\n");
    assert_int_equal(usable_memory_bytes(root), 64 * MEGABYTE);
}

static void test_a_kubernetes_pods_hidden_limit_in_v1(void **state)
{
    (void)state;
    put("proc/self/cgroup", "10:memory:/kubepods/burstable/podd054/84ad\n");
    put("proc/self/mountinfo",
        "32 25 0:28 /kubepods/burstable/podd054/84ad /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", V1_UNLIMITED);
    put("sys/fs/cgroup/memory/memory.stat",
        "cache 4096\nhierarchical_memory_limit 134217728\nhierarchical_memsw_limit 268435456\n");
    assert_int_equal(usable_memory_bytes(root), 128 * MEGABYTE);
}

static void test_a_service_in_lxc_whose_limit_is_above_its_namespace(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/system.slice/mosquitto.service\n");
    put("proc/self/mountinfo",
        V2_MOUNT "41 22 0:44 /proc/meminfo /proc/meminfo rw,nosuid master:9 - fuse.lxcfs lxcfs rw,allow_other\n");
    put("sys/fs/cgroup/memory.max", "max\n");
    put("proc/meminfo", "MemTotal:         262144 kB\nMemFree:          131072 kB\n");
    assert_int_equal(usable_memory_bytes(root), 256 * MEGABYTE);
}

static void test_the_limits_of_other_groups_do_not_count(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/jobs/a10\n");
    put("proc/self/mountinfo", "30 25 0:26 /jobs/a1 /mnt/a1 rw - cgroup2 none rw\n");
    put("mnt/a1/memory.max", "4096\n");
    put("mnt/a10/memory.max", "4096\n");
    assert_int_equal(usable_memory_bytes(root), ram_bytes());

    put("proc/self/cgroup", "0::/../moved_out\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/memory.max", "4096\n");
    assert_int_equal(usable_memory_bytes(root), ram_bytes());
}

int main(void)
{
#define IN_OWN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)
    const struct CMUnitTest tests[] = {
        IN_OWN_ROOT(test_without_a_limit_all_ram_is_usable),
        IN_OWN_ROOT(test_a_systemd_service_has_the_lowest_limit_on_the_way_up),
        IN_OWN_ROOT(test_docker_with_a_cgroup_namespace),
        IN_OWN_ROOT(test_v1_on_a_hybrid_host),
        IN_OWN_ROOT(test_v1_in_a_container_that_mounts_its_own_group),
        IN_OWN_ROOT(test_docker_in_the_hosts_namespace_and_a_slice_with_a_hyphen),
        IN_OWN_ROOT(test_a_privileged_kubernetes_container_has_its_pods_limit),
        IN_OWN_ROOT(test_a_group_with_colons_in_its_name),
        IN_OWN_ROOT(test_a_kubernetes_pods_hidden_limit_in_v1),
        IN_OWN_ROOT(test_a_service_in_lxc_whose_limit_is_above_its_namespace),
        IN_OWN_ROOT(test_the_limits_of_other_groups_do_not_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
