#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether to_topic may be given this. There is a 0 after it. */
bool topic_can_be_set(const char *topic, size_t bytes);
