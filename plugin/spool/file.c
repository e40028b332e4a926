#include "spool/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* For file systems without O_TMPFILE, such as NFS. */
static int create_and_unlink(const char *folder)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/lanes-spool-XXXXXX", folder) >= (int)sizeof path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
}

int spool_file_create(const char *folder)
{
    int file = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    return file < 0 && errno == EOPNOTSUPP ? create_and_unlink(folder) : file;
}

int spool_file_create_temporary(const char **folder)
{
    const char *candidates[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++) {
        int file = candidates[i] ? spool_file_create(candidates[i]) : -1;
        if (file >= 0 && !spool_file_is_in_ram(file) && spool_file_can_be_mapped(file)) {
            *folder = candidates[i];
            return file;
        }
        if (file >= 0)
            close(file);
    }
    return -1;
}

bool spool_file_is_in_ram(int file)
{
    struct statfs about;
    return fstatfs(file, &about) == 0 && (about.f_type == TMPFS_MAGIC || (uint32_t)about.f_type == RAMFS_MAGIC);
}

bool spool_file_can_be_mapped(int file)
{
    void *mapped = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
    return mapped != MAP_FAILED && munmap(mapped, 1) == 0;
}

uint64_t spool_file_free_bytes(int file)
{
    struct statvfs about;
    return fstatvfs(file, &about) == 0 ? (uint64_t)about.f_bavail * about.f_frsize : 0;
}
