/*
 * Takes Mosquitto's packets to a client's streams. A long payload stays in the store, and is copied bit by bit as its
 * stream has room, so a packet for another stream can pass it.
 *
 * Streams arrive in any order. So a PUBLISH does not start while another stream has an earlier one unacknowledged
 * that it is tied to, by the rules of sched/classify.h.
 */
#include <string.h>
#include <utlist.h>
#include <xxhash.h>

#include "memory/host/memory.h"
#include "transport/host/private.h"

/* As TCP_NOTSENT_LOWAT for a socket: what has been taken cannot be reordered. */
#define UNSENT_BYTES ((size_t)16384)
/* With several streams, refusing a packet would hold up those for the others. So a stream takes this much, of which
 * a packet counts for no more than the second. */
#define SEVERAL_STREAMS_COST 131072
#define MOST_PACKET_COST 2048
/* Of replies that the client does not read. Beyond it they pile up in Mosquitto, which then stops reading. */
#define MOST_REPLY_COST 262144
/* A stream may always have this much under way, whatever the others keep. */
#define STREAM_FLOOR_BYTES 4096
#define DISK_POLL_INTERVAL MILLISECOND

struct outgoing {
    struct outgoing *prev, *next;
    struct mosquitto_base_msg *message; /* Its payload follows the head. NULL once it is all written */
    uint64_t serial;
    uint64_t end; /* In its stream, once it is all written */
    struct order_key key;
    uint32_t route_changes;
    uint32_t head_bytes, bytes, written_bytes;
    bool is_publish, is_will;
    uint8_t head[];
};

static uint64_t cost_of(const struct outgoing *packet)
{
    uint32_t left = packet->bytes - packet->written_bytes;
    return left ? sizeof *packet + least(left, MOST_PACKET_COST) : 0;
}

static void note_written(struct channel *channel, struct outgoing *packet, uint32_t bytes)
{
    channel->waiting_cost -= cost_of(packet);
    packet->written_bytes += bytes;
    channel->waiting_cost += cost_of(packet);
    channel->client->waiting_bytes -= bytes;
}

static void forget_up_to(struct channel *channel, uint64_t end)
{
    for (struct outgoing *first; (first = channel->unacked) && first->end <= end;) {
        DL_DELETE(channel->unacked, first);
        quic_release(&channel->client->account, QUIC_BUFFER, first);
    }
}

static void forget_acked(struct channel *channel)
{
    if (channel->stream)
        forget_up_to(channel, channel->written_bytes - channel->stream->out.length);
}

static bool is_tied(const struct outgoing *packet, const struct outgoing *other)
{
    bool same_publisher = packet->key.publisher == other->key.publisher;
    return packet->key.topic == other->key.topic ||
           (same_publisher && (packet->is_will || (packet->key.grouped && other->key.grouped)));
}

static bool follows_any(const struct outgoing *packet, const struct outgoing *list)
{
    /* Since the routes last changed, all of one topic have taken one stream. */
    bool only_topic = !packet->is_will && !packet->key.grouped;
    for (const struct outgoing *other = list; other; other = other->next) {
        if (!other->is_publish)
            continue;
        if (other->serial > packet->serial || (only_topic && other->route_changes == packet->route_changes))
            return false;
        if (is_tied(packet, other))
            return true;
    }
    return false;
}

static bool must_wait(struct channel *channel, const struct outgoing *packet)
{
    struct channel *other;
    DL_FOREACH(channel->client->channels, other)
    {
        if (other == channel)
            continue;
        forget_acked(other);
        if (follows_any(packet, other->unacked) || follows_any(packet, other->waiting))
            return true;
    }
    return false;
}

/* Returns how many can be read at `bytes`, or 0. */
static size_t next_bytes(struct quic_client *client, const struct outgoing *packet, const void **bytes)
{
    if (packet->written_bytes < packet->head_bytes) {
        *bytes = packet->head + packet->written_bytes;
        return packet->head_bytes - packet->written_bytes;
    }
    const struct mosquitto_base_msg *message = packet->message;
    size_t offset = packet->written_bytes - packet->head_bytes;
    if (!message->paged) {
        *bytes = (const uint8_t *)message->payload + offset;
        return message->payloadlen - offset;
    }
    struct lanes *lanes = client->transport->lanes;
    struct cache *cache = &lanes->memory->spool->cache;
    struct payload_span payload = {message->payload, message->payloadlen};
    reader_follow_socket(&client->reader, cache, client->copied_bytes);
    ptrdiff_t length = reader_read(&client->reader, cache, payload, offset, bytes);
    if (length == CACHE_DAMAGED)
        client_fail(client, "a payload in the spool is damaged");
    else if (length == CACHE_NOT_YET)
        timer_set_by(&lanes->timers, &client->disk_timer, quic_clock() + DISK_POLL_INTERVAL);
    return length > 0 ? (size_t)length : 0;
}

