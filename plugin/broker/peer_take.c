#include <stdlib.h>
#include <string.h>

#include "broker/acks.h"
#include "broker/memory.h"
#include "broker/peer.h"

/* All topics of one keep_order filter share a flow. That keeps each publisher's order, and each topic's. */
static struct arrival arrival_of(const struct peer *peer, const struct mosquitto_entry_info *info)
{
    const struct options *options = &peer->bridges->lanes->options;
    const struct mosquitto_base_msg *msg = info->msg;
    struct message_class class = classify(&options->rules, topic_matches, msg->topic, msg->source_id, msg->payloadlen);
    struct arrival arrival = {
        .key = hash_of(msg->topic),
        .large = class.lane == LANE_LARGE,
        .durable = info->qos > 0 && peer_is_journaled(peer),
    };
    for (size_t i = 0; class.keep_order && i < options->rules.keep_order.count; i++) {
        if (topic_matches(options->rules.keep_order.filters[i], msg->topic)) {
            arrival.key = ~hash_of(options->rules.keep_order.filters[i]);
            return arrival;
        }
    }
    arrival.urgent = filter_list_matches(&options->rules.urgent, topic_matches, msg->topic);
    arrival.latest_only = class.latest_only;
    arrival.live_first = filter_list_matches(&options->live_first, topic_matches, msg->topic);
    return arrival;
}

/* Returns a new reference, or NULL. */
static struct body *body_for(struct bridges *bridges, const struct mosquitto_base_msg *msg)
{
    if (bridges->last_body && bridges->last_store_id == msg->store_id)
        return body_hold(bridges->last_body);
    uint32_t length = packed_bytes(msg->properties);
    void *properties = length ? malloc(length) : NULL;
    struct carried_message message = {
        .topic = span_of(msg->topic, strlen(msg->topic)),
        .properties = span_of(properties, length),
        .payload = span_of(msg->payload, msg->payloadlen),
    };
    bool packed = !length || (properties && !mosquitto_properties_pack(msg->properties, properties));
    struct body *body = packed ? body_of(peer_journal_memory(bridges), &message) : NULL;
    free(properties);
    if (body && HASH_CNT(by_id, bridges->by_id) > 1) {
        body_release(bridges->last_body);
        bridges->last_body = body_hold(body);
        bridges->last_store_id = msg->store_id;
        peer_journal_soon(bridges);
    }
    return body;
}

/* With the spool full, only a connected bridge can have its publishers paused. Returns false to discard. */
static bool make_room(struct peer *peer, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = peer->bridges->lanes;
    bool flows_freely = peer->online && peer->outbox.all.bytes < peer->outbox.live_bytes + peer->sender.unsettled_bytes;
    if (flows_freely || peer_journal_has_room(peer->bridges, info->msg->payloadlen))
        return true;
    if (info->qos == 0 || !peer->online || lanes->options.overflow == OVERFLOW_DROP)
        return false;
    struct subscriber *publisher = acks_publisher_of(info->msg);
    if (publisher)
        memory_pause_for_spool(publisher);
    peer->has_paused_publishers = true;
    return true;
}

static void hold_publisher(struct peer *peer, const struct mosquitto_base_msg *msg, bool durable)
{
    struct bridges *bridges = peer->bridges;
    const struct journal_status *status = journal_status(bridges->journal);
    bool lags = peer_journal_lags(bridges);
    struct subscriber *publisher = durable || lags ? acks_publisher_of(msg) : NULL;
    if (durable)
        bridges->synced_commit = status->gathering;
    if (durable && publisher)
        acks_await_commit(publisher, status->gathering);
    if (lags && publisher)
        memory_pause_for_commit(publisher, status->committed + 1);
}

static void add(struct peer *peer, const struct mosquitto_entry_info *info)
{
    struct bridges *bridges = peer->bridges;
    const struct mosquitto_base_msg *msg = info->msg;
    if (msg->paged && !cache_check_now(&bridges->lanes->memory->spool->cache, msg->payload, msg->payloadlen)) {
        peer_count_discards(peer, DISCARD_DAMAGED, 1);
        return;
    }
    struct parcel *parcel = calloc(1, sizeof(*parcel));
    if (!parcel || !(parcel->body = body_for(bridges, msg))) {
        free(parcel);
        peer_count_discards(peer, DISCARD_NO_MEMORY, 1);
        return;
    }
    parcel->id = peer_journal_new_id(bridges);
    parcel->expires_at_s = msg->expiry_time;
    parcel->qos = info->qos;
    parcel->retain = info->retain;
    uint64_t *last_id = &peer->last_ids[hash_of(msg->source_id ? msg->source_id : "") % PUBLISHER_BUCKETS];
    if (info->is_will)
        parcel->after_id = *last_id;
    *last_id = parcel->id;

    struct arrival arrival = arrival_of(peer, info);
    if (info->retain && !peer_retained_note(peer, msg, parcel->id, arrival.durable))
        arrival.live_first = false;
    size_t bytes = parcel->body->bytes;
    int64_t replaced = outbox_add(&peer->outbox, parcel, &arrival);
    if (replaced < 0) {
        parcel_free(parcel);
        peer_count_discards(peer, DISCARD_NO_MEMORY, 1);
        return;
    }
    peer->added_bytes += bytes;
    peer_count_discards(peer, DISCARD_SUPERSEDED, (uint64_t)replaced);
    hold_publisher(peer, msg, arrival.durable);
}

uint64_t peer_take(void *session, const struct mosquitto_entry_info *info, bool outgoing_bridge)
{
    struct subscriber *subscriber = session;
    struct bridges *bridges = subscriber->lanes->bridges;
    if (outgoing_bridge && !subscriber->peer)
        peer_adopt_bridge(bridges, subscriber->client);
    struct peer *peer = subscriber->peer;
    /* Once an ordinary far end has all that the outbox held, Mosquitto's own queue takes over. */
    if (!peer || (peer->ordinary && (!peer->outbox.flows || (bridges->handing_back && bridges->sending == peer)))) {
        if (bridges->publishing)
            peer_in_follow(bridges->publishing, subscriber);
        return 0;
    }
    if (peer_is_abandoned(peer) || (info->on_subscribe && peer_retained_has(peer, info->msg)))
        return 1;

    subscriber->counters.offered++;
    subscriber->lanes->counters.offered++;
    /* The second is a line that another plugin logs to a bridged topic, about a message that is being sent. */
    if (!make_room(peer, info) || bridges->sending == peer)
        peer_count_discards(peer, DISCARD_OVERFLOW, 1);
    else
        add(peer, info);
    if (peer->online)
        mosquitto_client_wake(subscriber->client);
    return (uint64_t)later((int64_t)peer->outbox.all.messages, 1);
}

uint64_t peer_take_route_early(void *session, bool dup)
{
    struct subscriber *publisher = session;
    struct bridges *bridges = publisher->lanes->bridges;
    if (bridges->keeping_count == 0)
        return 0;
    /* Its first copy may have come just now, on another connection. */
    if (dup)
        acks_await_commit(publisher, bridges->synced_commit);
    /* After a crash, a stored receipt may be for a message that the journal never got. */
    return journal_status(bridges->journal)->crashes + 1;
}
