/* The options of the bridge protocol. */
#pragma once

#include "options/types.h"

enum compression {
    COMPRESSION_AUTO,
    COMPRESSION_OFF,
};

struct bridge_options {
    uint64_t batch_bytes; /* Of a slice or batch; 0 for auto */
    enum compression compression;
};

extern const struct option bridge_options[];