static void complete(struct channel *channel, struct outgoing *packet)
{
    DL_DELETE(channel->waiting, packet);
    if (packet->message)
        mosquitto_transport_release(packet->message);
    packet->message = NULL;
    packet->end = channel->written_bytes;
    if (packet->is_publish)
        DL_APPEND(channel->unacked, packet);
    else
        quic_release(&channel->client->account, QUIC_BUFFER, packet);
}

/* Writes to the stream until it has `unsent_bytes`. */
static void pump(struct channel *channel, size_t unsent_bytes)
{
    struct quic_client *client = channel->client;
    struct quic_stream *stream = channel->stream;
    for (struct outgoing *packet; stream && (packet = channel->waiting) && stream->unsent_bytes < unsent_bytes;) {
        bool has_room = quic_connection_has_room(stream->connection);
        if ((!has_room && stream->out.length >= STREAM_FLOOR_BYTES) || stream->connection->end ||
            (packet->is_publish && packet->written_bytes == 0 &&
             (may_have_missed(client) || must_wait(channel, packet))))
            break;
        const void *bytes = NULL;
        size_t length = least(next_bytes(client, packet, &bytes), has_room ? UNSENT_BYTES / 2 : STREAM_FLOOR_BYTES);
        if (length == 0 || !quic_stream_write(stream, bytes, length))
            break;
        client->copied_bytes += length;
        channel->written_bytes += length;
        note_written(channel, packet, (uint32_t)length);
        if (packet->written_bytes == packet->bytes)
            complete(channel, packet);
    }
    if (stream)
        stream->has_more = channel->waiting != NULL;
}

void outbound_refill(struct quic_stream *stream)
{
    pump(stream->owner, QUIC_PACKET_BYTES);
}

static uint64_t unsent_bytes(const struct quic_client *client)
{
    uint64_t bytes = client->waiting_bytes;
    const struct channel *channel;
    DL_FOREACH(client->channels, channel)
    bytes += channel->stream ? channel->stream->unsent_bytes : 0;
    return bytes;
}

/* How full it is for a PUBLISH, where 1 refuses. */
static double fullness(const struct channel *channel)
{
    const struct quic_client *client = channel->client;
    bool is_short = quic_pool_is_short(client->account.pool);
    double by_cost = (double)channel->waiting_cost / (double)(is_short ? UNSENT_BYTES : SEVERAL_STREAMS_COST);
    double by_bytes = has_several_streams(client) ? 0 : (double)unsent_bytes(client) / UNSENT_BYTES;
    return by_cost > by_bytes ? by_cost : by_bytes;
}

static struct channel *channel_or_control(struct quic_client *client, int64_t id)
{
    struct channel *channel = client_channel(client, id);
    bool is_open = channel && channel->stream && !channel->stream->stopped && !channel->stream->finishing;
    return is_open ? channel : client->control;
}

/* What precedes a PUBLISH's payload always holds its topic. */
static const uint8_t *topic_in(const uint8_t *bytes, size_t count, size_t *length)
{
    const uint8_t *field = bytes + packet_header_bytes(bytes, count);
    *length = (size_t)field[0] << 8 | field[1];
    return field + 2;
}

static struct channel *channel_of_publish(struct quic_client *client, const uint8_t *bytes, size_t count,
                                          const struct mosquitto_base_msg *message)
{
    if (!client->routes.subscriptions)
        return client->control;
    /* Like the subscriptions' filters, this has the listener's mount point. */
    if (message)
        return channel_or_control(client, routes_of_topic(&client->routes, message->topic));
    char topic[UINT16_MAX + 1];
    size_t length;
    const uint8_t *field = topic_in(bytes, count, &length);
    memcpy(topic, field, length);
    topic[length] = '\0';
    return channel_or_control(client, routes_of_topic(&client->routes, topic));
}

static void describe_publish(struct quic_client *client, struct outgoing *packet)
{
    const struct mosquitto_base_msg *message = packet->message;
    size_t length;
    const uint8_t *topic = topic_in(packet->head, packet->head_bytes, &length);
    if (message) {
        const struct class_rules *rules = &client->transport->lanes->sched->options.rules;
        packet->key = classify(rules, message->topic, message->source_id, message->payloadlen).key;
        packet->is_will = message->is_will;
    }
    packet->key.topic = XXH3_64bits(topic, length);
    packet->is_publish = true;
    packet->route_changes = client->routes.changes;
}

