/* What is reported of one `transform` line. */
#pragma once

#include <stdint.h>

#include "base/time.h"

struct transform_counters {
    uint64_t in_messages, out_messages, dropped_messages, failed_messages;
    duration_t time;
};

struct transform_figures {
    const char *bridge, *filter, *direction, *file;
    struct transform_counters counters;
    struct transform_figures *prev, *next;
};
