/* listSetAside and retrySetAside. */
#include <inttypes.h>

#include "aside/host/aside.h"
#include "control/host/bridges.h"

#define SHOWN_PAYLOAD_BYTES 256

struct aside_errand {
    struct errand errand; /* First, so that one converts to the other */
    bool retries;
    struct aside_walk walk;
    uint64_t matched, retried;
    struct json rows; /* The page of the list, as an array */
    char *text;
    size_t text_bytes;
};

/* As much of it as is text, or none. */
static void write_text(struct json *json, const char *name, const uint8_t *bytes, size_t length, size_t most_bytes)
{
    char text[ASIDE_REASON_MAX_BYTES + 2] = "";
    size_t kept = bytes ? least(length, most_bytes + 1) : 0;
    if (kept)
        memcpy(text, bytes, kept);
    bool has_nul = strlen(text) < kept;
    kept = utf8_prefix_bytes(text, most_bytes);
    text[kept] = 0;
    char plain[sizeof(text)];
    for (size_t i = 0; i <= kept; i++)
        plain[i] = (char)(text[i] && strchr("\t\r\n", text[i]) ? ' ' : text[i]);
    json_string(json, name, bytes && !has_nul && !mosquitto_validate_utf8(plain, (int)kept) ? text : NULL);
}

static void write_row(struct json *json, const char *name, const struct aside_message *found)
{
    static const char *const origins[] = {"farEnd", "transformOut", "transformIn"};
    const struct carried_message *message = &found->message;
    json_open_object(json, NULL);
    json_string(json, "bridge", name);
    json_string(json, "topic", (const char *)message->topic.at);
    json_string(json, "origin", found->origin <= ASIDE_TRANSFORM_IN ? origins[found->origin] : NULL);
    write_text(json, "reason", (const uint8_t *)found->reason, strlen(found->reason), ASIDE_REASON_MAX_BYTES - 1);
    json_count(json, "ageSeconds", (uint64_t)later(calendar_ms() - found->at_ms, 0) / 1000);
    json_count(json, "qos", message->qos);
    json_literal(json, "retain", message->retain ? "true" : "false");
    json_literal(json, "whole", found->cut ? "false" : "true");
    json_count(json, "bytes", message->payload.bytes);
    write_text(json, "payload", found->cut ? NULL : message->payload.at, message->payload.bytes, SHOWN_PAYLOAD_BYTES);
    json_close_object(json);
}

static bool retry(struct lanes *lanes, struct bridge *bridge, const struct aside_message *found)
{
    struct parcel *parcel = found->cut ? NULL : aside_parcel(lanes, found);
    if (!parcel)
        return false;
    bool taken = found->origin == ASIDE_FAR_END
                     ? bridge && bridge_retry(bridge, parcel)
                     : lanes->aside->retry_transform && lanes->aside->retry_transform(lanes, found, parcel);
    if (!taken)
        parcel_free(parcel);
    return taken;
}

static enum aside_verdict visit(struct aside_walk *walk, const struct aside_message *found)
{
    struct aside_errand *own = container_of(walk, struct aside_errand, walk);
    struct errand *errand = &own->errand;
    struct bridge *bridge = bridge_named(errand->lanes, found->client_id);
    if (!errand_is_about(errand, (const char *)found->message.topic.at))
        return ASIDE_KEEP;
    uint64_t index = own->matched++;
    if (own->retries && retry(errand->lanes, bridge, found)) {
        own->retried++;
        return ASIDE_REMOVE;
    }
    if (!own->retries && index >= errand->offset && index - errand->offset < errand->count && json_has_room(&own->rows))
        write_row(&own->rows, bridge ? bridge_name(bridge) : found->client_id, found);
    return ASIDE_KEEP;
}

static void write_data(struct json *json, void *errand)
{
    const struct aside_errand *own = errand;
    if (own->retries) {
        json_count(json, "retried", own->retried);
        json_count(json, "kept", own->matched - own->retried);
    } else {
        json_count(json, "totalCount", own->matched);
        json_literal(json, "messages", own->text);
    }
}

static void ended(struct aside_walk *walk, bool whole)
{
    struct aside_errand *own = container_of(walk, struct aside_errand, walk);
    if (own->retries)
        lanes_log(MOSQ_LOG_NOTICE, "User %s sent %" PRIu64 " set-aside message(s) of bridge %s again.",
                  own->errand.user, own->retried, own->errand.bridge);
    json_close_array(&own->rows);
    errand_close(&own->errand, json_finish(&own->rows) && whole, write_data);
    free(own->text);
    free(own);
}

static uint64_t key_for(struct lanes *lanes, const char *name)
{
    if (strcmp(name, "*") == 0)
        return 0;
    FOR_EACH_BRIDGE (lanes, bridge)
        if (is_bridge_called(bridge, name))
            return aside_key(bridge->outlet.client_id);
    return aside_key(name);
}

bool set_aside_command(struct lanes *lanes, const struct bridge_command *command)
{
    struct aside_errand *own = calloc(1, sizeof(*own));
    if (!own || !(own->rows.stream = open_memstream(&own->text, &own->text_bytes))) {
        free(own);
        return false;
    }
    own->walk = (struct aside_walk){key_for(lanes, command->bridge), visit, .ended = ended};
    json_open_array(&own->rows, NULL);
    if (!errand_open(&own->errand, lanes, command)) {
        ended(&own->walk, false);
        return false;
    }
    own->retries = command->action == RETRY_SET_ASIDE;
    aside_walk(lanes->aside, &own->walk);
    return true;
}
