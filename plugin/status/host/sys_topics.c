#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "status/figures.h"
#include "status/host/status.h"

#define PREFIX "$SYS/broker/lanes/"
#define SYS_QOS 2 /* As Mosquitto's own topics */
#define PATH_BYTES (2 * NAME_MAX_BYTES)

struct sys_topic {
    UT_hash_handle hh;
    bool current; /* It was in the latest snapshot */
    char value[FIGURE_TEXT_BYTES];
    char name[];
};

static bool publish(const char *name, const char *value)
{
    return mosquitto_broker_publish_copy(NULL, name, (int)strlen(value), value, SYS_QOS, true, NULL) ==
           MOSQ_ERR_SUCCESS;
}

static struct sys_topic *find_or_add(struct sys_topic **topics, const char *name)
{
    struct sys_topic *topic;
    size_t length = strlen(name);

    HASH_FIND(hh, *topics, name, length, topic);
    if (topic || !(topic = calloc(1, sizeof(*topic) + length + 1)))
        return topic;
    memcpy(topic->name, name, length + 1);
    HASH_ADD(hh, *topics, name, length, topic);
    if (topic->hh.tbl)
        return topic;
    free(topic);
    return NULL;
}

/* What fails for lack of memory is tried again at the next interval. */
static void update(struct sys_topic **topics, const char *folder, const char *path, const char *value)
{
    char name[sizeof(PREFIX) + PATH_BYTES + NAME_MAX_BYTES];

    snprintf(name, sizeof(name), PREFIX "%s%s", folder, path);
    struct sys_topic *topic = find_or_add(topics, name);
    if (!topic)
        return;
    topic->current = true;
    if (strcmp(topic->value, value) != 0 && publish(name, value))
        snprintf(topic->value, sizeof(topic->value), "%s", value);
}

static void update_table(struct sys_topic **topics, const char *folder, const struct figure *table, const void *figures)
{
    char value[FIGURE_TEXT_BYTES];

    for (const struct figure *figure = table; figure->path; figure++) {
        if (figure_text(figure, figures, value))
            update(topics, folder, figure->path, value);
    }
}

static void update_bridge(struct sys_topic **topics, const struct bridge_figures *bridge)
{
    char folder[PATH_BYTES];

    snprintf(folder, sizeof(folder), "bridge/%s/", bridge->name);
    for (char *wildcard = folder; (wildcard = strpbrk(wildcard, "+#"));)
        *wildcard = '_';
    update(topics, folder, "state", bridge_state_name(bridge->state));
    update_table(topics, folder, bridge_table, bridge);
}

/* Of a bridge that a reload removed, or a figure that is no longer known. */
static void clear_stale(struct sys_topic **topics)
{
    for (struct sys_topic *topic = *topics; topic; topic = topic->hh.next) {
        if (!topic->current && topic->value[0] && publish(topic->name, ""))
            topic->value[0] = '\0';
        topic->current = false;
    }
}

void sys_topics_publish(struct sys_topic **topics, const struct snapshot *snapshot)
{
    char value[FIGURE_TEXT_BYTES];

    update_table(topics, "", broker_table, &snapshot->broker);
    for (enum discard_reason reason = 0; reason < DISCARD_REASON_COUNT; reason++) {
        snprintf(value, sizeof(value), "%" PRIu64, snapshot->broker.discarded[reason]);
        update(topics, "discarded/", discard_reason_name(reason), value);
    }
    /* Only the configured ones: any client can be an incoming bridge, and each would leave topics behind. */
    for (const struct bridge_entry *bridge = snapshot->bridges; bridge; bridge = bridge->next) {
        if (bridge->figures.outgoing)
            update_bridge(topics, &bridge->figures);
    }
    unsigned line = 0;
    for (const struct transform_figures *transform = snapshot->transforms; transform; transform = transform->next) {
        snprintf(value, sizeof(value), "transform/%u/", ++line);
        update_table(topics, value, transform_table, transform);
    }
    clear_stale(topics);
}

void sys_topics_free(struct sys_topic **topics)
{
    struct sys_topic *topic = *topics;

    HASH_CLEAR(hh, *topics);
    while (topic) {
        struct sys_topic *following = topic->hh.next;
        free(topic);
        topic = following;
    }
}
