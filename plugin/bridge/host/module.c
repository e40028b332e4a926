/* Joins bridges to Mosquitto's sessions. */
#include "bridge/host/bridge.h"
#include "transform/host/transform.h"

/* A machine that has just booted may yet set its clock, so what an earlier run left does not expire before this. */
#define CLOCK_SETTLES (10 * SECOND)

/* Gives an outgoing bridge its state, before it is known what the far end is. */
static int adopt(const struct mosquitto *client, void *userdata)
{
    struct lanes *lanes = userdata;
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    if (!terms.bridge_name || *lanes->scribe->open_error)
        return MOSQ_ERR_SUCCESS;
    struct bridge *bridge = bridge_for(lanes, client);
    if (!bridge)
        return MOSQ_ERR_SUCCESS;
    bridge_claim_name(lanes, mosquitto_client_id(client), bridge);
    if (mosquitto_client_session(client))
        outlet_attach(&bridge->outlet, mosquitto_client_session(client));
    int64_t keep_s = terms.clean_start ? 0 : lanes->outlets->options.expiry / SECOND;
    bool ordinary = bridge->ordinary || mosquitto_client_protocol_version(client) != MQTT_PROTOCOL_V5;
    if (keep_s != bridge->outlet.keep_s || ordinary != bridge->ordinary) {
        bridge->ordinary = bridge->outlet.wants_own_retained = ordinary;
        outlet_set_terms(&bridge->outlet, false, keep_s);
        bridge_save(bridge);
    }
    ordinary_warn(bridge, client, false);
    return MOSQ_ERR_SUCCESS;
}

/* Mosquitto has made its bridges by the first turn. Those that have not connected yet are shown too. */
static void adopt_all(struct timer *timer)
{
    struct bridges *bridges = container_of(timer, struct bridges, start_timer);
    mosquitto_apply_on_all_clients(adopt, bridges->lanes);
    bridges->started = true;
    FOR_EACH_BRIDGE (bridges->lanes, bridge) {
        takeover_end(bridge);
        if (bridge->ordinary && bridge->outgoing && !bridge->outlet.keeper.outbox.online)
            ordinary_forget_retained(bridge);
        bridge_find_oldest(bridge, true);
        subscriptions_restore(&bridge->outlet);
        if (bridge_is_abandoned(bridge))
            report_abandoned(bridge);
        if (bridge->outlet.keeper.outbox.next_expiry_s == EXPIRY_UNKNOWN)
            bridge->outlet.expiry_rests_until = bridges->lanes->now + CLOCK_SETTLES;
        outlet_expire_soon(&bridge->outlet);
        bridge_review_soon(bridge);
    }
}

static uint64_t take(void *context, const struct mosquitto_entry_info *info, bool outgoing_bridge)
{
    struct session *session = context;
    if (info->restored)
        return outgoing_bridge && takeover_offer(session, info);
    if (outgoing_bridge && !session->outlet)
        adopt(session->client, session->lanes);
    if (!(info = transform_offer(session, info)))
        return 1;
    struct outlet *outlet = session->outlet;
    /* Once a client that no longer speaks the protocol has all that the outbox held, it is like any subscriber. */
    if (!outlet || (outlet->ordinary && !outlet->keeper.outbox.flows))
        return 0;
    if (bridge_is_abandoned(bridge_of(outlet)))
        return 1;
    struct bridge *bridge = bridge_of(outlet);
    if (!outlet->keeper.outbox.flows)
        bridge->oldest = (struct oldest){calendar_ms(), outlet->added_bytes, .searching = bridge->oldest.searching};
    if (info->qos == 2 && !bridge->courier.ids_may_be_held) {
        bridge->courier.ids_may_be_held = true;
        bridge_save(bridge);
    }
    outlet_take(outlet, info, bridge->sender.unsettled_bytes + bridge->courier.taken_bytes);
    return most(outlet->keeper.outbox.all.messages, 1);
}

static bool follow(void *context, void *entry, const struct mosquitto_entry_info *info)
{
    struct session *session = context;
    return session->outlet && courier_follow(&bridge_of(session->outlet)->courier, entry, info);
}

