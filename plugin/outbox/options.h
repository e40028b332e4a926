/* The options of what waits for bridges. */
#pragma once

#include "options/types.h"

struct outbox_options {
    struct text_list live_first;
    duration_t expiry;
};

extern const struct option outbox_options[];
