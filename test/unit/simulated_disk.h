/* A disk that fills up, fails, rots, loses what was not flushed, and stops in the middle of a write. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "segment/volume.h"

#define DISK_FILES 512
#define DISK_PAGE_BYTES 4096

static inline uint64_t draw(uint64_t *seed, uint64_t below)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 33) % below;
}

struct disk_file {
    uint64_t name; /* 0 once it is removed */
    uint8_t *data;
    size_t bytes, flushed_bytes, capacity;
    unsigned handles;
    bool name_is_flushed;
};

struct disk {
    struct volume volume;
    uint64_t *seed;
    struct disk_file files[DISK_FILES];
    uint64_t spare_bytes, reserved_bytes;
    int file_count;
    int changes_left; /* Before the process dies; 0 for no end */
    bool full;        /* Others have taken all but `spare_bytes` */
    bool writes_fail, flushes_fail, reads_fail;
    bool dead;
};

/* Returns false if the process has died, which it may do in this call. */
static inline bool disk_lives(struct disk *disk)
{
    disk->dead |= disk->changes_left > 0 && --disk->changes_left == 0;
    return !disk->dead;
}

static inline void disk_resize(struct disk *disk, struct disk_file *file, size_t bytes)
{
    if (bytes > file->capacity && !(file->data = realloc(file->data, file->capacity = 2 * bytes)))
        abort();
    if (bytes > file->bytes)
        memset(file->data + file->bytes, 0, bytes - file->bytes);
    disk->spare_bytes += file->bytes - bytes;
    file->bytes = bytes;
    file->flushed_bytes = least(file->flushed_bytes, bytes);
}

static inline void disk_forget(struct disk *disk, struct disk_file *file)
{
    if (file->name || file->handles)
        return;
    disk->spare_bytes += file->bytes;
    free(file->data);
    *file = (struct disk_file){0};
}

static inline int disk_open(struct volume *volume, uint64_t name, bool create)
{
    struct disk *disk = (struct disk *)volume;
    if (create && (!disk_lives(disk) || disk->writes_fail))
        return -EIO;
    for (int i = 0; i < DISK_FILES; i++) {
        struct disk_file *file = &disk->files[i];
        if (create ? file->name || file->handles : file->name != name)
            continue;
        file->name = name;
        file->handles++;
        disk->file_count = i < disk->file_count ? disk->file_count : i + 1;
        return i;
    }
    return create ? -ENOSPC : -ENOENT;
}

static inline void disk_close(struct volume *volume, int file)
{
    struct disk *disk = (struct disk *)volume;
    disk->files[file].handles--;
    disk_forget(disk, &disk->files[file]);
}

static inline int64_t disk_read(struct volume *volume, int number, uint64_t offset, void *bytes, size_t length)
{
    const struct disk *disk = (struct disk *)volume;
    const struct disk_file *file = &disk->files[number];
    length = least(length, file->bytes - least(offset, file->bytes));
    if (length > 0)
        memcpy(bytes, file->data + offset, length);
    return disk->reads_fail ? -EIO : (int64_t)length;
}

static inline int disk_write(struct volume *volume, int number, uint64_t offset, const void *bytes, size_t length)
{
    struct disk *disk = (struct disk *)volume;
    struct disk_file *file = &disk->files[number];
    if (disk->dead)
        return -EIO;
    int error = !disk_lives(disk) || disk->writes_fail ? -EIO : 0;
    if (error)
        length = draw(disk->seed, length);
    if (disk->full && offset + length > file->bytes + disk->spare_bytes) {
        length = file->bytes + disk->spare_bytes - least(offset, file->bytes + disk->spare_bytes);
        error = -ENOSPC;
    }
    if (length > 0) {
        disk_resize(disk, file, most(file->bytes, offset + length));
        memcpy(file->data + offset, bytes, length);
    }
    return error;
}

static inline int disk_truncate(struct volume *volume, int file, uint64_t length)
{
    struct disk *disk = (struct disk *)volume;
    if (!disk_lives(disk) || disk->writes_fail)
        return -EIO;
    disk_resize(disk, &disk->files[file], least(length, disk->files[file].bytes));
    return 0;
}

static inline int disk_flush(struct volume *volume, int file)
{
    struct disk *disk = (struct disk *)volume;
    if (!disk_lives(disk) || disk->flushes_fail)
        return -EIO;
    disk->files[file].flushed_bytes = disk->files[file].bytes;
    return 0;
}

