#include "catchup/options.h"

const struct option catchup_options[] = {
    {"sync_patience", &option_time, 0, "30s", .least = MILLISECOND, .most = DAY},
    {.name = NULL},
};
