#include "memory/budget.h"

#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/numbers.h"
#include "spool/pages.h"

/* Mosquitto's default window of 20 messages, at a little over 1 MB each. */
#define WINDOW_BYTES (24 * MEGABYTE)

/* The rest is for connections, the read cache, a packet while it is copied, and what malloc cannot use again. */
#define USABLE_EIGHTHS 5
/* Clients that both publish and subscribe need some reserve, however tight the limit. */
#define LEAST_RESERVE_PART 16
/* The spool has three, and the journal, the cursors and the status page one each. */
#define PLUGIN_THREADS 6
/* The spool's index may take this part of RLIMIT_DATA. */
#define INDEX_PART 16

struct budget budget_of(uint64_t budget_bytes, uint64_t usable_bytes)
{
    budget_bytes = budget_bytes ? budget_bytes : most(usable_bytes / 2, SMALLEST_BUDGET_BYTES);
    uint64_t tenth = budget_bytes / 10;
    uint64_t window_bytes = most(budget_bytes, 8 * tenth + WINDOW_BYTES) - budget_bytes;
    uint64_t wanted_bytes = window_bytes + most(tenth, WINDOW_BYTES);
    uint64_t room_bytes = most(usable_bytes / 8 * USABLE_EIGHTHS, budget_bytes + budget_bytes / LEAST_RESERVE_PART);
    uint64_t above_bytes = least(wanted_bytes, room_bytes - budget_bytes);
    return (struct budget){
        .spill_bytes = 7 * tenth,
        .full_bytes = 8 * tenth,
        .full_for_small_bytes = 9 * tenth,
        .budget_bytes = budget_bytes,
        .ceiling_bytes = budget_bytes + window_bytes * above_bytes / wanted_bytes,
        .last_bytes = budget_bytes + above_bytes,
        .batch_bytes = least(most(tenth, 256 * KILOBYTE), 8 * MEGABYTE),
        .cache_bytes = least(most(budget_bytes / 16, MEGABYTE), 32 * MEGABYTE),
        .heap_packet_bytes = least(most(budget_bytes / 16, 128 * KILOBYTE), LARGEST_HEAP_PACKET_BYTES),
    };
}

static uint64_t left_of(int resource, uint64_t taken_bytes)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    return limit.rlim_cur - least(taken_bytes, limit.rlim_cur);
}

static size_t thread_stack_bytes(void)
{
    size_t bytes = 0;
    pthread_attr_t defaults;
    if (pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &bytes);
        pthread_attr_destroy(&defaults);
    }
    return bytes;
}

/* The fields of statm are pages: all, resident, shared, text, unused, data. */
struct mapping_limits own_mapping_limits(void)
{
    char line[160] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    uint64_t mapped_bytes[6];
    char *rest = line;
    for (size_t i = 0; i < sizeof mapped_bytes / sizeof *mapped_bytes; i++)
        mapped_bytes[i] = strtoull(rest, &rest, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t stack_bytes = (uint64_t)PLUGIN_THREADS * thread_stack_bytes();
    return (struct mapping_limits){left_of(RLIMIT_AS, mapped_bytes[0] + stack_bytes),
                                   left_of(RLIMIT_DATA, mapped_bytes[5] + stack_bytes)};
}

/* The spool gets half of the addresses, or all that RAM cannot fill. */
struct allowed_memory allowed_memory(uint64_t ram_bytes, struct mapping_limits limits)
{
    uint64_t index_bytes = limits.data_bytes / INDEX_PART;
    uint64_t usable_bytes = least(least(ram_bytes, limits.data_bytes - index_bytes), limits.address_bytes / 2);
    uint64_t indexed_pages = least(index_bytes / sizeof(struct page), UINT32_MAX);
    return (struct allowed_memory){
        .usable_bytes = usable_bytes,
        .spool_address_bytes = most(least(limits.address_bytes - usable_bytes, page_bytes((uint32_t)indexed_pages)), 1),
    };
}

/* Where one version of cgroups keeps its limits: cgroups(7). */
struct hierarchy {
    const char *file_system;
    const char *controller; /* NULL in v2, which has one hierarchy for all */
    const char *limit_file;
};

static const struct hierarchy HIERARCHIES[] = {
    {"cgroup", "memory", "memory.limit_in_bytes"},
    {"cgroup2", NULL, "memory.max"},
    {"cgroup2", NULL, "memory.high"},
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

static bool lists(char *comma_separated, const char *word)
{
    while (comma_separated)
        if (strcmp(strsep(&comma_separated, ","), word) == 0)
            return true;
    return false;
}

/* Lines of /proc/self/cgroup are ID:CONTROLLERS:PATH. */
static bool find_own_group(const char *root, const struct hierarchy *hierarchy, char group[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    char line[PATH_MAX];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && lists(controllers, hierarchy->controller ? hierarchy->controller : "");
        if (found)
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return found;
}

/* Reads from the group's folder up to the mount point. A file that is missing or says "max" sets no limit. */
static uint64_t lowest_limit(const char *root, const char *mount_point, const char *below, const char *limit_file)
{
    char folder[PATH_MAX];
    size_t top_length = strlen(root) + strlen(mount_point);
    uint64_t lowest = UINT64_MAX;
    if (snprintf(folder, sizeof folder, "%s%s%s/", root, mount_point, below) >= (int)sizeof folder)
        return lowest;
    for (char *slash; (slash = strrchr(folder + top_length, '/'));) {
        *slash = '\0';
        FILE *file = open_in(folder, limit_file);
        if (file) {
            char text[32];
            uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
            lowest = limit ? least(lowest, limit) : lowest;
            fclose(file);
        }
    }
    return lowest;
}

/* Lines of mountinfo are ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS. In a container, ROOT is often the
 * container's own group. */
static uint64_t limit_under_mount(const char *root, const struct hierarchy *hierarchy, const char *group, char *line)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return UINT64_MAX;
    *tail = '\0';
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    char *options = strsep(&tail, "\n");
    for (int field = 0; field < 3; field++)
        strsep(&line, " ");
    const char *mounted_group = strsep(&line, " ");
    const char *mount_point = strsep(&line, " ");
    if (!mounted_group || !mount_point || strcmp(type, hierarchy->file_system) != 0 ||
        (hierarchy->controller && !lists(options, hierarchy->controller)))
        return UINT64_MAX;
    size_t shared_length = strcmp(mounted_group, "/") == 0 ? 0 : strlen(mounted_group);
    const char *below = strncmp(group, mounted_group, shared_length) == 0 ? group + shared_length : "";
    return lowest_limit(root, mount_point, below, hierarchy->limit_file);
}

static uint64_t limit_in(const char *root, const struct hierarchy *hierarchy)
{
    char group[PATH_MAX];
    uint64_t lowest = UINT64_MAX;
    FILE *mounts = find_own_group(root, hierarchy, group) ? open_in(root, "proc/self/mountinfo") : NULL;
    if (mounts) {
        char *line = NULL;
        size_t capacity = 0;
        while (getline(&line, &capacity, mounts) > 0)
            lowest = least(lowest, limit_under_mount(root, hierarchy, group, line));
        free(line);
        fclose(mounts);
    }
    return lowest;
}

uint64_t usable_memory_bytes(const char *root)
{
    uint64_t usable = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < sizeof HIERARCHIES / sizeof *HIERARCHIES; i++)
        usable = least(usable, limit_in(root, &HIERARCHIES[i]));
    return usable;
}
