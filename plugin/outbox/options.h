/* The options of what waits for bridges. */
#ifndef LANES_OUTBOX_OPTIONS_H
#define LANES_OUTBOX_OPTIONS_H

#include "options/types.h"

struct outbox_options {
    struct text_list live_first;
    duration_t expiry;
};

extern const struct option outbox_options[];

#endif
