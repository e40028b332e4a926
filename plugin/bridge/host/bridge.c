#include "bridge/host/bridge.h"

#include <inttypes.h>
#include <utlist.h>

/* About 4 KB each. Further clients are answered as ordinary ones. */
#define MOST_BRIDGES 20000
/* After a cut, what was about to be sent stays in memory for this long, and half a message for that long. */
#define KEEP_IN_MEMORY (60 * SECOND)
#define KEEP_PARTIAL (3600 * SECOND)
/* A bridge that is away pauses nobody, but one that was just cut is given time to come back. */
#define KEEP_PAUSING (5 * SECOND)

static void review(struct timer *timer);

uint64_t bridge_random(void)
{
    uint64_t value = 0;
    mosquitto_getrandom(&value, sizeof(value));
    return value >> 1 | 1;
}

struct bridge *bridge_new(struct lanes *lanes, const char *client_id, int64_t number)
{
    struct bridge *bridge = calloc(1, sizeof(*bridge));
    if (!bridge || !outlet_open(&bridge->outlet, lanes, client_id, number)) {
        free(bridge);
        return NULL;
    }
    bridge->stream = bridge_random();
    bridge->offline_at = lanes->now;
    bridge->timer.fire = review;
    bridge->relay.offered = incoming_follow;
    bridge->sender = (struct sender){.hooks = &bridge_sender_hooks,
                                     .context = bridge,
                                     .counters = &bridge->counters,
                                     .outbox = &bridge->outlet.outbox};
    bridge->receiver =
        (struct receiver){.hooks = &bridge_receiver_hooks, .context = bridge, .counters = &bridge->counters};
    return bridge;
}

struct bridge *bridge_for(struct lanes *lanes, const char *client_id)
{
    struct outlets *outlets = lanes->outlets;
    if (!lanes->scribe->journal && !bridges_open_journal(lanes))
        return NULL;
    struct bridge *bridge = bridge_of(outlet_find(outlets, client_id));
    if (!bridge && HASH_CNT(by_id, outlets->by_id) < MOST_BRIDGES &&
        (bridge = bridge_new(lanes, client_id, outlets->last_number + 1))) {
        bridge_save(bridge);
        bridge_review_soon(bridge);
    }
    return bridge;
}

static void bridge_free(struct bridge *bridge)
{
    struct lanes *lanes = bridge->outlet.lanes;
    if (bridge->settling_prev)
        DL_DELETE2(lanes->bridges->settling, bridge, settling_prev, settling_next);
    incoming_unfollow(bridge);
    timer_cancel(&lanes->timers, &bridge->timer);
    sender_recall(&bridge->sender);
    receiver_free(&bridge->receiver);
    outlet_close(&bridge->outlet);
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
        bridge->outlet.has_paused_publishers = false;
        memory_resume_for_spool(bridge->outlet.lanes->memory);
    }
    if (now < bridge->offline_at + KEEP_IN_MEMORY)
        return bridge->offline_at + KEEP_IN_MEMORY;
    sender_recall(&bridge->sender);
    outbox_shelve(&bridge->outlet.outbox);
    if (now < bridge->offline_at + KEEP_PARTIAL)
        return bridge->offline_at + KEEP_PARTIAL;
    receiver_drop_partials(&bridge->receiver);
    return NEVER;
}

/* Mosquitto restores a bridge's session for ever, whether or not it is still configured. */
static bool has_abandoned_session(const struct bridge *bridge)
{
    return bridge_is_abandoned(bridge) && !bridge->outlet.ordinary && mosquitto_client(bridge->outlet.client_id);
}

static bool holds_nothing(const struct bridge *bridge)
{
    return !bridge->outlet.outbox.flows && !bridge->receiver.marks && !bridge->outlet.session &&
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
    if (away_s > bridge->outlet.keep_s && bridge->outlet.outbox.flows) {
        uint64_t count = bridge->outlet.outbox.all.messages;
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
    outlet_store_clearing(&bridge->outlet, JOURNAL_CLEAR_MARKS);
    /* Persistence may bring the session back, so the record stays until a start finds none. */
    if (has_abandoned_session(bridge))
        mosquitto_persist_client_delete(bridge->outlet.client_id);
    else
        outlet_store_clearing(&bridge->outlet, JOURNAL_ERASE_BRIDGE);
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
    incoming_settle(bridge);
    instant_t due = report_review(bridge);
    due = earlier(due, bridge->outlet.outbox.online ? connection_review(bridge) : let_go(bridge));
    bool in_use = bridge->outlet.outbox.online || outlet_bridge_name(&bridge->outlet);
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
