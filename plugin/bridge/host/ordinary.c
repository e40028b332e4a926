/* A bridge whose far end does not speak the bridge protocol, and the offer that finds that out. */
#include "bridge/host/bridge.h"

/* In the table of retained messages: it closes the connection, so it is not offered at each. */
#define NEVER_AGAIN UINT64_MAX

static struct offer *offer_at(struct bridge *bridge, int address)
{
    return &bridge->offers[(unsigned)address % OFFER_ADDRESSES];
}

/* The bridge's own line counts before one for all, and a later before an earlier. */
bool ordinary_is_to_offer(const struct lanes *lanes, const char *name)
{
    const struct text_list *lines = &lanes->bridges->options.offers;
    bool named = false, on = true;
    for (size_t i = 0; i < lines->count; i++) {
        const char *line = lines->items[i];
        size_t length = (size_t)(strrchr(line, ' ') - line);
        bool own = strlen(name) == length && strncmp(line, name, length) == 0;
        if (own || (!named && length == 1 && *line == '*'))
            on = strcmp(line + length + 1, "on") == 0;
        named |= own;
    }
    return on;
}

bool ordinary_may_offer(struct bridge *bridge, const struct mosquitto *client)
{
    struct attempt *last = &bridge->attempt;
    struct mosquitto_client_terms terms;
    struct mosquitto_bridge_terms place;
    mosquitto_client_terms(client, &terms);
    mosquitto_client_bridge_terms(client, &place);
    uint64_t written_bytes = mosquitto_client_bytes_written(client);
    struct offer *offer = offer_at(bridge, place.address);
    if (offer->state == OFFER_UNTRIED && bridge->far_run && place.address_count == 1)
        offer->state = OFFER_TAKEN;
    /* A CONNECT that was never written has met an outage. */
    if (last->under_way && written_bytes > last->written_bytes)
        offer_failed(offer_at(bridge, last->address), place.refusal);
    *last =
        (struct attempt){ordinary_is_to_offer(bridge->outlet.lanes, terms.bridge_name), place.address, written_bytes};
    return last->under_way && !offer->bare;
}

static void settle_offer(struct bridge *bridge)
{
    struct offer *offer = offer_at(bridge, bridge->attempt.address);
    bool was_refused = offer->state == OFFER_REFUSED;
    if (!bridge->attempt.under_way)
        return;
    bridge->attempt.under_way = false;
    bridge->connection.offers_again = !offer_connected(offer);
    if (offer->state == OFFER_REFUSED && !was_refused)
        lanes_log(MOSQ_LOG_NOTICE,
                  "The far end of bridge %s refuses the offer of the bridge protocol, so the bridge does without. "
                  "plugin_opt_bridge_offer %s off spares it the attempt.",
                  bridge_name(bridge), bridge_name(bridge));
}

void ordinary_warn(struct bridge *bridge, const struct mosquitto *client, bool far_end_is_known)
{
    struct mosquitto_client_terms terms;
    struct mosquitto_bridge_terms topics;
    mosquitto_client_terms(client, &terms);
    mosquitto_client_bridge_terms(client, &topics);
    if (bridge->warned || !terms.bridge_name)
        return;
    /* A far end that runs the plugin keeps an MQTT 5 session unasked. */
    bool speaks_5 = mosquitto_client_protocol_version(client) == MQTT_PROTOCOL_V5;
    bool loses_in = topics.unqueued_in && (far_end_is_known || !speaks_5);
    bridge->warned = terms.clean_start || topics.unqueued_out || loses_in;
    if (terms.clean_start)
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s keeps no messages through an outage, for it has a clean session. "
                  "Set cleansession false, or local_cleansession false.",
                  terms.bridge_name);
    else if (topics.unqueued_out)
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s keeps no messages on %s through an outage, for its topic line has QoS 0. "
                  "Put 1 after the direction.",
                  terms.bridge_name, topics.unqueued_out);
    else if (loses_in)
        lanes_log(MOSQ_LOG_WARNING,
                  "The far end of bridge %s keeps no messages on %s through an outage. That needs QoS 1 in the topic "
                  "line%s cleansession false%s.",
                  terms.bridge_name, topics.unqueued_in, speaks_5 ? "," : " and",
                  speaks_5 ? " and a bridge_session_expiry_interval" : "");
}

/* Nothing tells whether an ordinary far end still has its retained messages, so Mosquitto sends them at each
 * connection. Only those that wait anyway are spared. */
void ordinary_forget_retained(struct bridge *bridge)
{
    struct outlet *outlet = &bridge->outlet;
    struct retained *entry, *next;
    outlet->wants_own_retained = true;
    HASH_ITER (hh, outlet->retained, entry, next) {
        if (entry->id != NEVER_AGAIN && !outbox_may_hold(&outlet->keeper.outbox, entry->key, entry->id))
            outlet_forget_retained(outlet, entry);
    }
}

void ordinary_note_refusal(struct bridge *bridge, const struct parcel *parcel, const char *topic, uint8_t reason)
{
    struct retained *entry = parcel->retain ? retained_find(bridge->outlet.retained, order_hash(topic)) : NULL;
    if (entry && entry->id == parcel->id && reason >= REFUSED_BY_CLOSING && reason <= REFUSED_BY_SILENCE)
        entry->id = NEVER_AGAIN;
}

bool ordinary_has_newer_retained(const struct bridge *bridge, const char *topic)
{
    const struct retained *entry = retained_find(bridge->outlet.retained, order_hash(topic));
    return entry && entry->id != NEVER_AGAIN;
}

void ordinary_connected(struct bridge *bridge)
{
    struct outlet *outlet = &bridge->outlet;
    settle_offer(bridge);
    courier_connected(&bridge->courier);
    outlet->wants_own_retained = false;
    if (bridge->connection.agreed || bridge->connection.offers_again)
        return;
    ordinary_warn(bridge, outlet->session->client, true);
    /* The last far end spoke the protocol, and this one may have none of what that had. */
    if (bridge->far_run && bridge->outgoing)
        outlet_resend_retained(outlet, true, true, false);
    bridge->far_run = 0;
}

bool ordinary_send(struct bridge *bridge)
{
    bool sent = !bridge->connection.offers_again && courier_send(&bridge->courier);
    if (bridge->outlet.keeper.outbox.starved && !bridge->connection.starved_at)
        bridge_review_soon(bridge);
    return sent;
}

instant_t ordinary_review(struct bridge *bridge)
{
    struct mosquitto *client = bridge->outlet.session->client;
    instant_t due = courier_review(&bridge->courier);
    if (bridge->connection.offers_again) {
        lanes_log(MOSQ_LOG_INFO,
                  "Bridge %s reconnects, to learn whether the far end refuses the bridge protocol's offer.",
                  bridge_name(bridge));
        mosquitto_client_close(client, 0, NULL);
        return 0;
    }
    if (due == 0) {
        bridge->counters.timeouts++;
        lanes_log(MOSQ_LOG_WARNING, "Closing bridge %s: the far end leaves a message unacknowledged.",
                  bridge_name(bridge));
        mosquitto_client_close(client, 0, NULL);
    } else if (!bridge->connection.agreed || bridge->courier.copies) {
        mosquitto_client_wake(client);
    }
    return due;
}
