#include "bridge/options.h"

const struct option bridge_options[] = {
    {"bridge_batch_size", &option_size, 0, "auto", .least = 64, .most = MEGABYTE, .live = true, .takes_auto = true},
    {.name = NULL},
};
