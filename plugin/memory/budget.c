#include "memory/budget.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"

/* Mosquitto's default window of 20 messages, at a little over 1 MB each. */
#define WINDOW_BYTES (24 * MEGABYTE)

struct budget budget_of(uint64_t budget_bytes)
{
    uint64_t tenth = budget_bytes / 10;
    uint64_t ceiling_bytes = most(budget_bytes, 8 * tenth + WINDOW_BYTES);
    return (struct budget){
        .spill_bytes = 7 * tenth,
        .full_bytes = 8 * tenth,
        .full_for_small_bytes = 9 * tenth,
        .budget_bytes = budget_bytes,
        .ceiling_bytes = ceiling_bytes,
        .last_bytes = ceiling_bytes + most(tenth, WINDOW_BYTES),
        .batch_bytes = least(most(tenth, 256 * KILOBYTE), 8 * MEGABYTE),
        .cache_bytes = least(most(budget_bytes / 16, MEGABYTE), 32 * MEGABYTE),
        .heap_packet_bytes = least(most(budget_bytes / 16, 128 * KILOBYTE), LARGEST_HEAP_PACKET_BYTES),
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
