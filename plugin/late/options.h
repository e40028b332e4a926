/* The option late_after. It fills one duration_t, which is 0 for off. */
#pragma once

#include "options/types.h"

extern const struct option late_options[];
