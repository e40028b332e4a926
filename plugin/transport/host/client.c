/* A client's beginning and end, and those of its channels. */
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "quic/credit.h"
#include "transport/host/private.h"

/* For the last packets, such as a refusal, to get through. */
#define LINGER (5 * SECOND)
/* A client's stop of a stream can overtake its acknowledgements and its DISCONNECT. They have this long to follow. */
#define DOUBT_TIME (2 * SECOND)

#define TELL_GUEST(client, event, ...)                           \
    if ((client)->guest.events && (client)->guest.events->event) \
    (client)->guest.events->event(__VA_ARGS__)

static struct channel *channel_new(struct quic_client *client, int64_t id)
{
    struct channel *channel = quic_reallocate(&client->account, QUIC_STATE, NULL, sizeof *channel);
    if (channel) {
        *channel = (struct channel){.client = client, .id = id};
        DL_APPEND(client->channels, channel);
    }
    return channel;
}

static void channel_free(struct channel *channel)
{
    struct quic_client *client = channel->client;
    byte_queue_drop(&channel->in, &client->account, channel->in.length);
    DL_DELETE(client->channels, channel);
    quic_release(&client->account, QUIC_STATE, channel);
}

struct channel *client_channel(const struct quic_client *client, int64_t id)
{
    struct channel *channel = id == CONTROL_STREAM ? client->control : client->channels;
    while (channel && channel->id != id)
        channel = channel->next;
    return channel;
}

static void mark_lost(struct quic_client *client)
{
    client->lost = true;
    inbound_notify(client);
}

void client_fail(struct quic_client *client, const char *reason)
{
    if (client->connection)
        quic_connection_fail(client->connection, reason);
    mark_lost(client);
}

/* Only a new connection can bring again what was lost with a stream. */
static void doubt_due(struct timer *timer)
{
    struct quic_client *client = container_of(timer, struct quic_client, doubt_timer);
    if (may_have_missed(client))
        client_fail(client, "the peer stopped reading its first stream, or one with messages under way");
}

static void on_stream_stopped(struct quic_stream *stream)
{
    struct channel *channel = stream->owner;
    struct quic_client *client = channel->client;
    routes_close(&client->routes, channel->id);
    client->missed |= outbound_discard(channel) || channel == client->control;
    if (may_have_missed(client))
        timer_set_by(&client->transport->lanes->timers, &client->doubt_timer, quic_clock() + DOUBT_TIME);
}

static void on_stream_closed(struct quic_stream *stream)
{
    struct channel *channel = stream->owner;
    on_stream_stopped(stream);
    stream->connection->unread_bytes -= channel->in.length;
    channel->stream = NULL;
    channel->ended = true;
}

static void open_channel(struct channel *channel, struct quic_stream *stream)
{
    static const struct quic_stream_events events = {
        .data = inbound_data,
        .ended = inbound_ended,
        .stopped = on_stream_stopped,
        .refill = outbound_refill,
        .closed = on_stream_closed,
    };
    stream->events = &events;
    stream->owner = channel;
    stream->has_more = channel->waiting != NULL;
    channel->stream = stream;
}

static void on_stream(struct quic_connection *connection, struct quic_stream *stream)
{
    struct quic_client *client = connection->owner;
    if (!ngtcp2_is_bidi_stream(stream->id)) {
        TELL_GUEST(client, stream, connection, stream);
        return;
    }
    struct channel *channel = stream->id == CONTROL_STREAM ? client->control : channel_new(client, stream->id);
    if (channel)
        open_channel(channel, stream);
    else
        client_fail(client, QUIC_NO_ROOM);
}

/* Only a bridge's connection becomes ready once it has a client. */
static void on_ready(struct quic_connection *connection)
{
    struct quic_client *client = connection->owner;
    struct quic_stream *stream = quic_stream_open(connection, false, 0);
    if (stream)
        open_channel(client->control, stream);
    else
        client_fail(client, "the peer allows no stream");
    quic_connection_wake(connection);
    TELL_GUEST(client, ready, connection);
}

static void on_datagram(struct quic_connection *connection, const uint8_t *bytes, size_t length)
{
    TELL_GUEST(quic_client_in(connection), datagram, connection, bytes, length);
}

static void on_dry(struct quic_connection *connection)
{
    TELL_GUEST(quic_client_in(connection), dry, connection);
}

static void on_ticket(struct quic_connection *connection, const uint8_t *bytes, size_t length)
{
    TELL_GUEST(quic_client_in(connection), ticket, connection, bytes, length);
}

/* A client may close its half of a data stream and still listen on it. Once nothing leads there, we close ours. */
static void retire_channels(struct quic_client *client)
{
    struct channel *channel, *next;
    DL_FOREACH_SAFE (client->channels, channel, next) {
        if (!channel->ended || channel == client->control || channel->in.length > 0 || channel == client->inside)
            continue;
        if (!channel->stream) {
            channel_free(channel);
            quic_connection_allow_stream(client->connection);
        } else if (!channel->stream->finishing && !channel->waiting && !routes_lead_to(&client->routes, channel->id)) {
            quic_stream_finish(channel->stream);
        }
    }
}

