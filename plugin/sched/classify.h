/* Which lane a message takes, and which order rules apply to it. */
#pragma once

#include "base/filter.h"
#include "session/counters.h"

/* Sparkplug B and Homie announce a device in one message and rely on it in the next, on another topic. */
#define SPARKPLUG_LEVEL "spBv1.0"
#define HOMIE_LEVEL "homie"

struct class_rules {
    uint64_t threshold_bytes;
    struct text_list urgent, bulk, keep_order, latest_only, keep_newest;
};

/* What ties a message to earlier ones, for sessions and bridges alike: its topic; if it is `grouped`, its publisher's
 * other grouped messages; and if it is a Will, all of its publisher's. Two names with one hash merely wait for each
 * other. The journal stores these hashes, so they cannot change. */
struct order_key {
    uint64_t topic, publisher;
    bool grouped; /* It matches keep_order, or is Sparkplug's or Homie's */
};

struct message_class {
    struct order_key key;
    uint32_t bytes;
    enum lane lane;
    bool urgent; /* Its lane is the small one, where it is counted too */
    bool latest_only;
    bool keep_newest;
};

uint64_t order_hash(const char *name);

/* The short name of a key's `publisher`. */
static inline uint32_t author_of(uint64_t publisher)
{
    return (uint32_t)publisher | 1;
}

/* `urgent` wins over `bulk`, and both over the size. `publisher` may be NULL. */
struct message_class classify(const struct class_rules *rules, const char *topic, const char *publisher,
                              uint32_t bytes);
