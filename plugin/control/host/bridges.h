/* The commands that look at bridges' backlogs and act on them. Most read the journal, and are answered when they have.
 */
#pragma once

#include "bridge/host/bridge.h"
#include "control/host/control.h"
#include "transform/host/transform.h"

/* A command that is under way. */
struct errand {
    struct lanes *lanes;
    char *asker, *user, *correlation;
    const char *command;
    char *bridge, *topic; /* The second is NULL for all */
    size_t offset, count;
};

/* Returns false if out of memory. Close it even then. */
bool errand_open(struct errand *errand, struct lanes *lanes, const struct bridge_command *command);
/* Answers with what `write_data` writes, or if the errand is not `whole` with an error. */
void errand_close(struct errand *errand, bool whole, void (*write_data)(struct json *json, void *errand));
bool errand_is_about(const struct errand *errand, const char *topic);
/* By its name or its client id, or `*`. */
bool is_bridge_called(const struct bridge *bridge, const char *name);
bool is_intake_called(const struct intake *intake, const char *name);

/* backlog.c and set_aside.c. These return false if out of memory. */
bool backlog_command(struct lanes *lanes, const struct bridge_command *command);
bool set_aside_command(struct lanes *lanes, const struct bridge_command *command);
