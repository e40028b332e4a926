/* The options of the bridge protocol. */
#pragma once

#include "options/types.h"

enum compression {
    COMPRESSION_AUTO,
    COMPRESSION_OFF,
};

enum hand_back {
    HAND_BACK_OFF,
    HAND_BACK_ON,
};

struct bridge_options {
    uint64_t batch_bytes; /* Of a slice or batch; 0 for auto */
    enum compression compression;
    struct text_list offers; /* Each a name, a space, and on or off */
    enum hand_back hand_back;
};

extern const struct option bridge_options[];
