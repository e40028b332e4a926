/* The spool's one file. It has no name, so no other user can open it and no crash can leave it behind. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns a descriptor, or -1 with errno set. */
int spool_file_create(const char *folder);
/* Creates it in the first of $TMPDIR, /var/tmp and /tmp that is on a disk and can be mapped, and names that folder. */
int spool_file_create_temporary(const char **folder);

bool spool_file_is_in_ram(int file);
/* Some FUSE mounts refuse. */
bool spool_file_can_be_mapped(int file);
uint64_t spool_file_free_bytes(int file);
