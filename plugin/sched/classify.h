/* Which lane a message takes, and which order rules apply to it. */
#ifndef LANES_SCHED_CLASSIFY_H
#define LANES_SCHED_CLASSIFY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "session/counters.h"

struct filter_list {
    char **filters;
    size_t count;
};

struct class_rules {
    uint64_t threshold_bytes;
    struct filter_list urgent;
    struct filter_list bulk;
    struct filter_list keep_order;
    struct filter_list latest_only;
};

/* The strings are the message's own. */
struct message_class {
    const char *topic;
    const char *publisher;
    uint32_t bytes;
    enum lane lane;
    bool keep_order;
    bool latest_only;
};

typedef bool topic_matcher(const char *filter, const char *topic);

bool filter_list_matches(const struct filter_list *list, topic_matcher *matches, const char *topic);

/* `urgent` wins over `bulk`, and both over the size. */
struct message_class classify(const struct class_rules *rules, topic_matcher *matches, const char *topic,
                              const char *publisher, uint32_t bytes);

#endif
