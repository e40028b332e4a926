#include "status/prometheus.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "status/figures.h"
#include "status/query.h"

/* The things that one table describes, each told from the others by one label. */
struct group {
    const struct figure *table;
    const char *label; /* NULL for the broker */
    size_t name_offset;
    struct selection selection;
};

static void write_family(FILE *stream, const char *metric, const char *type, const char *help)
{
    fprintf(stream, "# HELP %s %s\n# TYPE %s %s\n", metric, help, metric, type);
}

static void write_label(FILE *stream, const char *label, const char *value)
{
    fprintf(stream, "%s=\"", label);
    for (; *value; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            fputc('\\', stream);
        fputc(*value == '\n' ? 'n' : *value, stream);
    }
    fputc('"', stream);
}

/* Writes METRIC{LABEL="NAME" and leaves the braces open. */
static void begin_series(FILE *stream, const char *metric, const struct group *group, size_t index)
{
    const void *name = (const char *)group->selection.items[index] + group->name_offset;

    fprintf(stream, "%s{", metric);
    write_label(stream, group->label, *(const char *const *)name);
}

static void write_series(FILE *stream, const struct figure *figure, const struct group *group, size_t index)
{
    char value[FIGURE_TEXT_BYTES];

    if (!figure_text(figure, group->selection.items[index], value))
        return;
    if (group->label) {
        begin_series(stream, figure->metric, group, index);
        fprintf(stream, "%s%s} %s\n", figure->label ? "," : "", figure->label ? figure->label : "", value);
    } else if (figure->label) {
        fprintf(stream, "%s{%s} %s\n", figure->metric, figure->label, value);
    } else {
        fprintf(stream, "%s %s\n", figure->metric, value);
    }
}

static void write_group(FILE *stream, const struct group *group)
{
    for (const struct figure *figure = group->table; figure->path && group->selection.end; figure++) {
        if (!figure->metric)
            continue;
        if (figure->help) {
            bool is_counter = strcmp(strrchr(figure->metric, '_'), "_total") == 0;
            write_family(stream, figure->metric, is_counter ? "counter" : "gauge", figure->help);
        }
        for (size_t i = 0; i < group->selection.end; i++)
            write_series(stream, figure, group, i);
    }
}

static void write_waits(FILE *stream, const char *lane, const struct wait_histogram *waits)
{
    uint64_t count = 0;

    for (int bucket = 0; bucket < WAIT_BUCKET_COUNT; bucket++) {
        char bound[FIGURE_TEXT_BYTES] = "+Inf";
        if (bucket < WAIT_BUCKET_COUNT - 1)
            snprintf(bound, sizeof(bound), "%.9g", to_seconds(wait_bucket_bounds[bucket]));
        count += waits->buckets[bucket];
        fprintf(stream, "lanes_wait_seconds_bucket{lane=\"%s\",le=\"%s\"} %" PRIu64 "\n", lane, bound, count);
    }
    fprintf(stream, "lanes_wait_seconds_sum{lane=\"%s\"} %.6f\n", lane, to_seconds(waits->total));
    fprintf(stream, "lanes_wait_seconds_count{lane=\"%s\"} %" PRIu64 "\n", lane, count);
}

static void write_broker(FILE *stream, const struct snapshot *snapshot)
{
    const struct broker_figures *broker = &snapshot->broker;
    const void *only = broker;

    write_family(stream, "lanes_info", "gauge", "The plugin's version and its policy.");
    fprintf(stream, "lanes_info{version=\"" LANES_VERSION "\",policy=\"%s\"} 1\n", snapshot->policy);
    write_group(stream, &(struct group){.table = broker_table, .selection = {.items = &only, .end = 1}});

    write_family(stream, "lanes_discarded_messages_total", "counter", "Messages that a subscriber will never get.");
    for (enum discard_reason reason = 0; reason < DISCARD_REASON_COUNT; reason++)
        fprintf(stream, "lanes_discarded_messages_total{reason=\"%s\"} %" PRIu64 "\n", discard_reason_name(reason),
                broker->discarded[reason]);

    write_family(stream, "lanes_wait_seconds", "histogram", "How long messages waited before they were sent.");
    write_waits(stream, "small", &broker->waits[LANE_SMALL]);
    write_waits(stream, "large", &broker->waits[LANE_LARGE]);
}

static void write_subscribers(FILE *stream, const struct group *group)
{
    write_group(stream, group);

    write_family(stream, "lanes_client_info", "gauge", "The subscriber's site, and why its messages wait.");
    for (size_t i = 0; i < group->selection.end; i++) {
        const struct subscriber_figures *subscriber = group->selection.items[i];
        begin_series(stream, "lanes_client_info", group, i);
        write_label(stream, ",site", subscriber->site ? subscriber->site : "");
        fprintf(stream, ",reason=\"%s\"} 1\n", subscriber->reason);
    }
    write_family(stream, "lanes_client_discarded_messages_total", "counter", "Messages that it will never get.");
    for (size_t i = 0; i < group->selection.end; i++) {
        const struct subscriber_figures *subscriber = group->selection.items[i];
        begin_series(stream, "lanes_client_discarded_messages_total", group, i);
        fprintf(stream, "} %" PRIu64 "\n", figures_discarded(subscriber->discarded));
    }
}

static void write_bridges(FILE *stream, const struct group *group)
{
    write_group(stream, group);

    write_family(stream, "lanes_bridge_up", "gauge", "1 while the bridge is connected.");
    for (size_t i = 0; i < group->selection.end; i++) {
        const struct bridge_figures *bridge = group->selection.items[i];
        begin_series(stream, "lanes_bridge_up", group, i);
        write_label(stream, ",name", bridge->name);
        fprintf(stream, "} %d\n", bridge->state != BRIDGE_DOWN);
    }
}

static void write_transforms(FILE *stream, const struct snapshot *snapshot)
{
    char value[FIGURE_TEXT_BYTES];

    for (const struct figure *figure = transform_table; figure->path && snapshot->transforms; figure++) {
        write_family(stream, figure->metric, "counter", figure->help);
        for (const struct transform_figures *transform = snapshot->transforms; transform; transform = transform->next) {
            figure_text(figure, transform, value);
            fputs(figure->metric, stream);
            write_label(stream, "{bridge", transform->bridge);
            write_label(stream, ",filter", transform->filter);
            fprintf(stream, ",direction=\"%s\"} %s\n", transform->direction, value);
        }
    }
}

bool prometheus_write(FILE *stream, const struct snapshot *snapshot)
{
    const struct query worst = {.sort = SORT_WORST, .count = QUERY_WORST_COUNT};
    struct group subscribers = {subscriber_table, "client", offsetof(struct subscriber_figures, clientid), {0}};
    struct group sites = {site_table, "site", offsetof(struct site_figures, name), {0}};
    /* A connection block's name can equal an incoming bridge's, but a client id is unique. */
    struct group bridges = {bridge_table, "bridge", offsetof(struct bridge_figures, client_id), {0}};
    bool selected = query_subscribers(&worst, snapshot, &subscribers.selection) &&
                    query_sites(&worst, snapshot, &sites.selection) &&
                    query_bridges(&(struct query){.count = SIZE_MAX}, snapshot, &bridges.selection);

    if (selected) {
        write_broker(stream, snapshot);
        write_subscribers(stream, &subscribers);
        write_group(stream, &sites);
        write_bridges(stream, &bridges);
        write_transforms(stream, snapshot);
    }
    free(subscribers.selection.items);
    free(sites.selection.items);
    free(bridges.selection.items);
    return selected;
}
