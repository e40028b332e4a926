#include "status/report.h"

#include <ctype.h>
#include <stdlib.h>

#include "status/figures.h"
#include "status/recent.h"

#define KEY_BYTES 64
/* What fits on a screen beside the subscribers. A search finds the others. */
#define PAGE_SITES 10
#define PAGE_BRIDGES 10
/* What a headline can name. */
#define PAGE_TROUBLED 3

static const char *camel_case(const char *path, char key[static KEY_BYTES])
{
    size_t length = 0;

    for (bool capital = false; *path && length < KEY_BYTES - 1; path++) {
        bool separator = *path == '/' || *path == '_';
        if (!separator)
            key[length++] = capital ? (char)toupper(*path) : *path;
        capital = separator;
    }
    key[length] = '\0';
    return key;
}

static void write_figure(struct json *json, const char *key, const struct figure *figure, const void *figures)
{
    char text[FIGURE_TEXT_BYTES];

    if (!figure_text(figure, figures, text))
        json_literal(json, key, "null");
    else if (figure->type == FIGURE_FLAG)
        json_literal(json, key, text[0] == '1' ? "true" : "false");
    else
        json_literal(json, key, text);
}

static void write_figures(struct json *json, const struct figure *table, const void *figures)
{
    char key[KEY_BYTES];

    for (const struct figure *figure = table; figure->path; figure++)
        write_figure(json, camel_case(figure->path, key), figure, figures);
}

static void write_discards(struct json *json, const uint64_t discarded[DISCARD_REASON_COUNT])
{
    json_open_object(json, "discarded");
    for (enum discard_reason reason = 0; reason < DISCARD_REASON_COUNT; reason++)
        if (discarded[reason])
            json_count(json, discard_reason_name(reason), discarded[reason]);
    json_close_object(json);
}

static void write_subscriber(struct json *json, const char *key, const void *item)
{
    const struct subscriber_figures *subscriber = item;
    char short_id[QUERY_KEY_SIZE];

    json_open_object(json, key);
    json_string(json, "clientid", subscriber->clientid);
    json_string(json, "key", query_key(short_id, subscriber->clientid));
    json_string(json, "address", subscriber->address);
    json_string(json, "site", subscriber->site);
    json_string(json, "policy", subscriber->policy);
    json_string(json, "reason", subscriber->reason);
    json_string(json, "oldestTopic", subscriber->oldest_topic);
    write_figures(json, subscriber_table, subscriber);
    json_count(json, "discardedTotal", figures_discarded(subscriber->discarded));
    write_discards(json, subscriber->discarded);
    json_close_object(json);
}

static void write_site(struct json *json, const char *key, const void *item)
{
    const struct site_figures *site = item;

    json_open_object(json, key);
    json_string(json, "name", site->name);
    write_figures(json, site_table, site);
    json_close_object(json);
}

static void write_bridge(struct json *json, const char *key, const void *item)
{
    const struct bridge_figures *bridge = item;

    json_open_object(json, key);
    json_string(json, "name", bridge->name);
    json_string(json, "clientid", bridge->client_id);
    json_string(json, "state", bridge_state_name(bridge->state));
    write_figures(json, bridge_table, bridge);
    json_close_object(json);
}

static void write_transforms(struct json *json, const struct snapshot *snapshot)
{
    json_open_array(json, "transforms");
    for (const struct transform_figures *transform = snapshot->transforms; transform; transform = transform->next) {
        json_open_object(json, NULL);
        json_string(json, "bridge", transform->bridge);
        json_string(json, "filter", transform->filter);
        json_string(json, "direction", transform->direction);
        json_string(json, "file", transform->file);
        write_figures(json, transform_table, transform);
        json_close_object(json);
    }
    json_close_array(json);
}

struct list {
    const char *key;
    bool (*select)(const struct query *query, const struct snapshot *snapshot, struct selection *selection);
    void (*write)(struct json *json, const char *key, const void *item);
};

