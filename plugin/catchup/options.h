/* The options of catch-up. They fill one duration_t: how long a device waits for a subscriber. */
#pragma once

#include "options/types.h"

extern const struct option catchup_options[];