static inline int disk_flush_names(struct volume *volume)
{
    struct disk *disk = (struct disk *)volume;
    if (!disk_lives(disk) || disk->flushes_fail)
        return -EIO;
    for (int i = 0; i < disk->file_count; i++)
        disk->files[i].name_is_flushed = disk->files[i].name != 0;
    return 0;
}

static inline void disk_remove(struct volume *volume, uint64_t name)
{
    struct disk *disk = (struct disk *)volume;
    for (int i = disk_lives(disk) ? 0 : DISK_FILES; i < disk->file_count; i++) {
        if (disk->files[i].name == name)
            disk->files[i].name = 0;
        disk_forget(disk, &disk->files[i]);
    }
}

static inline int disk_list(struct volume *volume, int (*found)(void *, uint64_t, uint64_t), void *context)
{
    const struct disk *disk = (struct disk *)volume;
    int result = 0;
    for (int i = 0; i < disk->file_count && result == 0; i++)
        result = disk->files[i].name ? found(context, disk->files[i].name, disk->files[i].bytes) : 0;
    return result;
}

static inline uint64_t disk_free_bytes(struct volume *volume)
{
    const struct disk *disk = (struct disk *)volume;
    return disk->full ? disk->spare_bytes : UINT64_C(1) << 40;
}

static inline int disk_reserve(struct volume *volume, uint64_t bytes)
{
    struct disk *disk = (struct disk *)volume;
    if (disk->dead || bytes > disk_free_bytes(volume) + disk->reserved_bytes)
        return -ENOSPC;
    disk->spare_bytes += disk->reserved_bytes - bytes;
    disk->reserved_bytes = bytes;
    return 0;
}

static inline void disk_stays(struct volume *volume)
{
    (void)volume;
}

static inline void disk_start(struct disk *disk, uint64_t *seed)
{
    disk->volume =
        (struct volume){disk_open,        disk_close,  disk_read, disk_write,      disk_truncate, disk_flush,
                        disk_flush_names, disk_remove, disk_list, disk_free_bytes, disk_reserve,  disk_stays};
    disk->seed = seed;
}

/* Of what was not flushed, any page may have reached the disk. */
static inline void disk_lose_power(struct disk *disk)
{
    for (struct disk_file *file = disk->files; file < disk->files + disk->file_count; file++) {
        disk_resize(disk, file, file->flushed_bytes + draw(disk->seed, file->bytes - file->flushed_bytes + 1));
        for (size_t at = file->flushed_bytes, end; at < file->bytes; at = end) {
            end = least(at - at % DISK_PAGE_BYTES + DISK_PAGE_BYTES, file->bytes);
            if (draw(disk->seed, 3) == 0)
                memset(file->data + at, 0, end - at);
        }
        file->flushed_bytes = file->bytes;
        if (!file->name_is_flushed && draw(disk->seed, 2))
            file->name = 0;
        file->name_is_flushed = file->name != 0;
        disk_forget(disk, file);
    }
}

/* Damage to the last page that was written cannot be told from a write that a crash cut short, so that is spared. */
static inline void disk_damage(struct disk *disk, void (*striking)(const struct disk_file *file, size_t offset))
{
    struct disk_file *file = &disk->files[draw(disk->seed, (uint64_t)disk->file_count + 1) % DISK_FILES];
    size_t pages = file->flushed_bytes / DISK_PAGE_BYTES;
    if (pages < 2)
        return;
    size_t offset = draw(disk->seed, pages - 1) * DISK_PAGE_BYTES;
    if (striking)
        striking(file, offset);
    memset(file->data + offset, (int)draw(disk->seed, 2) * 0xFF, DISK_PAGE_BYTES);
}

/* No file of `to` may be open. With `from` NULL it is emptied. */
static inline void disk_copy(struct disk *to, const struct disk *from)
{
    for (int i = 0; i < to->file_count; i++) {
        to->files[i].name = 0;
        disk_forget(to, &to->files[i]);
    }
    to->full = false;
    to->file_count = from ? from->file_count : 0;
    for (int i = 0; i < to->file_count; i++) {
        const struct disk_file *file = &from->files[i];
        if (!file->name || !file->bytes)
            continue;
        disk_resize(to, &to->files[i], file->bytes);
        memcpy(to->files[i].data, file->data, file->bytes);
        to->files[i].name = file->name;
        to->files[i].flushed_bytes = file->bytes;
        to->files[i].name_is_flushed = true;
    }
}
