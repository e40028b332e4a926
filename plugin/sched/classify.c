#include "sched/classify.h"

bool filter_list_matches(const struct filter_list *list, topic_matcher *matches, const char *topic)
{
    for (size_t i = 0; i < list->count; i++)
        if (matches(list->filters[i], topic))
            return true;
    return false;
}

struct message_class classify(const struct class_rules *rules, topic_matcher *matches, const char *topic,
                              const char *publisher, uint32_t bytes)
{
    bool large = (bytes > rules->threshold_bytes || filter_list_matches(&rules->bulk, matches, topic)) &&
                 !filter_list_matches(&rules->urgent, matches, topic);
    return (struct message_class){
        .topic = topic,
        .publisher = publisher,
        .bytes = bytes,
        .lane = large ? LANE_LARGE : LANE_SMALL,
        .keep_order = filter_list_matches(&rules->keep_order, matches, topic),
        .latest_only = filter_list_matches(&rules->latest_only, matches, topic),
    };
}
