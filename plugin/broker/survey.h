/* Takes snapshots of the broker. A survey visits a few subscribers in each loop turn, so that no turn is long. */
#ifndef LANES_BROKER_SURVEY_H
#define LANES_BROKER_SURVEY_H

#include "broker/subscriber.h"
#include "status/snapshot.h"

enum survey_depth {
    SURVEY_COUNTERS, /* Visits nobody, and so finds nothing held and no wait */
    SURVEY_TOTALS,
    SURVEY_LISTS,
};

struct survey {
    struct snapshot *snapshot; /* NULL unless one is under way */
    struct subscriber *next;   /* Whoever frees that subscriber moves this on */
    enum survey_depth depth;
};

/* Returns false if out of memory. */
bool survey_begin(struct survey *survey, struct lanes *lanes, enum survey_depth depth);

/* Visits at most this many subscribers. Returns the snapshot once it is finished, for the caller to free. */
struct snapshot *survey_continue(struct survey *survey, struct lanes *lanes, size_t subscribers);

/* A whole survey at once: of one subscriber, or with NULL of the broker. Returns NULL if out of memory. */
struct snapshot *survey_now(struct lanes *lanes, const struct subscriber *only);

/* Whether the large lane waits by our choice, which subscriber_release() can end. */
bool survey_is_held(const struct subscriber *subscriber);

#endif
