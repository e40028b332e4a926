/*
 * Back-pressure on one publisher.
 *
 *   FLOWING --pause--> PAUSED --publishes--> INSISTING --overruns--> STOPPED
 *      ^                  |                      |                      |
 *      +------------------+--- its causes end ---+----------------------+
 *
 *   any of those --deadlock--> UNBLOCKED --untangled--> back
 *   any state --no room, and MQTT 3--> REFUSING, until it disconnects
 */
#pragma once

#include <stdbool.h>

enum pressure_state {
    PRESSURE_FLOWING,
    PRESSURE_PAUSED,    /* Its acks are withheld, and it is still read from */
    PRESSURE_INSISTING, /* And it has published again */
    PRESSURE_STOPPED,   /* It went on past its window or the budget, so it is not read from */
    PRESSURE_UNBLOCKED, /* Read from after all: it is a subscriber too, and its acks are stuck behind its publishes */
    PRESSURE_REFUSING,  /* MQTT 3 cannot refuse, so its publishes go unanswered, for it to send again */
};

enum pressure_cause {
    /* These pause it. */
    CAUSE_BACKLOG = 1 << 0,       /* It feeds a session that is behind */
    CAUSE_LARGE_BACKLOG = 1 << 1, /* With large messages */
    CAUSE_RETAINED = 1 << 2,
    CAUSE_SPOOL = 1 << 3,
    PAUSING_CAUSES = (1 << 4) - 1,
    /* These stop the reading at once. */
    CAUSE_UPLOAD = 1 << 4,  /* There is no room for the packet that it has begun */
    CAUSE_JOURNAL = 1 << 5, /* It publishes faster than the journal writes */
    CAUSE_ACKS = 1 << 6,    /* It is owed more acks than there are packet ids */
};

enum pressure_event {
    PRESSURE_PUBLISHES,
    PRESSURE_OVERRUNS,
    PRESSURE_DEADLOCK,
    PRESSURE_UNTANGLED,
    PRESSURE_NO_ROOM,
};

/* All zero is flowing. */
struct pressure {
    enum pressure_state state;
    unsigned causes;
};

void pressure_set(struct pressure *pressure, unsigned causes, bool present);
/* An event that means nothing in the present state is ignored. */
void pressure_hear(struct pressure *pressure, enum pressure_event event);

static inline bool pressure_withholds_acks(const struct pressure *pressure)
{
    return pressure->causes & PAUSING_CAUSES;
}

static inline bool pressure_stops_reading(const struct pressure *pressure)
{
    return pressure->state == PRESSURE_STOPPED || pressure->causes & ~(unsigned)PAUSING_CAUSES;
}

static inline bool pressure_gives_way(const struct pressure *pressure)
{
    return pressure->state >= PRESSURE_UNBLOCKED;
}
