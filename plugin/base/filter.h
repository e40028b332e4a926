/* MQTT topic filters. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct text_list {
    char **items;
    size_t count;
};

/* Both must be valid [MQTT-4.7.1]. */
bool filter_matches(const char *filter, const char *topic);

/* The first of the filters that matches, or NULL. */
const char *filters_match(const struct text_list *filters, const char *topic);
