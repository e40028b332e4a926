#include "bridge/host/bridge.h"

#include <inttypes.h>
#include <utlist.h>

/* Further clients are answered as ordinary ones, as are those that the budget has no room for. */
#define MOST_BRIDGES 20000
#define MOST_NAMESAKES 8
/* With the tables that it has once it is in use. */
#define BRIDGE_BYTES (sizeof(struct bridge) + 2048)
/* After a cut, what was about to be sent stays in memory for this long, and half a message for that long. */
#define KEEP_IN_MEMORY (60 * SECOND)
#define KEEP_PARTIAL (3600 * SECOND)
/* A bridge that is away pauses nobody, but one that was just cut is given time to come back. */
#define KEEP_PAUSING (5 * SECOND)

static void review(struct timer *timer);

static void on_courier_news(void *bridge)
{
    bridge_review_soon(bridge);
}

uint64_t bridge_random(void)
{
    uint64_t value = 0;
    mosquitto_getrandom(&value, sizeof(value));
    return value >> 1 | 1;
}

struct bridge *bridge_new(struct lanes *lanes, const char *client_id, uint64_t number)
{
    struct bridge *namesake = bridge_of(outlet_find(lanes->outlets, client_id));
    if (!lanes->bridges->frame)
        lanes->bridges->frame = malloc(WIRE_FRAME_MAX_BYTES);
    struct bridge *bridge = lanes->bridges->frame ? calloc(1, sizeof(*bridge)) : NULL;
    if (!bridge || !outlet_open(&bridge->outlet, lanes, client_id, number)) {
        free(bridge);
        return NULL;
    }
    purse_charge(&lanes->scribe->state, BRIDGE_BYTES + strlen(client_id));
    bridge->namesake = namesake ? namesake->namesake : bridge;
    bridge->displaced = namesake;
    if (namesake)
        namesake->namesake = bridge;
    bridge->stream = bridge_random();
    bridge->offline_at = bridge->restored_at = lanes->now;
    bridge->timer.fire = review;
    bridge->relay.offered = room_offered;
    bridge->sender = (struct sender){.hooks = &bridge_sender_hooks,
                                     .context = bridge,
                                     .counters = &bridge->counters,
                                     .outbox = &bridge->outlet.keeper.outbox};
    bridge->courier =
        (struct courier){&bridge->outlet, bridge_sender_hooks.finished, on_courier_news, .context = bridge};
    bridge->receiver = (struct receiver){.hooks = &bridge_receiver_hooks,
                                         .context = bridge,
                                         .counters = &bridge->counters,
                                         .purse = &lanes->scribe->state};
    bridge->position = (struct position){&bridge->outlet.keeper, &bridge->sender, .receiver = &bridge->receiver};
    return bridge;
}

#define FOR_EACH_NAMESAKE(first, each) \
    for (struct bridge * (each) = (first); (each); (each) = (each)->namesake == (first) ? NULL : (each)->namesake)

bool bridge_set_owner(struct bridge *bridge, const char *username)
{
    if (!bridge->owner && (bridge->owner = strdup(username)))
        purse_charge(&bridge->outlet.lanes->scribe->state, strlen(username));
    return bridge->owner;
}

/* A connection block's belongs to that block, and a user's to that user. One that was anonymous is anyone's. */
struct bridge *bridge_find(struct lanes *lanes, const struct mosquitto *client)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    const char *username = mosquitto_client_username(client);
    struct bridge *first = bridge_of(outlet_find(lanes->outlets, mosquitto_client_id(client))), *anyones = NULL;
    FOR_EACH_NAMESAKE(first, each)
    {
        if (each->outgoing ? terms.bridge_name != NULL
                           : !terms.bridge_name && each->owner && username && strcmp(each->owner, username) == 0)
            return each;
        if (!each->outgoing && !each->owner && !terms.bridge_name)
            anyones = each;
    }
    return anyones;
}

struct bridge *bridge_named(struct lanes *lanes, const char *client_id)
{
    struct bridge *first = bridge_of(outlet_find(lanes->outlets, client_id));
    FOR_EACH_NAMESAKE(first, each)
    if (!each->displaced)
        return each;
    return NULL;
}

