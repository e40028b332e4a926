/* Takes requests on $CONTROL/lanes/v1 from the users that the configuration names, and answers each to its asker. */
#pragma once

#include "control/command.h"
#include "session/host/session.h"

struct control {
    struct text_list users; /* The option */
    const char *user;       /* Of the request that is running */
    const char *clientid;
    bool backing_up;
    unsigned errands; /* Commands on bridges that have yet to be answered */
    instant_t log_refusal_at;
};

extern const struct module control_module;

int control_reply(const char *clientid, const char *response);
/* backup.c: as in struct command_target. */
const char *backup_begin(void *lanes, const char *path, const char *correlation);
/* bridges.c: likewise. */
const char *bridges_command(void *lanes, const struct bridge_command *command, struct json *json);

/* settings.c: as in struct command_target, with the plugin as their context. */
void settings_write(void *lanes, const char *clientid, struct json *json);
bool settings_change(void *lanes, const char *clientid, const struct setting *settings, size_t count,
                     char error[COMMAND_ERROR_BYTES]);
