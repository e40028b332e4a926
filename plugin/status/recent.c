#include "status/recent.h"

#include <stdlib.h>

static void write_seconds(struct json *json, const char *name, double seconds)
{
    char text[32];

    snprintf(text, sizeof(text), "%.3f", seconds);
    json_literal(json, name, text);
}

static void write_subject(struct json *json, const char *client, bool is_bridge, const char *topic)
{
    json_string(json, "name", client);
    json_literal(json, "bridge", is_bridge ? "true" : "false");
    json_string(json, "topic", *topic ? topic : NULL);
}

static void write_late(struct json *json, const struct late_message *message, instant_t now)
{
    json_open_object(json, NULL);
    write_subject(json, message->client, message->is_bridge, message->topic);
    json_count(json, "bytes", message->bytes);
    write_seconds(json, "ageSeconds", to_seconds(now - message->at));
    write_seconds(json, "waitSeconds", to_seconds(message->wait));
    json_count(json, "serial", message->serial);
    json_open_object(json, "reasons");
    for (enum delay delay = 0; delay < DELAY_COUNT; delay++)
        if (message->seconds[delay] >= SHORTEST_DELAY_SECONDS)
            write_seconds(json, delay_name(delay), message->seconds[delay]);
    json_close_object(json);
    json_close_object(json);
}

static void write_discards(struct json *json, const struct discard_row *row, instant_t now)
{
    json_open_object(json, NULL);
    write_subject(json, row->client, row->is_bridge, row->topic);
    json_string(json, "reason", discard_reason_name(row->reason));
    json_literal(json, "lost", discard_is_loss(row->reason) ? "true" : "false");
    json_count(json, "messages", row->messages);
    write_seconds(json, "ageSeconds", to_seconds(now - row->last_at));
    json_count(json, "serial", (uint64_t)row->first_at);
    json_close_object(json);
}

static int later_spell_first(const void *left, const void *right)
{
    const struct discard_row *one = left, *other = right;
    return (one->first_at < other->first_at) - (one->first_at > other->first_at);
}

void recent_write(struct json *json, const struct snapshot *snapshot)
{
    struct recent_discards discards = snapshot->discards;

    if (snapshot->late_after)
        write_seconds(json, "lateAfterSeconds", to_seconds(snapshot->late_after));
    else
        json_literal(json, "lateAfterSeconds", "null");
    json_open_array(json, "late");
    for (size_t i = 0; i < snapshot->late_count; i++)
        write_late(json, &snapshot->late[i], snapshot->taken_at);
    json_close_array(json);

    qsort(discards.rows, DISCARD_ROWS, sizeof(*discards.rows), later_spell_first);
    json_open_array(json, "discards");
    for (size_t i = 0; i < DISCARD_ROWS && discards.rows[i].messages; i++)
        write_discards(json, &discards.rows[i], snapshot->taken_at);
    json_close_array(json);
}
