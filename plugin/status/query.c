#include "status/query.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const sort_names[SORT_COUNT] = {
    [SORT_WORST] = "worst", [SORT_BACKLOG] = "backlog",     [SORT_ROUND_TRIP] = "roundTrip",
    [SORT_RATE] = "rate",   [SORT_DISCARDED] = "discarded", [SORT_CLIENTID] = "clientid",
};

static bool set_sort(struct query *query, const char *value)
{
    for (enum query_sort sort = 0; sort < SORT_COUNT; sort++) {
        if (strcasecmp(value, sort_names[sort]) == 0) {
            query->sort = sort;
            return true;
        }
    }
    return false;
}

static bool set_number(size_t *number, const char *value, size_t maximum)
{
    unsigned long long parsed = strtoull(value, NULL, 10);

    if (value[0] == '\0' || value[strspn(value, "0123456789")] != '\0' || parsed > maximum)
        return false;
    *number = parsed;
    return true;
}

static bool set_name(char name[static NAME_MAX_BYTES + 1], const char *value)
{
    size_t length = strlen(value);

    if (length > NAME_MAX_BYTES)
        return false;
    memcpy(name, value, length + 1);
    return true;
}

const char *query_set(struct query *query, const char *name, const char *value)
{
    if (strcasecmp(name, "sort") == 0)
        return set_sort(query, value) ? NULL : "sort must be worst, backlog, roundTrip, rate, discarded or clientid.";
    if (strcasecmp(name, "count") == 0)
        return set_number(&query->count, value, QUERY_MAX_COUNT) ? NULL : "count must be a whole number up to 1000.";
    if (strcasecmp(name, "offset") == 0)
        return set_number(&query->offset, value, INT32_MAX) ? NULL : "offset must be a whole number below 2^31.";
    if (strcasecmp(name, "search") == 0)
        return set_name(query->search, value) ? NULL : "search must be at most 256 bytes long.";
    if (strcasecmp(name, "site") == 0)
        return set_name(query->site, value) ? NULL : "site must be at most 256 bytes long.";
    return "The parameters are sort, count, offset, search and site.";
}

/* Larger first. What is not known comes last. */
static int descending(double a, double b)
{
    if (isnan(a) || isnan(b))
        return (isnan(a) != 0) - (isnan(b) != 0);
    return (a < b) - (a > b);
}

static int compare_worst(const struct subscriber_figures *a, const struct subscriber_figures *b)
{
    int order = descending(a->online, b->online);

    if (!order)
        order = descending(figures_oldest_wait(a->lanes), figures_oldest_wait(b->lanes));
    if (!order)
        order = descending(a->congested + a->stalled + a->paused, b->congested + b->stalled + b->paused);
    return order ? order : descending(a->round_trip_seconds, b->round_trip_seconds);
}

static int compare_by(enum query_sort sort, const struct subscriber_figures *a, const struct subscriber_figures *b)
{
    switch (sort) {
    case SORT_WORST:
        return compare_worst(a, b);
    case SORT_BACKLOG:
        return descending(figures_waiting_bytes(a->lanes), figures_waiting_bytes(b->lanes));
    case SORT_ROUND_TRIP:
        return descending(a->round_trip_seconds, b->round_trip_seconds);
    case SORT_RATE:
        return descending(-a->rate_bytes_per_second, -b->rate_bytes_per_second);
    case SORT_DISCARDED:
        return descending(figures_discarded(a->discarded), figures_discarded(b->discarded));
    default:
        return 0;
    }
}

static int compare_subscribers(const void *left, const void *right, void *sort)
{
    const struct subscriber_figures *a = *(const void *const *)left, *b = *(const void *const *)right;
    int order = compare_by(*(enum query_sort *)sort, a, b);

    return order ? order : strcmp(a->clientid, b->clientid);
}

static int compare_sites(const void *left, const void *right)
{
    const struct site_figures *a = *(const void *const *)left, *b = *(const void *const *)right;
    int order = descending(a->oldest_wait_seconds, b->oldest_wait_seconds);

    if (!order)
        order = descending(a->congested, b->congested);
    if (!order)
        order = descending(a->members, b->members);
    return order ? order : strcmp(a->name, b->name);
}

/* The configured ones come first, so that no number of incoming bridges can hide them. */
static int compare_bridges(const void *left, const void *right)
{
    const struct bridge_figures *a = *(const void *const *)left, *b = *(const void *const *)right;
    int order = descending(a->outgoing, b->outgoing);

    if (!order)
        order = descending(a->backlog_bytes, b->backlog_bytes);
    return order ? order : strcmp(a->client_id, b->client_id);
}

static bool contains(const char *text, const char *part)
{
    return part[0] == '\0' || (text && strcasestr(text, part));
}

static bool matches(const struct query *query, const struct subscriber_figures *subscriber)
{
    if (query->site[0] && (!subscriber->site || strcmp(subscriber->site, query->site) != 0))
        return false;
    return contains(subscriber->clientid, query->search) || contains(subscriber->address, query->search) ||
           contains(subscriber->site, query->search);
}

static bool begin_selection(struct selection *selection, size_t capacity)
{
    *selection = (struct selection){.items = calloc(capacity + 1, sizeof(*selection->items))};
    return selection->items != NULL;
}

static void choose_page(struct selection *selection, const struct query *query)
{
    selection->first = query->offset < selection->total ? query->offset : selection->total;
    size_t left = selection->total - selection->first;
    selection->end = selection->first + (query->count < left ? query->count : left);
}

bool query_subscribers(const struct query *query, const struct snapshot *snapshot, struct selection *selection)
{
    enum query_sort sort = query->sort;

    if (!begin_selection(selection, snapshot->subscriber_count))
        return false;
    for (const struct subscriber_figures *each = snapshot->subscribers; each; each = each->next) {
        if (matches(query, each))
            selection->items[selection->total++] = each;
    }
    qsort_r(selection->items, selection->total, sizeof(*selection->items), compare_subscribers, &sort);
    choose_page(selection, query);
    return true;
}

bool query_sites(const struct query *query, const struct snapshot *snapshot, struct selection *selection)
{
    if (!begin_selection(selection, HASH_COUNT(snapshot->sites)))
        return false;
    for (const struct site_figures *each = snapshot->sites; each; each = each->hh.next) {
        if (contains(each->name, query->search))
            selection->items[selection->total++] = each;
    }
    qsort(selection->items, selection->total, sizeof(*selection->items), compare_sites);
    choose_page(selection, query);
    return true;
}

bool query_bridges(const struct query *query, const struct snapshot *snapshot, struct selection *selection)
{
    if (!begin_selection(selection, snapshot->broker.bridges))
        return false;
    for (const struct bridge_entry *each = snapshot->bridges; each; each = each->next)
        selection->items[selection->total++] = &each->figures;
    qsort(selection->items, selection->total, sizeof(*selection->items), compare_bridges);
    choose_page(selection, query);
    return true;
}

const struct subscriber_figures *query_worst_subscriber(const struct snapshot *snapshot)
{
    const struct subscriber_figures *worst = snapshot->subscribers;
    enum query_sort sort = SORT_WORST;

    for (const struct subscriber_figures *each = worst; each; each = each->next) {
        const void *candidate = each, *so_far = worst;
        if (compare_subscribers(&candidate, &so_far, &sort) < 0)
            worst = each;
    }
    return worst;
}
