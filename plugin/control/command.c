#include "control/command.h"

#include <cjson/cJSON.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "status/report.h"

#define UNKNOWN_COMMAND "Unknown command" /* Mosquitto's name for one that could not be read */
#define NUMBER_BYTES 32
/* Reading commands stop once a response is this long, which bounds the work that one request can cause. */
#define MAX_RESPONSE_BYTES (1024 * 1024)
/* These walk every subscriber, so one request may hold only a few. */
#define MAX_WALKS_PER_REQUEST 8

struct run {
    const struct command_target *target;
    struct json json;
    unsigned walks;
    bool alone, deferred; /* The request has one command, and that is answered later */
};

struct command;

struct command_type {
    const char *name;
    bool (*run)(struct run *run, struct command *command);
    void (*report)(struct json *json, const struct snapshot *snapshot, const struct query *query);
    const char *members[6];
    enum bridge_action action;
};

struct command {
    const struct command_type *type;
    const char *clientid, *path, *correlation, *bridge, *topic;
    struct query query;
    struct setting settings[COMMAND_MAX_SETTINGS];
    char numbers[COMMAND_MAX_SETTINGS][NUMBER_BYTES];
    size_t setting_count;
    char error[COMMAND_ERROR_BYTES];
};

__attribute__((format(printf, 2, 3))) static bool fail(struct command *command, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(command->error, sizeof(command->error), format, arguments);
    va_end(arguments);
    return false;
}

bool json_has_room(const struct json *json)
{
    return ftell(json->stream) <= MAX_RESPONSE_BYTES;
}

/* ---- The commands. Each either fails before it writes anything, or writes "data". ---- */

static bool report(struct run *run, struct command *command)
{
    if (!json_has_room(&run->json))
        return fail(command, "The response is full. Send this command in a request of its own.");
    struct snapshot *snapshot = run->target->take_snapshot(run->target->context, command->clientid);
    if (!snapshot)
        return fail(command, "Out of memory.");

    json_open_object(&run->json, "data");
    command->type->report(&run->json, snapshot, &command->query);
    if (command->clientid)
        run->target->write_settings(run->target->context, command->clientid, &run->json);
    json_close_object(&run->json);
    snapshot_free(snapshot);
    return true;
}

static bool report_one(struct run *run, struct command *command)
{
    return command->clientid ? report(run, command) : fail(command, "clientid is missing.");
}

static bool get_settings(struct run *run, struct command *command)
{
    json_open_object(&run->json, "data");
    run->target->write_settings(run->target->context, command->clientid, &run->json);
    json_close_object(&run->json);
    return true;
}

static bool set_settings(struct run *run, struct command *command)
{
    if (command->setting_count == 0)
        return fail(command, "settings is missing or empty.");
    return run->target->change_settings(run->target->context, command->clientid, command->settings,
                                        command->setting_count, command->error) &&
           get_settings(run, command);
}

static bool release(struct run *run, struct command *command)
{
    json_open_object(&run->json, "data");
    json_count(&run->json, "released", run->target->release(run->target->context, command->clientid));
    json_close_object(&run->json);
    return true;
}

static bool back_up(struct run *run, struct command *command)
{
    if (!command->path || *command->path != '/' || strlen(command->path) >= PATH_MAX)
        return fail(command, "path must name a folder, starting with /.");
    if (!run->alone)
        return fail(command, "backup must be the only command of its request.");
    const char *error = run->target->back_up(run->target->context, command->path, command->correlation);
    run->deferred = !error;
    return !error || fail(command, "%s", error);
}

static bool on_bridges(struct run *run, struct command *command)
{
    const struct command_type *type = command->type;
    bool only_looks = type->action == LIST_BACKLOG || type->action == LIST_SET_ASIDE;
    if (!command->bridge && !only_looks)
        return fail(command, "bridge is missing. Give its name, or * for all.");
    if (bridge_action_is_late(type->action) && !run->alone)
        return fail(command, "%s must be the only command of its request.", type->name);
    struct bridge_command asked = {type->action,        type->name,           command->bridge ? command->bridge : "*",
                                   command->topic,      command->correlation, command->query.offset,
                                   command->query.count};
    const char *error = run->target->on_bridges(run->target->context, &asked, &run->json);
    run->deferred = !error && bridge_action_is_late(type->action);
    return !error || fail(command, "%s", error);
}

