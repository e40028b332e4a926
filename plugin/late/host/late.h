/* Notes why each session's messages wait, and reports those that took longer than late_after. While that is off,
 * nothing here is called and nothing is kept. */
#pragma once

#include "late/message.h"
#include "late/timeline.h"
#include "session/host/session.h"

/* Each has its own timeline, and its own share of the log, so that late bulk cannot drown a late alarm. */
enum late_class {
    LATE_URGENT,
    LATE_SMALL,
    LATE_LARGE,
    LATE_CLASSES,
};

struct late_track {
    struct timeline timelines[LATE_CLASSES];
    instant_t lines_paid_at[LATE_CLASSES];
};

struct late {
    duration_t after; /* The option */
    struct lanes *lanes;
    uint64_t total;

    struct late_message *ring; /* NULL while it is off */
    uint64_t added, logged;
    instant_t lines_paid_at[LATE_CLASSES];
    struct timer log_timer;

    /* Those that the log had no room for. */
    uint64_t skipped;
    struct late_message worst_skipped;
    struct timer summary_timer;
};

extern const struct module late_module;

/* log.c. The first returns false if out of memory. */
bool late_log_open(struct late *late);
void late_log_close(struct late *late);
/* Counts a late message. Returns a record for the caller to fill, or NULL if it is only counted. Safe in any callback.
 */
struct late_message *late_log_add(struct late *late, struct late_track *track, enum late_class kind, duration_t wait);
/* Copies the latest, newest first, and returns how many. */
size_t late_log_latest(const struct late *late, struct late_message messages[static LATE_ROWS]);
