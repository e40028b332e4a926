/* The options of the bridge protocol. They fill one uint64_t: the size of a slice or batch, or 0 for auto. */
#pragma once

#include "options/types.h"

extern const struct option bridge_options[];
