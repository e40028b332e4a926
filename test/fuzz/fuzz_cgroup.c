/* Whatever /proc/self/cgroup, mountinfo and the limit files say, there is some memory and no more than the machine's.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/cgroup.h"

static const char *const FOLDERS[] = {"proc", "proc/self"};
static const char *const FILES[] = {"proc/self/cgroup", "proc/self/mountinfo", "memory.max"};
/* What each file starts with, so that the parser gets as far as the input. */
static const char *const STARTS[] = {"0::/", "1 1 0:1 / / rw - cgroup2 none rw\n", ""};

static char root[] = "/tmp/lanes-fuzz-XXXXXX";
static int folder = -1;

static void clean_up(void)
{
    for (size_t i = 0; i < 3; i++)
        unlinkat(folder, FILES[i], 0);
    unlinkat(folder, FOLDERS[1], AT_REMOVEDIR);
    unlinkat(folder, FOLDERS[0], AT_REMOVEDIR);
    rmdir(root);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (folder < 0) {
        folder = mkdtemp(root) ? open(root, O_DIRECTORY) : -1;
        if (mkdirat(folder, FOLDERS[0], 0700) != 0 || mkdirat(folder, FOLDERS[1], 0700) != 0 || atexit(clean_up) != 0)
            abort();
    }
    /* It stays inside its own folder. */
    if (memmem(data, size, "..", 2))
        return -1;
    char *input = strndup((const char *)data, size);
    char *rest = input;
    for (size_t i = 0; i < 3; i++) {
        const char *part = strsep(&rest, "|");
        unlinkat(folder, FILES[i], 0);
        int file = openat(folder, FILES[i], O_WRONLY | O_CREAT, 0600);
        if (dprintf(file, "%s%s", STARTS[i], part ? part : "") < 0)
            abort();
        close(file);
    }
    free(input);
    uint64_t usable_bytes = usable_memory_bytes(root);
    if (usable_bytes == 0 || usable_bytes > (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE))
        abort();
    return 0;
}
