#include "base/filter.h"

#include <string.h>

bool filter_matches(const char *filter, const char *topic)
{
    /* [MQTT-4.7.2-1] */
    if (*topic == '$' && *filter != '$')
        return false;
    for (; *filter && *filter != '#'; filter++) {
        if (*filter == '+')
            topic = strchrnul(topic, '/');
        else if (*filter == *topic)
            topic++;
        else
            return !*topic && strcmp(filter, "/#") == 0;
    }
    return *filter || !*topic;
}

const char *filters_match(const struct text_list *filters, const char *topic)
{
    for (size_t i = 0; i < filters->count; i++)
        if (filter_matches(filters->items[i], topic))
            return filters->items[i];
    return NULL;
}
