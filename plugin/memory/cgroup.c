/* Follows the kernel's admin-guide/cgroup-v2.rst, cgroups(7), and proc(5) for mountinfo. */
#include "memory/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"

/* Where one version of cgroups keeps a limit. */
struct hierarchy {
    const char *file_system;
    const char *controller; /* NULL in v2, which has one hierarchy for all */
    const char *limit_file, *key;
};

static const struct hierarchy HIERARCHIES[] = {
    {"cgroup", "memory", "memory.limit_in_bytes", ""},
    /* This also counts the ancestors that a container cannot see. v2 has nothing like it. */
    {"cgroup", "memory", "memory.stat", "hierarchical_memory_limit "},
    {"cgroup2", NULL, "memory.max", ""},
    {"cgroup2", NULL, "memory.high", ""},
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The number on the line that starts with `key`. A file that is missing or says "max" sets no limit. */
static uint64_t read_limit(const char *folder, const char *name, const char *key)
{
    FILE *file = open_in(folder, name);
    if (!file)
        return UINT64_MAX;
    char line[128];
    uint64_t limit = 0;
    while (!limit && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            limit = strtoull(line + strlen(key), NULL, 10);
    fclose(file);
    return limit ? limit : UINT64_MAX;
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

/* Reads from the group's folder up to the mount point. */
static uint64_t lowest_limit(const char *root, const char *mount_point, const char *below,
                             const struct hierarchy *hierarchy)
{
    char folder[PATH_MAX];
    size_t top_length = strlen(root) + strlen(mount_point);
    uint64_t lowest = UINT64_MAX;
    if (snprintf(folder, sizeof folder, "%s%s%s/", root, mount_point, below) >= (int)sizeof folder)
        return lowest;
    for (char *slash; (slash = strrchr(folder + top_length, '/'));) {
        *slash = '\0';
        lowest = least(lowest, read_limit(folder, hierarchy->limit_file, hierarchy->key));
    }
    return lowest;
}

/* Spaces and backslashes, which systemd's names are full of, are written in octal. */
static const char *take_path(char **line)
{
    char *path = strsep(line, " "), *to = path;
    for (const char *from = path; from && *from; to++) {
        bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(escaped ? (from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += escaped ? 4 : 1;
    }
    if (to)
        *to = '\0';
    return path;
}

/* NULL unless `group` is `top` or lies below it. In a namespace, the path of a group outside it starts with "/..". */
static const char *path_below(const char *top, const char *group)
{
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    const char *below = strncmp(group, top, length) == 0 ? group + length : NULL;
    return below && (*below == '/' || *below == '\0') && strncmp(below, "/..", 3) != 0 ? below : NULL;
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
    const char *mounted_group = take_path(&line);
    const char *mount_point = take_path(&line);
    if (!mounted_group || !mount_point || strcmp(type, hierarchy->file_system) != 0 ||
        (hierarchy->controller && !lists(options, hierarchy->controller)))
        return UINT64_MAX;
    const char *below = path_below(mounted_group, group);
    return below ? lowest_limit(root, mount_point, below, hierarchy) : UINT64_MAX;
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
    /* LXC may set its limit above the container's namespace. Only this file, which LXCFS rewrites, then shows it. */
    usable = least(usable / 1024, read_limit(root, "proc/meminfo", "MemTotal:")) * 1024;
    for (size_t i = 0; i < sizeof HIERARCHIES / sizeof *HIERARCHIES; i++)
        usable = least(usable, limit_in(root, &HIERARCHIES[i]));
    return usable;
}
