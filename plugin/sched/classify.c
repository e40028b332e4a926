#include "sched/classify.h"

#include <string.h>
#include <xxhash.h>

uint64_t order_hash(const char *name)
{
    return XXH3_64bits(name, name ? strlen(name) : 0);
}

static bool ends_with(const char *start, const char *end, const char *name)
{
    size_t length = strlen(name);
    return (size_t)(end - start) >= length && memcmp(end - length, name, length) == 0;
}

/* A mount point or a bridge's prefix may stand before a convention's first level, and need not end in a slash. */
static bool follows_a_convention(const char *topic)
{
    for (const char *slash = strchr(topic, '/'); slash; slash = strchr(slash + 1, '/'))
        if (ends_with(topic, slash, SPARKPLUG_LEVEL) || ends_with(topic, slash, HOMIE_LEVEL))
            return true;
    return false;
}

struct message_class classify(const struct class_rules *rules, const char *topic, const char *publisher, uint32_t bytes)
{
    bool urgent = filters_match(&rules->urgent, topic);
    bool large = !urgent && (bytes > rules->threshold_bytes || filters_match(&rules->bulk, topic));
    bool grouped = filters_match(&rules->keep_order, topic) || follows_a_convention(topic);
    return (struct message_class){
        .key = {order_hash(topic), order_hash(publisher), grouped},
        .bytes = bytes,
        .lane = large ? LANE_LARGE : LANE_SMALL,
        .urgent = urgent,
        .latest_only = filters_match(&rules->latest_only, topic),
        .keep_newest = filters_match(&rules->keep_newest, topic),
    };
}
