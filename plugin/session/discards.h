/* The latest discards, for the status page: a row for each client and reason. */
#pragma once

#include "base/names.h"
#include "session/counters.h"

#define DISCARD_ROWS 20

struct discard_row {
    const void *owner; /* Only to find the row quickly */
    char client[SHOWN_NAME_SIZE];
    char topic[SHOWN_NAME_SIZE]; /* Of the latest whose topic was at hand, or empty */
    bool is_bridge;
    enum discard_reason reason;
    uint64_t messages; /* 0 in a free row */
    instant_t first_at, last_at;
};

/* All zero has none. */
struct recent_discards {
    struct discard_row rows[DISCARD_ROWS];
};

struct discard {
    const void *owner;
    const char *client, *topic; /* The topic may be NULL */
    bool is_bridge;
    enum discard_reason reason;
    uint64_t messages;
};

/* Whether it was for want of room or by a fault. The others are what a client or the configuration asked for. */
bool discard_is_loss(enum discard_reason reason);

void discards_note(struct recent_discards *recent, const struct discard *discard, instant_t now);
