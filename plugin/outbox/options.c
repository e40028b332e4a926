#include "outbox/options.h"

const struct option outbox_options[] = {
    {"live_first", &option_filters, offsetof(struct outbox_options, live_first), .fallback = NULL},
    {"bridge_expiry", &option_time, offsetof(struct outbox_options, expiry), "7d", .least = SECOND, .most = 3650 * DAY},
    {.name = NULL},
};
