/* What the operator can see of a bridge's backlog, and do to it. */
#include <xxhash.h>

#include "bridge/host/bridge.h"

/* Finding the oldest message reads one from each flow, so it rests in between, and longer with many. */
#define OLDEST_REST SECOND
#define OLDEST_REST_PER_FLOW MILLISECOND

static void note_pause(struct bridge *bridge, enum journal_step_kind kind, const char *filter)
{
    struct journal_fact fact = {0, JOURNAL_PAUSE_FACT, .key = XXH3_64bits(filter, strlen(filter))};
    if (bridge->outlet.lanes->scribe->durable)
        keeper_note(&bridge->outlet.keeper, (struct journal_step){kind, JOURNAL_SYNCED, .fact = fact},
                    kind == JOURNAL_SET ? filter : NULL);
}

static void apply_pauses(struct bridge *bridge)
{
    outbox_set_pauses(&bridge->outlet.keeper.outbox, &bridge->pauses);
    if (bridge->outlet.keeper.outbox.online)
        mosquitto_client_wake(bridge->outlet.session->client);
}

bool bridge_has_pause(const struct bridge *bridge, const char *filter)
{
    for (size_t i = 0; i < bridge->pauses.count; i++)
        if (strcmp(bridge->pauses.items[i], filter) == 0)
            return true;
    return false;
}

bool bridge_pause(struct bridge *bridge, const char *filter, bool stored)
{
    if (bridge_has_pause(bridge, filter))
        return true;
    if (!option_append_text(filter, &bridge->pauses))
        return false;
    if (!stored) {
        note_pause(bridge, JOURNAL_SET, filter);
        outlet_resume_publishers(&bridge->outlet, true);
    }
    apply_pauses(bridge);
    return true;
}

void bridge_resume(struct bridge *bridge, const char *filter)
{
    struct text_list *pauses = &bridge->pauses;
    size_t kept = 0;
    for (size_t i = 0; i < pauses->count; i++) {
        if (filter && strcmp(pauses->items[i], filter) != 0) {
            pauses->items[kept++] = pauses->items[i];
            continue;
        }
        note_pause(bridge, JOURNAL_UNSET, pauses->items[i]);
        free(pauses->items[i]);
    }
    pauses->count = kept;
    apply_pauses(bridge);
}

void bridge_visit_sent(struct bridge *bridge, struct backlog_walk *walk)
{
    for (const struct copy *copy = bridge->courier.copies; copy; copy = copy->next)
        backlog_visit_taken(walk, copy->parcel);
    for (const struct parcel *parcel = bridge->courier.returned; parcel; parcel = parcel->next)
        backlog_visit_taken(walk, parcel);
    for (const struct parcel *parcel = bridge->sender.unsettled; parcel; parcel = parcel->hh.next)
        backlog_visit_taken(walk, parcel);
    for (size_t i = 0; i < sizeof(bridge->sender.transfers) / sizeof(*bridge->sender.transfers); i++)
        backlog_visit_taken(walk, bridge->sender.transfers[i].parcel);
}

bool bridge_retry(struct bridge *bridge, struct parcel *parcel)
{
    struct carried_message message;
    if (bridge_is_abandoned(bridge) || (bridge->outlet.keep_s == 0 && !bridge->outlet.keeper.outbox.online) ||
        !outlet_has_room(&bridge->outlet, parcel->body->bytes) || !body_read(parcel->body, &message))
        return false;
    parcel->retain &= !ordinary_has_newer_retained(bridge, (const char *)message.topic.at);
    bridge->courier.blame.guilty_count = 0;
    return outlet_add_again(&bridge->outlet, parcel);
}

struct search {
    struct backlog_walk walk;
    int64_t oldest_ms;
};

static bool note_age(struct backlog_walk *walk, const struct backlog_item *item)
{
    struct search *search = (struct search *)walk;
    if (item->taken_at_ms)
        search->oldest_ms = earlier(search->oldest_ms, item->taken_at_ms);
    return false;
}

static void search_ended(struct backlog_walk *walk, bool whole)
{
    struct outlet *outlet = container_of(walk->keeper, struct outlet, keeper);
    struct oldest *oldest = &bridge_of(outlet)->oldest;
    if (whole)
        oldest->at_ms = ((struct search *)walk)->oldest_ms;
    oldest->searching = false;
    oldest->rests_until =
        outlet->lanes->now + OLDEST_REST + HASH_COUNT(outlet->keeper.outbox.flows) * OLDEST_REST_PER_FLOW;
    free(walk);
}

void bridge_find_oldest(struct bridge *bridge, bool anyway)
{
    const struct outbox *outbox = &bridge->outlet.keeper.outbox;
    struct oldest *oldest = &bridge->oldest;
    uint64_t gone_bytes = bridge->outlet.added_bytes - outbox->all.bytes;
    bool may_have_left = gone_bytes != oldest->gone_bytes || !oldest->at_ms;
    if (!outbox->flows || oldest->searching || !may_have_left ||
        (!anyway && bridge->outlet.lanes->now < oldest->rests_until))
        return;
    struct search *search = malloc(sizeof(*search));
    if (!search)
        return;
    *search = (struct search){{&bridge->outlet.keeper, BACKLOG_FRONTS, note_age, .ended = search_ended}, calendar_ms()};
    oldest->searching = true;
    oldest->gone_bytes = gone_bytes;
    bridge_visit_sent(bridge, &search->walk);
    backlog_begin(&bridge->walks, &search->walk);
}
