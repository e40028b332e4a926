/*
 * Brings a client's streams to Mosquitto, which reads one packet at a time.
 *
 * A packet is read while it arrives, as from TCP, so a long one is charged, spooled and pushed back on as usual.
 * Meanwhile, short packets that are whole on other streams are handled aside. Another long one waits for its turn.
 * A data stream's window is small, so that those which wait hold little, and opens for the packet that is being read.
 */
#include <errno.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "quic/credit.h"
#include "transport/host/private.h"

#define LONGEST_ASIDE_BYTES UINT16_MAX
/* One stream's share of a loop turn, like one read of a socket. */
#define ASIDE_BYTES_PER_TURN 4096
/* As far as the first stream's window grows. */
#define LONG_PACKET_WINDOWS 8
/* While Mosquitto is not reading from a client that has packets to be handled aside. */
#define RETRY_INTERVAL (20 * MILLISECOND)

void inbound_notify(struct quic_client *client)
{
    if (client->client && !client->prev)
        DL_APPEND(client->transport->readable, client);
    client->transport->serve_at = 0;
}

void inbound_data(struct quic_stream *stream, const uint8_t *bytes, size_t length)
{
    struct channel *channel = stream->owner;
    struct quic_client *client = channel->client;
    if (client->fd < 0 || client->lost)
        quic_stream_consumed(stream, length);
    else if (byte_queue_add(&channel->in, &client->account, bytes, length))
        inbound_notify(client);
    else
        client_fail(client, QUIC_NO_ROOM);
}

void inbound_ended(struct quic_stream *stream, bool reset)
{
    (void)reset;
    struct channel *channel = stream->owner;
    channel->ended = true;
    inbound_notify(channel->client);
}

/* The length of the channel's next packet if all of it is here, or else 0. */
static size_t whole_packet_bytes(const struct channel *channel)
{
    uint8_t header[MOST_HEADER_BYTES];
    size_t length = packet_bytes(header, byte_queue_peek(&channel->in, header, sizeof header));
    return length <= channel->in.length ? length : 0;
}

static bool starts_with_disconnect(const struct channel *channel)
{
    const struct byte_run *first = channel->in.first;
    return first && packet_type_of(first->bytes[first->start]) == PACKET_DISCONNECT;
}

static bool has_input(const struct channel *channel)
{
    const struct quic_client *client = channel->client;
    if (channel->in.length == 0 || (channel != client->control && !client->greeted))
        return false;
    /* The start of a packet that will never end would keep Mosquitto from the other streams. */
    bool cut_off = (channel->ended || client->lost) && has_several_streams(client);
    return !cut_off || channel == client->inside || whole_packet_bytes(channel) > 0;
}

/* The client's last word comes after all else that is here. */
static struct channel *next_channel(const struct quic_client *client)
{
    if (client->inside)
        return has_input(client->inside) ? client->inside : NULL;
    struct channel *channel, *leaving = NULL;
    DL_FOREACH(client->channels, channel)
    {
        if (!has_input(channel))
            continue;
        if (!starts_with_disconnect(channel))
            return channel;
        leaving = channel;
    }
    return leaving;
}

static bool is_readable(const struct quic_client *client)
{
    /* The other streams may have more to say, once abandon_packet() has made way for them. */
    bool may_end = !client->inside || !has_several_streams(client);
    return next_channel(client) || (may_end && (client->lost || client->control->ended));
}

bool inbound_has_unread(const struct quic_client *client)
{
    return next_channel(client) != NULL;
}

static void update_signal(struct quic_client *client)
{
    eventfd_t count;
    bool readable = is_readable(client);
    if (readable != client->signalled)
        (void)(readable ? eventfd_write(client->fd, 1) : eventfd_read(client->fd, &count));
    client->signalled = readable;
}

/* Notes where answers are to go. */
static void scan_all(struct channel *channel, const uint8_t *bytes, size_t length)
{
    struct quic_client *client = channel->client;
    for (size_t at = 0; at < length;) {
        struct scanned found = scan_on(&channel->scan, bytes + at, length - at);
        at += found.bytes;
        if (found.has_id && !routes_note_question(&client->routes, found.type, found.id, channel->id))
            client_fail(client, QUIC_NO_ROOM);
    }
    client->read_from = channel->id;
}

static uint64_t window_of(const struct channel *channel)
{
    const struct quic_pool *pool = channel->client->account.pool;
    uint64_t most_bytes = quic_pool_window_bytes(pool) * (quic_pool_is_short(pool) ? 1 : LONG_PACKET_WINDOWS);
    return quic_pool_small_window_bytes(pool) + least(channel->scan.left, most_bytes);
}

static void consume(struct channel *channel, size_t length)
{
    struct quic_client *client = channel->client;
    byte_queue_drop(&channel->in, &client->account, length);
    if (channel->stream && channel == client->control)
        quic_stream_consumed(channel->stream, length);
    else if (channel->stream)
        quic_stream_consumed_within(channel->stream, length, channel->in.length, window_of(channel));
    else if (client->connection)
        quic_connection_wake(client->connection);
}

