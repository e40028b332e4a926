/* A volume in a real folder. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <utlist.h>

#include "segment/volume.h"
#include "spool/file.h"

#define PREFIX "lanes-journal-"
#define RESERVE_FILE "lanes-journal.reserve"
#define FULL_PATH_BYTES (PATH_MAX + 64)

struct nameless_file {
    struct nameless_file *next;
    uint64_t name;
    int file;
};

struct folder {
    struct volume volume;
    bool nameless;
    bool counts_links; /* Some network file systems report none for any file */
    struct nameless_file *files;
    char path[PATH_MAX];
};

static int checked(int result)
{
    return result < 0 ? -errno : result;
}

static char *path_of(const struct folder *folder, uint64_t name, char path[FULL_PATH_BYTES])
{
    snprintf(path, FULL_PATH_BYTES, "%s/" PREFIX "%016" PRIx64 ".log", folder->path, name);
    return path;
}

static int open_nameless(struct folder *folder, uint64_t name, bool create)
{
    struct nameless_file *entry;
    LL_SEARCH_SCALAR(folder->files, entry, name, name);
    if (!entry && create) {
        if (!(entry = malloc(sizeof(*entry))))
            return -ENOMEM;
        int file = *folder->path ? spool_file_create(folder->path) : -1;
        const char *temporary;
        if (file < 0 && *folder->path && errno != ENOSPC)
            file = spool_file_create_temporary(&temporary);
        if (file < 0 && (file = checked(memfd_create("lanes-journal", MFD_CLOEXEC))) < 0) {
            free(entry);
            return file;
        }
        *entry = (struct nameless_file){folder->files, name, file};
        folder->files = entry;
    }
    return entry ? checked(fcntl(entry->file, F_DUPFD_CLOEXEC, 0)) : -ENOENT;
}

static bool has_no_links(int file)
{
    struct statx about;
    return statx(file, "", AT_EMPTY_PATH, STATX_NLINK, &about) == 0 && about.stx_nlink == 0;
}

static int open_file(struct volume *volume, uint64_t name, bool create)
{
    struct folder *folder = (struct folder *)volume;
    char path[FULL_PATH_BYTES];
    if (folder->nameless)
        return open_nameless(folder, name, create);
    int file =
        checked(open(path_of(folder, name, path), O_CLOEXEC | (create ? O_RDWR | O_CREAT | O_EXCL : O_RDONLY), 0600));
    if (create && file >= 0)
        folder->counts_links = !has_no_links(file);
    return file;
}

static void close_file(struct volume *volume, int file)
{
    (void)volume;
    close(file);
}

static int64_t read_file(struct volume *volume, int file, uint64_t offset, void *bytes, size_t length)
{
    (void)volume;
    size_t done = 0;
    for (ssize_t count = 1; done < length && count > 0; done += (size_t)count)
        if ((count = pread(file, (uint8_t *)bytes + done, length - done, (off_t)(offset + done))) < 0)
            return -errno;
    return (int64_t)done;
}

static int write_file(struct volume *volume, int file, uint64_t offset, const void *bytes, size_t length)
{
    (void)volume;
    for (size_t done = 0; done < length;) {
        ssize_t count = pwrite(file, (const uint8_t *)bytes + done, length - done, (off_t)(offset + done));
        if (count <= 0)
            return count < 0 ? -errno : -EIO;
        done += (size_t)count;
    }
    return 0;
}

static int truncate_file(struct volume *volume, int file, uint64_t length)
{
    (void)volume;
    return checked(ftruncate(file, (off_t)length));
}

/* What goes into a file that someone has removed would not outlast the process. */
static int flush(struct volume *volume, int file)
{
    const struct folder *folder = (struct folder *)volume;
    if (folder->nameless)
        return 0;
    return folder->counts_links && has_no_links(file) ? -ENOENT : checked(fdatasync(file));
}

static int flush_names(struct volume *volume)
{
    struct folder *folder = (struct folder *)volume;
    if (folder->nameless)
        return 0;
    int file = checked(open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (file < 0)
        return file == -EACCES ? 0 : file;
    int result = checked(fsync(file));
    close(file);
    /* Not every file system can flush a folder. */
    return result == -EINVAL || result == -ENOSYS ? 0 : result;
}

static void remove_file(struct volume *volume, uint64_t name)
{
    struct folder *folder = (struct folder *)volume;
    char path[FULL_PATH_BYTES];
    struct nameless_file *entry;
    LL_SEARCH_SCALAR(folder->files, entry, name, name);
    if (entry) {
        LL_DELETE(folder->files, entry);
        close(entry->file);
        free(entry);
    } else if (!folder->nameless) {
        unlink(path_of(folder, name, path));
    }
}

static int list(struct volume *volume, int (*found)(void *context, uint64_t name, uint64_t bytes), void *context)
{
    struct folder *folder = (struct folder *)volume;
    DIR *directory = folder->nameless ? NULL : opendir(folder->path);
    if (!directory)
        return folder->nameless ? 0 : -errno;
    int result = 0;
    for (struct dirent *entry; result == 0 && (entry = readdir(directory));) {
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char path[FULL_PATH_BYTES];
        struct stat about;
        uint64_t name = strtoull(entry->d_name + strlen(PREFIX), NULL, 16);
        if (strcmp(strrchr(path_of(folder, name, path), '/') + 1, entry->d_name) == 0)
            result = stat(path, &about) < 0 ? -errno : found(context, name, (uint64_t)about.st_size);
    }
    closedir(directory);
    return result;
}

static uint64_t free_bytes(struct volume *volume)
{
    struct folder *folder = (struct folder *)volume;
    struct statvfs about;
    /* Some FUSE file systems report no size. */
    if (folder->nameless || statvfs(folder->path, &about) < 0 || about.f_blocks == 0)
        return UINT64_MAX;
    return (uint64_t)(geteuid() == 0 ? about.f_bfree : about.f_bavail) * about.f_frsize;
}

static int reserve(struct volume *volume, uint64_t bytes)
{
    struct folder *folder = (struct folder *)volume;
    char path[FULL_PATH_BYTES];
    if (folder->nameless)
        return 0;
    snprintf(path, sizeof(path), "%s/" RESERVE_FILE, folder->path);
    int file = bytes ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    int result = file < 0 ? -ENOSPC : -posix_fallocate(file, 0, (off_t)bytes);
    if (result == 0)
        result = checked(ftruncate(file, (off_t)bytes));
    if (file >= 0)
        close(file);
    if (result < 0)
        unlink(path);
    return bytes ? result : 0;
}

static void destroy(struct volume *volume)
{
    struct folder *folder = (struct folder *)volume;
    while (folder->files)
        remove_file(volume, folder->files->name);
    free(folder);
}

struct volume *folder_volume(const char *path, bool nameless)
{
    struct folder *folder = calloc(1, sizeof(*folder));
    if (!folder)
        return NULL;
    folder->volume = (struct volume){open_file,   close_file,  read_file, write_file, truncate_file, flush,
                                     flush_names, remove_file, list,      free_bytes, reserve,       destroy};
    folder->nameless = nameless;
    snprintf(folder->path, sizeof(folder->path), "%s", path ? path : "");
    return &folder->volume;
}

void folder_make_nameless(struct volume *volume)
{
    ((struct folder *)volume)->nameless = true;
}
