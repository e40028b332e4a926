/* Saves mosquitto.db in a child process, so that the loop does not wait for the disk. */
#pragma once

#include <sys/types.h>

#include "session/host/lanes.h"

struct saving {
    struct lanes *lanes;
    pid_t child; /* Or 0 */
    bool in_child;
    bool due_again;
    bool was_slow; /* The last save */
    instant_t began_at;
    struct timer reap_timer;
};

extern const struct module saving_module;

/* Mosquitto's hook: returns whether it is spared the writing. */
bool saving_is_due(void *lanes, bool shutdown, bool on_changes);
