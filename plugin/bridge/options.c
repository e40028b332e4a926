#include "bridge/options.h"

static const char *const compressions[] = {"auto", "off", NULL};

const struct option bridge_options[] = {
    {"bridge_batch_size", &option_size, 0, "auto", .least = 64, .most = MEGABYTE, .live = true, .takes_auto = true},
    {"bridge_compression", &option_word, offsetof(struct bridge_options, compression), "auto", .words = compressions},
    {.name = NULL},
};
