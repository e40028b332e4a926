/* Keeps the retained topics under $SYS/broker/lanes/ up to date. As in Mosquitto, only changes are published. */
#ifndef LANES_BROKER_SYS_TOPICS_H
#define LANES_BROKER_SYS_TOPICS_H

#include "status/snapshot.h"

/* All zero before the first use. */
struct sys_topics {
    struct sys_topic *published; /* A uthash table */
};

void sys_topics_publish(struct sys_topics *topics, const struct snapshot *snapshot);
void sys_topics_free(struct sys_topics *topics);

#endif