static const struct command_type types[] = {
    {"getStatus", report, report_status, .members = {NULL}},
    {"listSubscribers", report, report_subscribers, .members = {"sort", "count", "offset", "search", "site"}},
    {"listSites", report, report_sites, .members = {"count", "offset", "search"}},
    {"getSubscriber", report_one, report_only_subscriber, .members = {"clientid"}},
    {"getSettings", get_settings, NULL, .members = {"clientid"}},
    {"setSettings", set_settings, NULL, .members = {"clientid", "settings"}},
    {"release", release, NULL, .members = {"clientid"}},
    {"backup", back_up, NULL, .members = {"path"}},
    {"listBacklog", on_bridges, NULL, {"bridge", "topic", "count", "offset"}, LIST_BACKLOG},
    {"purgeBacklog", on_bridges, NULL, {"bridge", "topic"}, PURGE_BACKLOG},
    {"pauseBridge", on_bridges, NULL, {"bridge", "topic"}, PAUSE_BRIDGE},
    {"resumeBridge", on_bridges, NULL, {"bridge", "topic"}, RESUME_BRIDGE},
    {"listSetAside", on_bridges, NULL, {"bridge", "topic", "count", "offset"}, LIST_SET_ASIDE},
    {"retrySetAside", on_bridges, NULL, {"bridge", "topic"}, RETRY_SET_ASIDE},
};

/* ---- Reading a command. Names match in any letter case, as in Mosquitto's own commands. ---- */

/* A string or a number as text, or NULL. */
static const char *scalar_text(const cJSON *item, char number[static NUMBER_BYTES])
{
    if (!cJSON_IsNumber(item))
        return cJSON_GetStringValue(item);
    snprintf(number, NUMBER_BYTES, "%.15g", item->valuedouble);
    return number;
}

static bool is_repeated(const cJSON *object, const cJSON *member)
{
    return cJSON_GetObjectItem(object, member->string) != member;
}

static bool read_settings(struct command *command, const cJSON *settings)
{
    if (!cJSON_IsObject(settings) || cJSON_GetArraySize(settings) > COMMAND_MAX_SETTINGS)
        return fail(command, "settings must be an object of at most %d names and values.", COMMAND_MAX_SETTINGS);
    for (const cJSON *member = settings->child; member; member = member->next) {
        const char *value = scalar_text(member, command->numbers[command->setting_count]);
        if (!value && !cJSON_IsNull(member))
            return fail(command, "The value of '%s' must be a string, a number or null.", member->string);
        if (is_repeated(settings, member))
            return fail(command, "'%s' is given twice.", member->string);
        command->settings[command->setting_count++] = (struct setting){member->string, value};
    }
    return true;
}

static bool takes_member(const struct command_type *type, const char *name)
{
    for (const char *const *member = type->members; *member; member++)
        if (strcasecmp(name, *member) == 0)
            return true;
    return false;
}

/* An unknown member is an error: a misspelt "clientid" would otherwise turn a command on every client. */
static bool read_member(struct command *command, const cJSON *object, const cJSON *member)
{
    const char *name = member->string;
    char number[NUMBER_BYTES];

    if (is_repeated(object, member))
        return fail(command, "'%s' is given twice.", name);
    if (strcasecmp(name, "command") == 0)
        return true;
    if (strcasecmp(name, "correlationData") == 0)
        return cJSON_IsString(member) || fail(command, "correlationData must be a string.");
    if (!takes_member(command->type, name))
        return fail(command, "%s does not take '%s'.", command->type->name, name);
    if (strcasecmp(name, "settings") == 0)
        return read_settings(command, member);
    if (strcasecmp(name, "clientid") == 0) {
        command->clientid = cJSON_GetStringValue(member);
        return command->clientid || fail(command, "clientid must be a string.");
    }
    if (strcasecmp(name, "bridge") == 0 || strcasecmp(name, "topic") == 0) {
        *(strcasecmp(name, "topic") ? &command->bridge : &command->topic) = cJSON_GetStringValue(member);
        return cJSON_IsString(member) || fail(command, "%s must be a string.", name);
    }
    if (strcasecmp(name, "path") == 0) {
        command->path = cJSON_GetStringValue(member);
        return true;
    }
    const char *value = scalar_text(member, number);
    if (!value)
        return fail(command, "%s must be a string or a number.", name);
    const char *error = query_set(&command->query, name, value);
    return !error || fail(command, "%s", error);
}

static const struct command_type *find_type(const char *name)
{
    for (size_t i = 0; i < sizeof(types) / sizeof(types[0]); i++)
        if (strcasecmp(name, types[i].name) == 0)
            return &types[i];
    return NULL;
}

static bool read_and_run(struct run *run, struct command *command, const char *name, const cJSON *object)
{
    if (!name)
        return fail(command, "A command must be an object with the member \"command\".");
    command->type = find_type(name);
    if (!command->type)
        return fail(command, "Unknown command. The commands are getStatus, listSubscribers, listSites, "
                             "getSubscriber, getSettings, setSettings, release, backup, listBacklog, purgeBacklog, "
                             "pauseBridge, resumeBridge, listSetAside and retrySetAside.");
    for (const cJSON *member = object->child; member; member = member->next)
        if (!read_member(command, object, member))
            return false;
    if (command->clientid && !run->target->has_client(run->target->context, command->clientid))
        return fail(command, "Client not found: '%s'.", command->clientid);
    if (!command->clientid && ++run->walks > MAX_WALKS_PER_REQUEST)
        return fail(command, "A request may hold at most %d commands without a clientid.", MAX_WALKS_PER_REQUEST);
    return command->type->run(run, command);
}

