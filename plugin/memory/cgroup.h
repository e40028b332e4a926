#pragma once

#include <stdint.h>

/* The least of the machine's RAM and the memory limits of this process's cgroup and its ancestors, v1 or v2.
 * `root` is put before each absolute path: "" outside tests. */
uint64_t usable_memory_bytes(const char *root);
