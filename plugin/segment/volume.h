/* Where the journal's segments lie: a folder, or the simulator's disk. Failures are negative errnos. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `read` and `close` may be called from any thread, and the rest from one at a time. */
struct volume {
    /* Returns a file. */
    int (*open)(struct volume *volume, uint64_t name, bool create);
    void (*close)(struct volume *volume, int file);
    /* Returns how many bytes there were. */
    int64_t (*read)(struct volume *volume, int file, uint64_t offset, void *bytes, size_t length);
    int (*write)(struct volume *volume, int file, uint64_t offset, const void *bytes, size_t length);
    int (*truncate)(struct volume *volume, int file, uint64_t length);
    int (*flush)(struct volume *volume, int file);
    int (*flush_names)(struct volume *volume);
    void (*remove)(struct volume *volume, uint64_t name);
    /* Stops at the first failure of `found`. */
    int (*list)(struct volume *volume, int (*found)(void *context, uint64_t name, uint64_t bytes), void *context);
    uint64_t (*free_bytes)(struct volume *volume);
    /* Keeps so much of the disk from all others, in place of what it kept before. */
    int (*reserve)(struct volume *volume, uint64_t bytes);
    void (*destroy)(struct volume *volume);
};

bool volume_has_segments(struct volume *volume);
int volume_remove_all(struct volume *volume);

/* A folder's files are descriptors. If `nameless` they end with the process, and with no `path` they are in RAM.
 * It touches no disk, and returns NULL if out of memory. */
struct volume *folder_volume(const char *path, bool nameless);
/* For one that has no files yet. */
void folder_make_nameless(struct volume *volume);
