#include "status/query.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "base/numbers.h"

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

static bool set_name(char *name, size_t size, const char *value)
{
    size_t length = strlen(value);

    if (length >= size)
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
        return set_name(query->search, sizeof(query->search), value) ? NULL : "search must be at most 256 bytes long.";
    if (strcasecmp(name, "site") == 0)
        return set_name(query->site, sizeof(query->site), value) ? NULL : "site must be at most 256 bytes long.";
    if (strcasecmp(name, "open") == 0)
        return set_name(query->open, sizeof(query->open), value) ? NULL : "open must be a client id as it is listed.";
    if (strcasecmp(name, "keep") == 0)
        return set_name(query->keep, sizeof(query->keep), value) ? NULL : "keep must be at most 20 keys.";
    if (strcasecmp(name, "bridges") == 0)
        return set_number(&query->bridges, value, QUERY_MAX_COUNT) ? NULL
                                                                   : "bridges must be a whole number up to 1000.";
    if (strcasecmp(name, "bridgeOffset") == 0)
        return set_number(&query->bridge_offset, value, INT32_MAX) ? NULL : "bridgeOffset must be a whole number.";
    return "The parameters are sort, count, offset, search, site, open, keep, bridges and bridgeOffset.";
}

char *query_key(char key[static QUERY_KEY_SIZE], const char *clientid)
{
    snprintf(key, QUERY_KEY_SIZE, "%012" PRIx64, (uint64_t)XXH3_64bits(clientid, strlen(clientid)) >> 16);
    return key;
}

#define RANK_KEYS 4

/* Items are ordered by their keys in turn, larger first and unknown last, and then by name. */
struct rank {
    const char *name;
    double keys[RANK_KEYS];
};

struct order {
    struct rank (*rank)(const void *item, enum query_sort sort);
    enum query_sort sort;
};

static struct rank rank_subscriber(const void *item, enum query_sort sort)
{
    const struct subscriber_figures *it = item;
    int troubles = it->congested + it->stalled + it->paused;

    switch (sort) {
    case SORT_WORST:
        return (struct rank){it->clientid,
                             {it->online, figures_oldest_wait(it->lanes), troubles, it->round_trip_seconds}};
    case SORT_BACKLOG:
        return (struct rank){it->clientid, {figures_waiting_bytes(it->lanes)}};
    case SORT_ROUND_TRIP:
        return (struct rank){it->clientid, {it->round_trip_seconds}};
    case SORT_RATE:
        return (struct rank){it->clientid, {-it->rate_bytes_per_second}};
    case SORT_DISCARDED:
        return (struct rank){it->clientid, {figures_discarded(it->discarded)}};
    default:
        return (struct rank){it->clientid, {0}};
    }
}

static struct rank rank_site(const void *item, enum query_sort sort)
{
    const struct site_figures *site = item;
    (void)sort;
    return (struct rank){site->name, {site->oldest_wait_seconds, site->congested, site->members}};
}

/* The configured ones come first, so that no number of incoming bridges can hide them. */
static struct rank rank_bridge(const void *item, enum query_sort sort)
{
    const struct bridge_figures *bridge = item;
    (void)sort;
    return (struct rank){bridge->client_id, {bridge->outgoing, bridge->state == BRIDGE_DOWN, bridge->backlog_bytes}};
}

static int compare_ranks(struct rank a, struct rank b)
{
    for (int i = 0; i < RANK_KEYS; i++) {
        double left = a.keys[i], right = b.keys[i];
        int order = isnan(left) || isnan(right) ? !isnan(right) - !isnan(left) : (left < right) - (left > right);
        if (order)
            return order;
    }
    return strcmp(a.name, b.name);
}

static int compare_items(const void *left, const void *right, void *context)
{
    const struct order *order = context;
    return compare_ranks(order->rank(*(const void *const *)left, order->sort),
                         order->rank(*(const void *const *)right, order->sort));
}

static bool contains(const char *text, const char *part)
{
    return part[0] == '\0' || (text && name_contains(text, part));
}

static bool matches(const struct query *query, const struct subscriber_figures *subscriber)
{
    char key[QUERY_KEY_SIZE];

    if (query->only == ONLY_BEHIND)
        return subscriber->online && (subscriber->stalled || subscriber->congested ||
                                      figures_oldest_wait(subscriber->lanes) >= QUERY_BEHIND_SECONDS);
    if (query->only == ONLY_PAUSED)
        return subscriber->paused;
    if (query->only == ONLY_KEPT)
        return strcmp(subscriber->clientid, query->open) == 0 ||
               (query->keep[0] && strstr(query->keep, query_key(key, subscriber->clientid)));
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

static void choose_page(struct selection *selection, const struct query *query, struct order order)
{
    qsort_r(selection->items, selection->total, sizeof(*selection->items), compare_items, &order);
    selection->first = least(query->offset, selection->total);
    selection->end = selection->first + least(query->count, selection->total - selection->first);
}

bool query_subscribers(const struct query *query, const struct snapshot *snapshot, struct selection *selection)
{
    if (!begin_selection(selection, snapshot->subscriber_count))
        return false;
    for (const struct subscriber_figures *each = snapshot->subscribers; each; each = each->next)
        if (matches(query, each))
            selection->items[selection->total++] = each;
    choose_page(selection, query, (struct order){rank_subscriber, query->sort});
    return true;
}

bool query_sites(const struct query *query, const struct snapshot *snapshot, struct selection *selection)
{
    if (!begin_selection(selection, HASH_COUNT(snapshot->sites)))
        return false;
    for (const struct site_figures *each = snapshot->sites; each; each = each->hh.next)
        if (contains(each->name, query->search))
            selection->items[selection->total++] = each;
    choose_page(selection, query, (struct order){rank_site, SORT_WORST});
    return true;
}

bool query_bridges(const struct query *query, const struct snapshot *snapshot, struct selection *selection)
{
    if (!begin_selection(selection, snapshot->broker.bridges))
        return false;
    for (const struct bridge_entry *each = snapshot->bridges; each; each = each->next)
        if (contains(each->figures.name, query->search) || contains(each->figures.client_id, query->search))
            selection->items[selection->total++] = &each->figures;
    choose_page(selection, query, (struct order){rank_bridge, SORT_WORST});
    return true;
}

const struct subscriber_figures *query_worst_subscriber(const struct snapshot *snapshot)
{
    const struct subscriber_figures *worst = snapshot->subscribers;

    for (const struct subscriber_figures *each = worst; each; each = each->next)
        if (compare_ranks(rank_subscriber(each, SORT_WORST), rank_subscriber(worst, SORT_WORST)) < 0)
            worst = each;
    return worst;
}
