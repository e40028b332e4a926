#include "status/snapshot.h"

#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* Some two hundred subscribers, and below the size from which glibc maps each allocation. */
#define BLOCK_BYTES (64 * 1024)

struct snapshot_block {
    struct snapshot_block *next;
    size_t used_bytes;
    alignas(uint64_t) char bytes[BLOCK_BYTES];
};

struct snapshot *snapshot_new(void)
{
    return calloc(1, sizeof(struct snapshot));
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    HASH_CLEAR(hh, snapshot->sites);
    while (snapshot->blocks) {
        struct snapshot_block *block = snapshot->blocks;
        snapshot->blocks = block->next;
        free(block);
    }
    free(snapshot);
}

static void *allocate(struct snapshot *snapshot, size_t bytes)
{
    struct snapshot_block *block = snapshot->blocks;

    bytes += -bytes % alignof(uint64_t);
    if (!block || block->used_bytes + bytes > BLOCK_BYTES) {
        block = malloc(sizeof(*block));
        if (!block) {
            snapshot->incomplete = true;
            return NULL;
        }
        block->used_bytes = 0;
        LL_PREPEND(snapshot->blocks, block);
    }
    block->used_bytes += bytes;
    return block->bytes + block->used_bytes - bytes;
}

static const char *copy_name(struct snapshot *snapshot, const char *name)
{
    char shown[SHOWN_NAME_SIZE];

    if (!name)
        return NULL;
    size_t bytes = strlen(name_show(shown, name)) + 1;
    char *copy = allocate(snapshot, bytes);
    return copy ? memcpy(copy, shown, bytes) : "";
}

void snapshot_count_subscriber(struct snapshot *snapshot, const struct subscriber_figures *subscriber)
{
    struct broker_figures *broker = &snapshot->broker;

    if (subscriber->online)
        broker->urgent.oldest_wait_seconds =
            fmax(broker->urgent.oldest_wait_seconds, subscriber->urgent.oldest_wait_seconds);
    broker->held_messages += subscriber->held_messages;
    broker->held_bytes += subscriber->held_bytes;
    for (int lane = 0; lane < LANE_COUNT && subscriber->online; lane++) {
        const struct lane_figures *own = &subscriber->lanes[lane];
        snapshot->waiting_online |= own->waiting_messages > 0;
        broker->lanes[lane].oldest_wait_seconds =
            fmax(broker->lanes[lane].oldest_wait_seconds, own->oldest_wait_seconds);
    }
}

static struct site_figures *find_or_add_site(struct snapshot *snapshot, const struct site_figures *given)
{
    struct site_figures *site;

    HASH_FIND_STR(snapshot->sites, given->name, site);
    if (site || !(site = allocate(snapshot, sizeof(*site))))
        return site;
    *site = *given;
    site->name = copy_name(snapshot, given->name);
    site->round_trip_seconds = NAN;
    site->rate_is_shared = !isnan(given->rate_bytes_per_second);
    HASH_ADD_KEYPTR(hh, snapshot->sites, site->name, strlen(site->name), site);
    snapshot->incomplete |= !site->hh.tbl;
    return site;
}

static void add_to_site(struct site_figures *site, struct subscriber_figures *member)
{
    member->site = site->name;
    site->members++;
    site->congested += member->congested;
    site->waiting_messages += member->lanes[LANE_SMALL].waiting_messages + member->lanes[LANE_LARGE].waiting_messages;
    site->waiting_bytes += figures_waiting_bytes(member->lanes);
    site->held_messages += member->held_messages;
    site->oldest_wait_seconds = fmax(site->oldest_wait_seconds, figures_oldest_wait(member->lanes));
    if (!site->rate_is_shared)
        site->rate_bytes_per_second = fmax(site->rate_bytes_per_second, member->rate_bytes_per_second);
    site->round_trip_seconds = fmax(site->round_trip_seconds, member->round_trip_seconds);
}

void snapshot_list_subscriber(struct snapshot *snapshot, const struct subscriber_figures *subscriber,
                              const struct site_figures *site)
{
    struct subscriber_figures *copy = allocate(snapshot, sizeof(*copy));

    if (!copy)
        return;
    snapshot->subscriber_count++;
    *copy = *subscriber;
    copy->clientid = copy_name(snapshot, subscriber->clientid);
    copy->address = copy_name(snapshot, subscriber->address);
    copy->oldest_topic = copy_name(snapshot, subscriber->oldest_topic);
    LL_PREPEND(snapshot->subscribers, copy);

    struct site_figures *own_site = site ? find_or_add_site(snapshot, site) : NULL;
    if (own_site)
        add_to_site(own_site, copy);
}

void snapshot_add_bridge(struct snapshot *snapshot, const struct bridge_figures *bridge)
{
    struct broker_figures *broker = &snapshot->broker;
    struct bridge_entry *copy = allocate(snapshot, sizeof(*copy));

    if (!copy)
        return;
    copy->figures = *bridge;
    copy->figures.client_id = copy_name(snapshot, bridge->client_id);
    copy->figures.name = copy_name(snapshot, bridge->name);
    if (bridge->round_trip == 0 || bridge->round_trip == NEVER)
        copy->figures.round_trip = -1;
    LL_PREPEND(snapshot->bridges, copy);
    broker->bridges++;
    broker->bridges_down += bridge->state == BRIDGE_DOWN;
    broker->bridge_backlog_messages += bridge->backlog_messages;
    broker->bridge_backlog_bytes += bridge->backlog_bytes;
}

void snapshot_add_transform(struct snapshot *snapshot, const struct transform_figures *transform)
{
    struct transform_figures *copy = allocate(snapshot, sizeof(*copy));

    if (!copy)
        return;
    *copy = *transform;
    copy->bridge = copy_name(snapshot, transform->bridge);
    copy->filter = copy_name(snapshot, transform->filter);
    copy->file = copy_name(snapshot, transform->file);
    DL_APPEND(snapshot->transforms, copy);
}

double figures_oldest_wait(const struct lane_figures *lanes)
{
    return fmax(lanes[LANE_SMALL].oldest_wait_seconds, lanes[LANE_LARGE].oldest_wait_seconds);
}

uint64_t figures_waiting_bytes(const struct lane_figures *lanes)
{
    return lanes[LANE_SMALL].waiting_bytes + lanes[LANE_LARGE].waiting_bytes;
}

uint64_t figures_discarded(const uint64_t discarded[DISCARD_REASON_COUNT])
{
    uint64_t total = 0;

    for (int reason = 0; reason < DISCARD_REASON_COUNT; reason++)
        total += discarded[reason];
    return total;
}