/* A reply passes each PUBLISH that has not been started. */
static void enqueue(struct channel *channel, struct outgoing *packet, bool may_pass)
{
    struct outgoing *before = may_pass ? channel->waiting : NULL;
    while (before && (!before->is_publish || before->written_bytes > 0))
        before = before->next;
    DL_PREPEND_ELEM(channel->waiting, before, packet); // NOLINT(clang-analyzer-core.NullDereference): utlist
    channel->waiting_cost += cost_of(packet);
    channel->client->waiting_bytes += packet->bytes;
    pump(channel, QUIC_PACKET_BYTES);
    quic_connection_wake(channel->client->connection);
}

int outbound_send(void *context, const uint8_t *bytes, uint32_t count, struct mosquitto_base_msg *message)
{
    struct quic_client *client = context;
    /* No error, for what has come is read to its end first: it may hold a DISCONNECT. */
    if (!client->connection || client->lost)
        return MOSQ_ERR_PLUGIN_DEFER;
    struct scanned head = scan_on(&(struct scan){0}, bytes, count);
    bool is_publish = head.type == PACKET_PUBLISH, is_answer = head.has_id && !is_publish;
    struct channel *channel = client->control;
    if (is_publish)
        channel = channel_of_publish(client, bytes, count, message);
    else if (is_answer)
        channel = channel_or_control(client, routes_of_answer(&client->routes, head.type, head.id));
    if (is_publish ? fullness(channel) >= 1 || may_have_missed(client) : channel->waiting_cost >= MOST_REPLY_COST) {
        client->refused_by = channel;
        return MOSQ_ERR_PLUGIN_DEFER;
    }
    bool is_question = head.has_id && (is_publish || head.type == PACKET_PUBREL);
    bool noted = !is_question || routes_await_answer(&client->routes, head.id, channel->id);
    struct outgoing *packet =
        noted ? quic_reallocate(&client->account, QUIC_BUFFER, NULL, sizeof *packet + count) : NULL;
    if (!packet) {
        client_fail(client, QUIC_NO_ROOM);
        return MOSQ_ERR_PLUGIN_DEFER;
    }
    *packet = (struct outgoing){.message = message,
                                .serial = ++client->serial,
                                .head_bytes = count,
                                .bytes = count + (message ? message->payloadlen : 0)};
    memcpy(packet->head, bytes, count);
    if (is_publish)
        describe_publish(client, packet);
    if (is_answer)
        routes_answered(&client->routes, head.type, head.id);
    if (head.type == PACKET_CONNACK) {
        client->greeted = true;
        inbound_notify(client);
    }
    enqueue(channel, packet, !is_publish && head.type != PACKET_DISCONNECT);
    return MOSQ_ERR_SUCCESS;
}

/* A flood on one stream must not keep long messages from another, so what came after the question does not count. */
static bool is_drained(const struct quic_client *client)
{
    if (unsent_bytes(client) < UNSENT_BYTES / 2)
        return true;
    const struct channel *channel;
    DL_FOREACH(client->channels, channel)
    if (channel->waiting && (channel->waiting->serial < client->drain_serial || !channel->waiting->is_publish))
        return false;
    return has_several_streams(client);
}

bool outbound_drained(void *context)
{
    struct quic_client *client = context;
    if (!client->drain_serial)
        client->drain_serial = client->serial + 1;
    if (!is_drained(client))
        return false;
    client->drain_serial = 0;
    return true;
}

void outbound_sent(struct quic_client *client)
{
    struct channel *channel;
    DL_FOREACH(client->channels, channel)
    forget_acked(channel);
    bool has_room = client->refused_by && fullness(client->refused_by) < 0.5 && !may_have_missed(client);
    if (has_room)
        client->refused_by = NULL;
    if (client->client && (has_room || (client->drain_serial && is_drained(client))))
        mosquitto_client_wake(client->client);
}

bool outbound_discard(struct channel *channel)
{
    struct quic_client *client = channel->client;
    forget_acked(channel);
    bool any = channel->waiting != NULL;
    while (channel->waiting) {
        note_written(channel, channel->waiting, channel->waiting->bytes - channel->waiting->written_bytes);
        complete(channel, channel->waiting);
    }
    forget_up_to(channel, UINT64_MAX);
    if (client->refused_by == channel)
        client->refused_by = client->control;
    if (channel->stream)
        channel->stream->has_more = false;
    return any;
}

void outbound_close(struct channel *channel)
{
    pump(channel, 2 * UNSENT_BYTES);
    outbound_discard(channel);
}