static const struct list subscribers = {"subscribers", query_subscribers, write_subscriber};
static const struct list behind = {"behind", query_subscribers, write_subscriber};
static const struct list paused = {"paused", query_subscribers, write_subscriber};
static const struct list kept = {"kept", query_subscribers, write_subscriber};
static const struct list sites = {"sites", query_sites, write_site};
static const struct list bridges = {"bridges", query_bridges, write_bridge};
static const struct list bridge_page = {"bridgePage", query_bridges, write_bridge};

static void write_list(struct json *json, const struct list *list, const char *total_key,
                       const struct snapshot *snapshot, const struct query *query)
{
    struct selection selection;

    if (!list->select(query, snapshot, &selection)) {
        json->failed = true;
        return;
    }
    if (total_key)
        json_count(json, total_key, selection.total);
    json_open_array(json, list->key);
    for (size_t i = selection.first; i < selection.end; i++)
        list->write(json, NULL, selection.items[i]);
    json_close_array(json);
    free(selection.items);
}

/* One array for each figure, oldest first. */
static void write_history(struct json *json, const struct history *history)
{
    char key[KEY_BYTES];

    json_open_object(json, "history");
    for (const struct figure *figure = history_table; figure->path; figure++) {
        json_open_array(json, camel_case(figure->path, key));
        for (size_t i = 0; i < history_count(history); i++)
            write_figure(json, NULL, figure, history_at(history, i));
        json_close_array(json);
    }
    json_close_object(json);
}

void report_status(struct json *json, const struct snapshot *snapshot, const struct query *query)
{
    json_string(json, "version", LANES_VERSION);
    json_string(json, "policy", snapshot->policy);
    json_count(json, "uptimeSeconds", (uint64_t)snapshot->uptime_seconds);
    json_open_object(json, "broker");
    write_figures(json, broker_table, &snapshot->broker);
    write_discards(json, snapshot->broker.discarded);
    json_close_object(json);
    write_list(json, &bridges, NULL, snapshot, &(struct query){.count = query->bridges});
    write_transforms(json, snapshot);
}

void report_subscribers(struct json *json, const struct snapshot *snapshot, const struct query *query)
{
    write_list(json, &subscribers, "totalCount", snapshot, query);
}

void report_sites(struct json *json, const struct snapshot *snapshot, const struct query *query)
{
    write_list(json, &sites, "totalCount", snapshot, query);
}

void report_only_subscriber(struct json *json, const struct snapshot *snapshot, const struct query *query)
{
    (void)query;
    write_subscriber(json, "subscriber", snapshot->subscribers);
}

void report_page(struct json *json, const struct snapshot *snapshot, const struct query *query)
{
    struct query worst_sites = *query, some_bridges = *query, named = *query;

    worst_sites.offset = 0;
    worst_sites.count = PAGE_SITES;
    some_bridges.offset = query->bridge_offset;
    some_bridges.count = PAGE_BRIDGES;
    named.only = ONLY_KEPT;
    named.offset = 0;
    named.count = QUERY_MAX_KEPT + 1;
    json_open_object(json, NULL);
    report_status(json, snapshot, query);
    report_subscribers(json, snapshot, query);
    write_list(json, &sites, "siteCount", snapshot, &worst_sites);
    const struct subscriber_figures *slowest = query_worst_subscriber(snapshot);
    if (slowest)
        write_subscriber(json, "slowest", slowest);
    write_list(json, &behind, "behindCount", snapshot, &(struct query){ONLY_BEHIND, .count = PAGE_TROUBLED});
    write_list(json, &paused, NULL, snapshot, &(struct query){ONLY_PAUSED, .count = PAGE_TROUBLED});
    write_list(json, &kept, NULL, snapshot, &named);
    write_list(json, &bridge_page, "bridgeCount", snapshot, &some_bridges);
    recent_write(json, snapshot);
    write_history(json, &snapshot->history);
    json_close_object(json);
}
