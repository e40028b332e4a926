/* The options of probes that every session shares. */
#pragma once

#include "options/types.h"

struct link_options {
    char *latency_topic;
    uint64_t probe_bytes;
};

extern const struct option link_options[];