/* This is also how a bridge that a reload has added becomes known. */
static uint64_t waiting(void *lanes, struct mosquitto *client)
{
    adopt(client, lanes);
    struct bridge *bridge = bridge_find(lanes, client);
    if (!bridge)
        return 0;
    /* What a clean session was given during an attempt that failed has gone with that attempt. */
    if (bridge->outlet.keep_s == 0 && bridge->outlet.keeper.outbox.flows)
        bridge_discard_all(bridge, DISCARD_SESSION_ENDED);
    return bridge_has_pause(bridge, "") ? 0 : bridge->outlet.keeper.outbox.all.messages;
}

static bool stopping(void *lanes)
{
    return hand_back_all(lanes);
}

static const struct mosquitto_courier courier = {follow, courier_resend, courier_ended, waiting, stopping};
static const struct mosquitto_carrier carrier = {MOSQ_CARRIER_VERSION, connection_hello, take, outlet_route_early};

static bool open_new_journal(struct lanes *lanes)
{
    return bridges_open_journal(lanes, false);
}

static int start(struct lanes *lanes)
{
    struct bridges *bridges = lanes->bridges;
    bridges->lanes = lanes;
    lanes->transforms->open_journal = open_new_journal;
    bridges->run = bridge_random();
    bridges->packing.total_bytes = &lanes->memory->packing_bytes;
    bridges->codec.purse = &bridges->packing;
    bridges->start_timer.fire = adopt_all;
    timer_set(&lanes->timers, &bridges->start_timer, lanes->now);

    /* A broker with no bridges makes no journal. */
    if (scribe_has_file(lanes->scribe) && !bridges_open_journal(lanes, true)) {
        lanes_log(MOSQ_LOG_ERR, "Cannot open the bridge journal %s.", lanes->scribe->open_error);
        return MOSQ_ERR_INVAL;
    }
    mosquitto_courier_register(&courier);
    int error = mosquitto_carrier_register(&carrier);
    return error ? error : mosquitto_intercept_register(lanes->identifier, WIRE_TOPIC, connection_intercept, lanes);
}

static void stop(struct lanes *lanes)
{
    FOR_EACH_BRIDGE (lanes, bridge) {
        position_keep_parts(&bridge->position, lanes->scribe->durable, NEVER);
        if (lanes->bridges->options.hand_back != HAND_BACK_OFF)
            courier_end_hand_back(&bridge->courier);
    }
    bridge_free_all(lanes);
    free(lanes->bridges->frame);
    codec_free(&lanes->bridges->codec);
}

static void on_committed(struct lanes *lanes, uint64_t commit)
{
    (void)commit;
    /* HELLOs have waited for the first. */
    if (journal_status(lanes->scribe->journal)->worked == 1)
        FOR_EACH_BRIDGE (lanes, bridge)
            bridge_review_soon(bridge);
    for (struct bridge *bridge = lanes->bridges->settling; bridge; bridge = bridge->settling_next)
        bridge_review_soon(bridge);
}

static void on_began(struct session *session)
{
    struct bridge *bridge = bridge_named(session->lanes, session_id(session));
    if (bridge && !bridge->outlet.keeper.outbox.online)
        outlet_attach(&bridge->outlet, session);
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    adopt(session->client, session->lanes);
    if (!session->lanes->outlets->by_id)
        return;
    struct bridge *bridge = bridge_find(session->lanes, session->client);
    bridge_claim_name(session->lanes, session_id(session), bridge);
    if (!bridge)
        return;
    outlet_attach(&bridge->outlet, session);
    connection_begins(session, properties);
}

static void on_ended(struct session *session)
{
    if (session->outlet) {
        bridge_review_soon(bridge_of(session->outlet));
        outlet_attach(session->outlet, NULL);
    }
    if (session->bridge->followers || session->bridge->holds)
        FOR_EACH_BRIDGE (session->lanes, bridge)
            room_forget(bridge, session);
}

static void reconfigured(struct lanes *lanes)
{
    const struct class_rules *rules = &lanes->sched->options.rules;
    if (!options_changed(&lanes->options, &rules->urgent))
        return;
    for (struct outlet *each = lanes->outlets->by_id; each; each = each->by_id.next)
        each->keeper.outbox.reclassed_id = journal_new_id(lanes->scribe->journal);
}

const struct module bridge_module = {
    .state = SLOT(lanes, bridges),
    .part = SLOT(session, bridge),
    .options = bridge_options,
    .start = start,
    .stop = stop,
    .reconfigured = reconfigured,
    .committed = on_committed,
    .began = on_began,
    .connected = on_connected,
    .disconnected = connection_ends,
    .ended = on_ended,
    .send = connection_send,
};
