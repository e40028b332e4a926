/* The commands of $CONTROL/lanes/v1, in Mosquitto's convention:
 *
 *     {"commands": [{"command": "release", "clientid": "pump-7", "correlationData": "a"}]}
 *     {"responses": [{"command": "release", "correlationData": "a", "data": {"released": 3}}]}
 *
 * Each command is checked whole before it runs. One that fails has "error" in place of "data" and changes nothing.
 * This uses cJSON's allocator, so it runs on the broker's thread only. */
#pragma once

#include "status/json.h"
#include "status/snapshot.h"

#define COMMAND_MAX_REQUEST_BYTES (256 * 1024) /* Four client ids of MQTT's greatest length */
#define COMMAND_MAX_PER_REQUEST 100
#define COMMAND_MAX_SETTINGS 32 /* More than there are options */
#define COMMAND_ERROR_BYTES 1024

struct setting {
    const char *name;
    const char *value; /* NULL makes a client follow the broker's setting again */
};

enum bridge_action {
    PAUSE_BRIDGE,
    RESUME_BRIDGE,
    /* These are answered later, with command_late_response(). */
    LIST_BACKLOG,
    PURGE_BACKLOG,
    LIST_SET_ASIDE,
    RETRY_SET_ASIDE,
};

struct bridge_command {
    enum bridge_action action;
    const char *name, *bridge;
    const char *topic, *correlation; /* Either may be NULL */
    size_t offset, count;
};

static inline bool bridge_action_is_late(enum bridge_action action)
{
    return action >= LIST_BACKLOG;
}

/* What the commands act on. A NULL `clientid` means the whole broker; any other has passed `has_client`. */
struct command_target {
    void *context;
    bool (*has_client)(void *context, const char *clientid);
    /* Of the broker and its sites and subscribers, or of one subscriber only. NULL if out of memory. */
    struct snapshot *(*take_snapshot)(void *context, const char *clientid);
    /* Adds the members "settings" and, for a client, "overridden" or, for the broker, "changeable". */
    void (*write_settings)(void *context, const char *clientid, struct json *json);
    /* Applies all of them, or none and writes why. */
    bool (*change_settings)(void *context, const char *clientid, const struct setting *settings, size_t count,
                            char error[COMMAND_ERROR_BYTES]);
    /* Returns the number of messages that are no longer held. */
    uint64_t (*release)(void *context, const char *clientid);
    /* Begins a copy, which is answered later with command_backup_response(). Returns NULL, or why it cannot. */
    const char *(*back_up)(void *context, const char *path, const char *correlation);
    /* Writes "data", or begins what is answered later. Returns NULL, or why it has done nothing. */
    const char *(*on_bridges)(void *context, const struct bridge_command *command, struct json *json);
};

/* Runs a request's commands. Returns the response for the caller to free(), or NULL if out of memory.
 * It is empty if the answer comes later. */
char *command_run(const struct command_target *target, const char *request, size_t request_bytes);
/* Likewise. `correlation` and `error` may be NULL. */
char *command_backup_response(const char *correlation, const char *path, const char *error);
/* Likewise for any command. Unless there is an error, `write_data` adds the members of "data". */
char *command_late_response(const char *name, const char *correlation, const char *error,
                            void (*write_data)(struct json *json, void *context), void *context);
/* Whether a list may grow further. */
bool json_has_room(const struct json *json);
