/* The options of the bridge protocol. They fill one uint64_t: the size of a slice or batch, or 0 for auto. */
#ifndef LANES_BRIDGE_OPTIONS_H
#define LANES_BRIDGE_OPTIONS_H

#include "options/types.h"

extern const struct option bridge_options[];

#endif
