/* The options of catch-up. They fill one duration_t: how long a device waits for a subscriber. */
#ifndef LANES_CATCHUP_OPTIONS_H
#define LANES_CATCHUP_OPTIONS_H

#include "options/types.h"

extern const struct option catchup_options[];

#endif