static void respond(struct run *run, const cJSON *object)
{
    struct command command = {.query = QUERY_DEFAULT};
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(object, "command"));
    const char *correlation = cJSON_GetStringValue(cJSON_GetObjectItem(object, "correlationData"));

    command.correlation = correlation;
    json_open_object(&run->json, NULL);
    json_string(&run->json, "command", name ? name : UNKNOWN_COMMAND);
    if (correlation)
        json_string(&run->json, "correlationData", correlation);
    if (!read_and_run(run, &command, name, object)) {
        /* A long name may have been cut inside a character. */
        command.error[utf8_prefix_bytes(command.error, sizeof(command.error) - 2)] = '\0';
        json_string(&run->json, "error", command.error);
    }
    json_close_object(&run->json);
}

/* ---- Reading a request ---- */

/* cJSON ends a string at U+0000, which would turn one client id into another. */
static bool holds_nul(const char *text, size_t bytes)
{
    static const char escape[] = "\\u0000";

    for (size_t i = 0; i < bytes; i += text[i] == '\\' ? 2 : 1)
        if (bytes - i >= strlen(escape) && memcmp(text + i, escape, strlen(escape)) == 0)
            return true;
    return memchr(text, '\0', bytes) != NULL;
}

static bool is_blank(const char *text, const char *end)
{
    while (text < end && strchr(" \t\r\n", *text))
        text++;
    return text == end;
}

/* Returns NULL, or why no command can run. */
static const char *read_request(const char *request, size_t bytes, cJSON **tree)
{
    const char *end = NULL;

    if (bytes > COMMAND_MAX_REQUEST_BYTES)
        return "A request may be at most 256 KiB long.";
    if (bytes > 0 && holds_nul(request, bytes))
        return "A request may not hold the character U+0000.";
    *tree = cJSON_ParseWithLengthOpts(request, bytes, &end, false);
    if (!*tree || !is_blank(end, request + bytes))
        return "Payload not valid JSON.";

    const cJSON *commands = cJSON_GetObjectItem(*tree, "commands");
    if (!cJSON_IsArray(commands))
        return "A request must be an object with the array \"commands\".";
    if (cJSON_GetArraySize(commands) > COMMAND_MAX_PER_REQUEST)
        return "A request may hold at most 100 commands.";
    return NULL;
}

char *command_run(const struct command_target *target, const char *request, size_t request_bytes)
{
    char *response = NULL;
    size_t response_bytes;
    cJSON *tree = NULL;
    struct run run = {.target = target, .json.stream = open_memstream(&response, &response_bytes)};

    if (!run.json.stream)
        return NULL;
    json_open_object(&run.json, NULL);
    json_open_array(&run.json, "responses");
    const char *error = read_request(request, request_bytes, &tree);
    if (error) {
        json_open_object(&run.json, NULL);
        json_string(&run.json, "command", UNKNOWN_COMMAND);
        json_string(&run.json, "error", error);
        json_close_object(&run.json);
    } else {
        run.alone = cJSON_GetArraySize(cJSON_GetObjectItem(tree, "commands")) == 1;
        for (const cJSON *each = cJSON_GetObjectItem(tree, "commands")->child; each; each = each->next)
            respond(&run, each);
    }
    json_close_array(&run.json);
    json_close_object(&run.json);
    cJSON_Delete(tree);

    if (!json_finish(&run.json)) {
        free(response);
        return NULL;
    }
    if (run.deferred)
        *response = '\0';
    return response;
}

char *command_late_response(const char *name, const char *correlation, const char *error,
                            void (*write_data)(struct json *json, void *context), void *context)
{
    char *response = NULL;
    size_t response_bytes;
    struct json json = {.stream = open_memstream(&response, &response_bytes)};

    if (!json.stream)
        return NULL;
    json_open_object(&json, NULL);
    json_open_array(&json, "responses");
    json_open_object(&json, NULL);
    json_string(&json, "command", name);
    if (correlation)
        json_string(&json, "correlationData", correlation);
    if (error) {
        json_string(&json, "error", error);
    } else {
        json_open_object(&json, "data");
        write_data(&json, context);
        json_close_object(&json);
    }
    json_close_object(&json);
    json_close_array(&json);
    json_close_object(&json);
    if (json_finish(&json))
        return response;
    free(response);
    return NULL;
}

static void write_path(struct json *json, void *path)
{
    json_string(json, "path", *(const char **)path);
}

char *command_backup_response(const char *correlation, const char *path, const char *error)
{
    return command_late_response("backup", correlation, error, write_path, &path);
}