static void on_sent(struct quic_connection *connection)
{
    struct quic_client *client = connection->owner;
    if (!may_have_missed(client))
        timer_cancel(&client->transport->lanes->timers, &client->doubt_timer);
    outbound_sent(client);
    retire_channels(client);
    TELL_GUEST(client, sent, connection);
}

static void finish_if_unused(struct quic_client *client)
{
    if (!client->client && !client->connection)
        LL_PREPEND2(client->transport->finished, client, next_finished);
}

static void on_closed(struct quic_connection *connection)
{
    struct quic_client *client = connection->owner;
    TELL_GUEST(client, closed, connection);
    const char *id = client->client ? mosquitto_client_id(client->client) : NULL;
    bool failed = connection->end == QUIC_FAILED || (connection->end == QUIC_TIMED_OUT && connection->server);
    if (id && connection->ready && failed)
        lanes_log(MOSQ_LOG_NOTICE, "The QUIC connection of client %s failed: %s.", id,
                  quic_connection_reason(connection));
    struct channel *channel;
    DL_FOREACH(client->channels, channel)
    {
        channel->stream = NULL;
        outbound_discard(channel);
    }
    client->connection = NULL;
    mark_lost(client);
    finish_if_unused(client);
}

static void disk_may_be_done(struct timer *timer)
{
    struct quic_client *client = container_of(timer, struct quic_client, disk_timer);
    if (client->connection)
        quic_connection_wake(client->connection);
}

static void client_free(struct quic_client *client)
{
    while (client->channels)
        channel_free(client->channels);
    routes_free(&client->routes);
    timer_cancel(&client->transport->lanes->timers, &client->disk_timer);
    timer_cancel(&client->transport->lanes->timers, &client->doubt_timer);
    quic_release(&client->account, QUIC_STATE, client->certificate.data);
    quic_refund(&client->account, QUIC_STATE, sizeof *client);
    free(client);
}

static bool take_certificate(struct quic_client *client)
{
    gnutls_datum_t der = quic_connection_certificate(client->connection);
    unsigned char *copy = der.size ? quic_reallocate(&client->account, QUIC_STATE, NULL, der.size) : NULL;
    if (copy)
        client->certificate = (gnutls_datum_t){memcpy(copy, der.data, der.size), der.size};
    return copy || der.size == 0;
}

struct quic_client *client_new(struct transport *transport, struct quic_connection *connection)
{
    static const struct quic_events events = {
        .ready = on_ready,
        .stream = on_stream,
        .datagram = on_datagram,
        .dry = on_dry,
        .sent = on_sent,
        .ticket = on_ticket,
        .closed = on_closed,
    };
    struct quic_account account = {.pool = connection->account.pool};
    struct quic_client *client = malloc(sizeof *client);
    if (!client || !quic_charge(&account, QUIC_STATE, sizeof *client)) {
        free(client);
        quic_connection_fail(connection, QUIC_NO_ROOM);
        return NULL;
    }
    *client = (struct quic_client){
        .transport = transport,
        .connection = connection,
        .account = account,
        .stand_in.calls = &client_as_socket,
        .fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .routes.account = &client->account,
        .disk_timer.fire = disk_may_be_done,
        .doubt_timer.fire = doubt_due,
    };
    client->control = channel_new(client, CONTROL_STREAM);
    if (client->fd < 0 || !client->control || !take_certificate(client) ||
        !stand_in_set(client->fd, &client->stand_in)) {
        quic_connection_fail(connection, client->fd < 0 ? "the broker has no file descriptor left" : QUIC_NO_ROOM);
        if (client->fd >= 0)
            close(client->fd);
        client_free(client);
        return NULL;
    }
    connection->events = &events;
    connection->owner = client;
    return client;
}

struct quic_client *quic_client_attach(struct transport *transport, struct quic_connection *connection,
                                       struct mosquitto *bridge)
{
    struct quic_client *client = client_new(transport, connection);
    if (client) {
        client->client = bridge;
        if (connection->ready)
            on_ready(connection);
    }
    return client;
}

void client_let_go(void *context)
{
    struct quic_client *client = context;
    if (client->fd < 0)
        return;
    stand_in_set(client->fd, NULL);
    client->fd = -1;
    client->client = NULL;
    client->inside = NULL;
    if (client->prev)
        DL_DELETE(client->transport->readable, client);
    client->prev = NULL;
    struct channel *channel;
    DL_FOREACH(client->channels, channel)
    outbound_close(channel);
    if (client->connection) {
        quic_connection_set_unread(client->connection, false);
        quic_connection_close(client->connection, quic_clock() + LINGER);
    }
    finish_if_unused(client);
}

void client_free_finished(struct transport *transport)
{
    for (struct quic_client *client; (client = transport->finished);) {
        transport->finished = client->next_finished;
        client_free(client);
    }
}