void bridge_claim_name(struct lanes *lanes, const char *client_id, struct bridge *bridge)
{
    struct bridge *first = bridge_of(outlet_find(lanes->outlets, client_id));
    FOR_EACH_NAMESAKE(first, each)
    {
        each->displaced = each != bridge;
        if (each == bridge || !each->outlet.session)
            continue;
        if (each->outlet.keeper.outbox.online)
            connection_ends(each->outlet.session);
        outlet_attach(&each->outlet, NULL);
    }
}

bool bridge_is_shown(const struct bridge *bridge)
{
    const struct bridge *named = bridge_named(bridge->outlet.lanes, bridge->outlet.client_id);
    return named ? named == bridge
                 : outlet_find(bridge->outlet.lanes->outlets, bridge->outlet.client_id) == &bridge->outlet;
}

struct bridge *bridge_for(struct lanes *lanes, const struct mosquitto *client)
{
    struct outlets *outlets = lanes->outlets;
    if (!lanes->scribe->journal && !bridges_open_journal(lanes, false))
        return NULL;
    struct bridge *bridge = bridge_find(lanes, client);
    if (bridge)
        return bridge;
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    const char *client_id = mosquitto_client_id(client), *username = mosquitto_client_username(client);
    struct bridge *first = bridge_of(outlet_find(outlets, client_id));
    size_t namesakes = 0, bytes = BRIDGE_BYTES + strlen(client_id) + (username ? strlen(username) : 0);
    FOR_EACH_NAMESAKE(first, each)
    namesakes++;
    bool fits = HASH_CNT(by_id, outlets->by_id) < MOST_BRIDGES && namesakes < MOST_NAMESAKES &&
                purse_can_pay(&lanes->scribe->state, bytes) && scribe_can_index(lanes->scribe, true);
    if ((fits || terms.bridge_name) && (bridge = bridge_new(lanes, client_id, outlets->last_number + 1))) {
        bridge->outgoing = terms.bridge_name != NULL;
        bridge_save(bridge);
        bridge_review_soon(bridge);
    }
    return bridge;
}

static void bridge_free(struct bridge *bridge)
{
    struct lanes *lanes = bridge->outlet.lanes;
    backlog_end_all(&bridge->walks);
    if (bridge->settling_prev)
        DL_DELETE2(lanes->bridges->settling, bridge, settling_prev, settling_next);
    struct bridge *before = bridge;
    while (before->namesake != bridge)
        before = before->namesake;
    before->namesake = bridge->namesake;
    purse_refund(&lanes->scribe->state,
                 BRIDGE_BYTES + strlen(bridge->outlet.client_id) + (bridge->owner ? strlen(bridge->owner) : 0));
    free(bridge->owner);
    echoes_clear(&bridge->echoes, &lanes->scribe->state);
    room_forget(bridge, NULL);
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
        if (bridge->position.parts[lane].fetch)
            bridge->position.parts[lane].fetch->owner = NULL;
    timer_cancel(&lanes->timers, &bridge->timer);
    sender_recall(&bridge->sender);
    courier_free(&bridge->courier);
    receiver_free(&bridge->receiver);
    outlet_close(&bridge->outlet);
    option_release_list(&bridge->pauses);
    free(bridge);
}

void bridge_free_all(struct lanes *lanes)
{
    while (lanes->outlets->by_id)
        bridge_free(bridge_of(lanes->outlets->by_id));
}

bool bridge_is_abandoned(const struct bridge *bridge)
{
    return bridge->outgoing && bridge->outlet.lanes->bridges->started && !outlet_bridge_name(&bridge->outlet);
}

void bridge_discard_all(struct bridge *bridge, enum discard_reason reason)
{
    sender_recall(&bridge->sender);
    courier_recall(&bridge->courier, NULL, NULL);
    outlet_discard_all(&bridge->outlet, reason);
}

void bridge_review_soon(struct bridge *bridge)
{
    struct lanes *lanes = bridge->outlet.lanes;
    timer_set(&lanes->timers, &bridge->timer, lanes->now);
}

static instant_t let_go(struct bridge *bridge)
{
    instant_t now = bridge->outlet.lanes->now;
    if (bridge->outlet.has_paused_publishers) {
        if (now < bridge->offline_at + KEEP_PAUSING)
            return bridge->offline_at + KEEP_PAUSING;
        outlet_resume_publishers(&bridge->outlet, true);
    }
    if (now < bridge->offline_at + KEEP_IN_MEMORY && outlet_can_spare(&bridge->outlet, 0, false))
        return bridge->offline_at + KEEP_IN_MEMORY;
    sender_recall(&bridge->sender);
    outbox_shelve(&bridge->outlet.keeper.outbox);
    outlet_expire_soon(&bridge->outlet);
    if (now < bridge->offline_at + KEEP_PARTIAL)
        return bridge->offline_at + KEEP_PARTIAL;
    receiver_drop_partials(&bridge->receiver);
    position_keep_parts(&bridge->position, false, now);
    return NEVER;
}

