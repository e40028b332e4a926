#include "link/options.h"

const struct option link_options[] = {
    {"latency_topic", &option_topic, offsetof(struct link_options, latency_topic), "$lanes/latency", .restart = true},
    {"probe_size", &option_size, offsetof(struct link_options, probe_bytes), "10KB", .most = 16 * MEGABYTE,
     .live = true},
    {.name = NULL},
};
