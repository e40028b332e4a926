/* Any request gets a JSON response, and a command acts on the broker if and only if it is answered with data. */
#undef NDEBUG
#include <assert.h>
#include <cjson/cJSON.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "control/command.h"

#define CLIENT "a"

static bool has_client(void *context, const char *clientid)
{
    (void)context;
    return strcmp(clientid, CLIENT) == 0;
}

static struct snapshot *take_snapshot(void *context, const char *clientid)
{
    (void)context;
    struct snapshot *snapshot = snapshot_new();

    snapshot_list_subscriber(snapshot, &(struct subscriber_figures){.clientid = CLIENT}, NULL);
    if (!clientid)
        snapshot_list_subscriber(snapshot, &(struct subscriber_figures){.clientid = "\"\\", .online = true},
                                 &(struct site_figures){.name = "192.0.2.1"});
    return snapshot;
}

static void write_settings(void *context, const char *clientid, struct json *json)
{
    (void)context;
    json_string(json, "settings", clientid);
}

static bool change_settings(void *changes, const char *clientid, const struct setting *settings, size_t count,
                            char error[COMMAND_ERROR_BYTES])
{
    assert(!clientid || has_client(NULL, clientid));
    assert(count > 0 && count <= COMMAND_MAX_SETTINGS);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(settings[i].name, "policy") != 0) {
            snprintf(error, COMMAND_ERROR_BYTES, "%s %s", settings[i].name, settings[i].value ? settings[i].value : "");
            return false;
        }
    }
    ++*(int *)changes;
    return true;
}

static const char *back_up(void *context, const char *path, const char *correlation)
{
    (void)context, (void)path, (void)correlation;
    return "No journal.";
}

static uint64_t release(void *changes, const char *clientid)
{
    assert(!clientid || has_client(NULL, clientid));
    return ++*(int *)changes;
}

static const char *on_bridges(void *context, const struct bridge_command *command, struct json *json)
{
    (void)context;
    (void)json;
    return *command->bridge ? "Bridge not found." : "It has no name.";
}

static void check(const char *request, size_t bytes)
{
    int changes = 0;
    const struct command_target target = {&changes,        has_client, take_snapshot, write_settings,
                                          change_settings, release,    back_up,       on_bridges};
    char *text = command_run(&target, request, bytes);
    cJSON *tree = cJSON_ParseWithOpts(text, NULL, true);
    const cJSON *responses = cJSON_GetObjectItem(tree, "responses");

    assert(cJSON_IsArray(responses));
    for (const cJSON *response = responses->child; response; response = response->next) {
        const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(response, "command"));
        bool succeeded = cJSON_HasObjectItem(response, "data");
        assert(name && succeeded != cJSON_HasObjectItem(response, "error"));
        changes -= succeeded && (strcasecmp(name, "setSettings") == 0 || strcasecmp(name, "release") == 0);
    }
    assert(changes == 0);
    cJSON_Delete(tree);
    free(text);
}

/* The words of a command, which mutation alone would take long to find. A byte from 0x80 up stands for one. */
static const char *const words[] = {
    "\"getStatus\"",         "\"listSubscribers\"", "\"listSites\"",      "\"getSubscriber\"",
    "\"getSettings\"",       "\"setSettings\"",     "\"release\"",        ",\"clientid\":",
    ("\"" CLIENT "\""),      ",\"settings\":",      "{\"policy\":",       ",\"settings\":{\"policy\":null}",
    ",\"correlationData\":", ",\"sort\":",          ",\"sort\":\"rate\"", ",\"count\":",
    ",\"offset\":",          ",\"search\":",        ",\"site\":",         "},{\"command\":",
    "\"listBacklog\"",       "\"pauseBridge\"",     ",\"bridge\":",       ",\"topic\":",
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *request;
    size_t bytes;
    FILE *stream = open_memstream(&request, &bytes);

    check((const char *)data, size);

    fputs("{\"commands\":[{\"command\":", stream);
    for (size_t i = 0; i < size; i++) {
        if (data[i] < 0x80)
            fputc(data[i], stream);
        else
            fputs(words[data[i] % (sizeof(words) / sizeof(words[0]))], stream);
    }
    fputs("}]}", stream);
    fclose(stream);
    check(request, bytes);
    free(request);
    return 0;
}