/* Has Mosquitto forget a packet whose end will never come. Returns false if it cannot yet. */
static bool abandon_packet(struct quic_client *client)
{
    struct channel *channel = client->inside;
    if (!channel || !has_several_streams(client) || !(channel->ended || client->lost) ||
        channel->in.length >= most(channel->scan.left, 1))
        return true;
    if (!mosquitto_transport_read(client->client, &channel->scan.first_byte, 0))
        return false;
    if (channel->scan.phase == SCAN_REST)
        routes_forget_question(&client->routes, packet_type_of(channel->scan.first_byte), channel->scan.number);
    channel->scan = (struct scan){0};
    client->inside = NULL;
    consume(channel, channel->in.length);
    return true;
}

/* With several streams a read ends where a packet does if it can, so that they take turns. */
static size_t bytes_to_give(const struct channel *channel, const uint8_t *bytes, size_t length)
{
    struct scan scan = channel->scan;
    size_t whole_bytes = 0;
    for (size_t at = 0; at < length;) {
        at += scan_on(&scan, bytes + at, length - at).bytes;
        whole_bytes = scan.phase == SCAN_BETWEEN ? at : whole_bytes;
        if (whole_bytes == at && at < length && packet_type_of(bytes[at]) == PACKET_DISCONNECT)
            break;
    }
    return whole_bytes > 0 ? whole_bytes : length;
}

ssize_t inbound_read(void *context, void *bytes, size_t count)
{
    struct quic_client *client = context;
    struct channel *channel = next_channel(client);
    if (client->connection)
        quic_connection_set_unread(client->connection, false);
    if (!channel) {
        update_signal(client);
        errno = client->signalled ? ECONNRESET : EAGAIN;
        return client->signalled ? 0 : -1;
    }
    size_t length = byte_queue_peek(&channel->in, bytes, count);
    if (has_several_streams(client)) {
        length = bytes_to_give(channel, bytes, length);
        DL_DELETE(client->channels, channel);
        DL_APPEND(client->channels, channel);
    }
    scan_all(channel, bytes, length);
    consume(channel, length);
    client->inside = channel->scan.phase == SCAN_BETWEEN ? NULL : channel;
    /* The others' packets must not wait for this one's next datagram. */
    if (has_several_streams(client))
        inbound_notify(client);
    if (client->signalled)
        update_signal(client);
    return (ssize_t)length;
}

/* Returns when to come back. */
static instant_t handle_aside(struct quic_client *client, struct channel *channel, instant_t now)
{
    uint8_t packet[LONGEST_ASIDE_BYTES];
    for (size_t handled_bytes = 0; handled_bytes < ASIDE_BYTES_PER_TURN;) {
        size_t length = client->inside && has_input(channel) ? whole_packet_bytes(channel) : 0;
        if (length == 0 || length > sizeof packet || starts_with_disconnect(channel))
            return NEVER;
        byte_queue_peek(&channel->in, packet, length);
        /* Bytes that Mosquitto has put off are still those of the other stream. */
        int64_t read_from = client->read_from;
        scan_all(channel, packet, length);
        bool handled = mosquitto_transport_read(client->client, packet, (uint16_t)length);
        client->read_from = read_from;
        if (!handled)
            return now + RETRY_INTERVAL;
        consume(channel, length);
        handled_bytes += length;
    }
    return now;
}

/* Returns when to come back. */
static instant_t serve(struct quic_client *client, instant_t now)
{
    /* While the signal is set, the loop reads as it does from any socket. This saves setting it for a short read. */
    bool was_read = !is_readable(client) || (!client->signalled && mosquitto_transport_read(client->client, NULL, 0));
    instant_t again_at = abandon_packet(client) ? NEVER : now + RETRY_INTERVAL;
    struct channel *channel;
    DL_FOREACH(client->channels, channel)
    {
        if (client->inside && channel != client->inside)
            again_at = earlier(again_at, handle_aside(client, channel, now));
        /* What is left of a stream that ended in the middle of a packet. */
        if (channel->ended && client->greeted && channel->in.length > 0 && !has_input(channel))
            consume(channel, channel->in.length);
    }
    if (!client->client)
        return NEVER;
    update_signal(client);
    if (client->connection && !was_read)
        quic_connection_set_unread(client->connection, true);
    return again_at;
}

void inbound_serve(struct transport *transport)
{
    if (!transport->readable)
        return;
    struct quic_client *client;
    size_t count;
    instant_t now = quic_clock(), serve_at = NEVER;
    DL_COUNT(transport->readable, client, count);
    for (; count > 0 && (client = transport->readable); count--) {
        instant_t again_at = serve(client, now);
        if (client->prev)
            DL_DELETE(transport->readable, client);
        client->prev = NULL;
        if (again_at != NEVER)
            DL_APPEND(transport->readable, client);
        serve_at = earlier(serve_at, again_at);
    }
    transport->serve_at = serve_at == NEVER ? 0 : serve_at;
    timer_set(&transport->lanes->timers, &transport->serve_timer, serve_at);
}
