/* Values that are valid, but unlikely to be what was meant. Each returns whether it has written a `hint`. */
#pragma once

#include "options/types.h"

bool filter_slip(const struct option *option, const char *text, char hint[OPTION_HINT_SIZE]);

/* For a size or a time. */
bool amount_slip(const struct option *option, const char *text, char hint[OPTION_HINT_SIZE]);