/* Mosquitto restores a bridge's session for ever, whether or not it is still configured. */
static bool has_abandoned_session(const struct bridge *bridge)
{
    return bridge_is_abandoned(bridge) && mosquitto_client(bridge->outlet.client_id);
}

static bool holds_nothing(const struct bridge *bridge)
{
    return !bridge->outlet.keeper.outbox.flows && !bridge->receiver.known[0].marks &&
           !bridge->receiver.known[1].marks && !bridge->position.parts[FLOW_BULK].last_id && !bridge->outlet.session &&
           !bridge->outlet.session_is_stored && !has_abandoned_session(bridge);
}

/* Returns 0 if the bridge is gone.
 * Its messages go when its session would. Its marks stay for bridge_expiry at least, since it may yet send again. */
static instant_t expire(struct bridge *bridge)
{
    struct lanes *lanes = bridge->outlet.lanes;
    int64_t away_s = time(NULL) - bridge->outlet.seen_at_s;
    int64_t remember_s = later(bridge->outlet.keep_s, lanes->outlets->options.expiry / SECOND);
    if (away_s > bridge->outlet.keep_s || !mosquitto_client(bridge->outlet.client_id))
        subscriptions_forget(&bridge->outlet);
    if (away_s > bridge->outlet.keep_s && bridge->outlet.keeper.outbox.flows) {
        uint64_t count = bridge->outlet.keeper.outbox.all.messages;
        bridge_discard_all(bridge, DISCARD_SESSION_ENDED);
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s has been away for %" PRId64 " s: its %" PRIu64 " message(s) have expired.",
                  bridge->outlet.client_id, away_s, count);
    }
    if (away_s <= remember_s && !holds_nothing(bridge))
        return lanes->now +
               ((away_s > bridge->outlet.keep_s ? remember_s : bridge->outlet.keep_s) - away_s + 1) * SECOND;

    if (!holds_nothing(bridge))
        lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has been away for %" PRId64 " s, and is forgotten.",
                  bridge->outlet.client_id, away_s);
    bridge_discard_all(bridge, DISCARD_SESSION_ENDED);
    keeper_erase(&bridge->outlet.keeper, JOURNAL_ALL_FLOWS, 0, UINT64_MAX);
    keeper_clear_facts(&bridge->outlet.keeper, JOURNAL_MARK_FACT, 0);
    /* Persistence may bring the session back, so the record stays until a start finds none. */
    if (has_abandoned_session(bridge))
        mosquitto_persist_client_delete(bridge->outlet.client_id);
    else
        keeper_clear_facts(&bridge->outlet.keeper, JOURNAL_ALL_FACTS, 0);
    bridge_free(bridge);
    return 0;
}

static void review(struct timer *timer)
{
    struct bridge *bridge = container_of(timer, struct bridge, timer);
    struct lanes *lanes = bridge->outlet.lanes;
    /* The first turn has every bridge reviewed, once it is known which have sessions. */
    if (!bridge->outlet.lanes->bridges->started)
        return;
    instant_t due = incoming_review(bridge);
    due = earlier(due, report_review(bridge));
    if (bridge->unsaved)
        bridge_save(bridge);
    due = earlier(due, bridge->outlet.keeper.outbox.online ? connection_review(bridge) : let_go(bridge));
    bool in_use = bridge->outlet.keeper.outbox.online || outlet_bridge_name(&bridge->outlet);
    if (in_use != (bridge->outlet.seen_at_s == 0)) {
        bridge->outlet.seen_at_s = in_use ? 0 : time(NULL);
        bridge_save(bridge);
    }
    if (!in_use) {
        instant_t expiry = expire(bridge);
        if (expiry == 0)
            return;
        due = earlier(due, expiry);
    }
    /* Something above may have asked for another review. */
    if (!timer_is_set(&lanes->timers, timer))
        timer_set(&lanes->timers, timer, due);
}
