#include "sched/classify.h"

#include <string.h>
#include <xxhash.h>

uint64_t order_hash(const char *name)
{
    return XXH3_64bits(name, name ? strlen(name) : 0);
}

struct message_class classify(const struct class_rules *rules, const char *topic, const char *publisher, uint32_t bytes)
{
    bool urgent = filters_match(&rules->urgent, topic);
    bool large = !urgent && (bytes > rules->threshold_bytes || filters_match(&rules->bulk, topic));
    return (struct message_class){
        .key = {order_hash(topic), order_hash(publisher), filters_match(&rules->keep_order, topic)},
        .bytes = bytes,
        .lane = large ? LANE_LARGE : LANE_SMALL,
        .urgent = urgent,
        .latest_only = filters_match(&rules->latest_only, topic),
    };
}
