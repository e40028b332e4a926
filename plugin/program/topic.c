#include "program/topic.h"

#include <stdint.h>
#include <string.h>

/* Mosquitto's limit. */
#define MOST_SLASHES 200

/* A payload may choose the topic, and must not speak to either broker in the bridge's name. Other topics that begin
 * with $ are how some clouds take data. */
static bool is_reserved(const char *topic)
{
    static const char *const roots[] = {"$SYS", "$CONTROL", "$share", "$lanes"};
    size_t bytes = strcspn(topic, "/");
    for (size_t i = 0; i < sizeof(roots) / sizeof(*roots); i++)
        if (bytes == strlen(roots[i]) && memcmp(topic, roots[i], bytes) == 0)
            return true;
    return false;
}

bool topic_can_be_set(const char *topic, size_t bytes)
{
    size_t slashes = 0;
    for (size_t i = 0; i < bytes; i++) {
        if ((uint8_t)topic[i] < ' ' || topic[i] == 0x7F || topic[i] == '+' || topic[i] == '#')
            return false;
        slashes += topic[i] == '/';
    }
    return bytes > 0 && bytes <= UINT16_MAX && slashes <= MOST_SLASHES && !is_reserved(topic);
}
