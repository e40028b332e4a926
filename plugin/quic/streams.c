/* A connection's streams and datagrams: what has come on them, and what is to go. */
#include <string.h>
#include <utlist.h>

#include "quic/credit.h"
#include "quic/private.h"

/* While memory is short a connection keeps no more than this unacknowledged. */
#define SHORT_FLIGHT_BYTES 32768
/* A fast link would otherwise let one connection fill the room for all buffers. */
#define FLIGHT_WINDOWS 8
#define MOST_WAITING_DATAGRAMS 32
/* The longest header, id and packet number, the frame's own header, and the tag. */
#define DATAGRAM_OVERHEAD_BYTES (1 + NGTCP2_MAX_CIDLEN + 4 + 3 + 16)

static const struct quic_stream_events no_events;

/* Puts it after its equals. */
static void enlist(struct quic_stream *stream)
{
    struct quic_stream **streams = &stream->connection->streams, *after = *streams;
    while (after && after->priority <= stream->priority)
        after = after->next;
    DL_PREPEND_ELEM(*streams, after, stream); // NOLINT(clang-analyzer-core.NullDereference): utlist
}

static struct quic_stream *stream_new(struct quic_connection *connection, int priority)
{
    struct quic_stream *stream = quic_reallocate(&connection->account, QUIC_STATE, NULL, sizeof *stream);
    if (stream) {
        *stream = (struct quic_stream){.events = &no_events, .connection = connection, .priority = priority};
        enlist(stream);
    }
    return stream;
}

static void count_as_delivered(struct quic_connection *connection, uint64_t bytes)
{
    connection->acked_bytes += bytes;
    if (bytes > 0 && connection->acked_bytes == connection->written_bytes)
        connection->busy += later(connection->now - connection->busy_since, 0);
}

void quic_stream_stop(struct quic_stream *stream)
{
    stream->stopped = true;
    stream->connection->unsent_bytes -= stream->unsent_bytes;
    stream->unsent_bytes = 0;
}

void quic_stream_free(struct quic_stream *stream)
{
    struct quic_connection *connection = stream->connection;
    quic_stream_stop(stream);
    count_as_delivered(connection, stream->out.length);
    byte_queue_drop(&stream->out, &connection->account, stream->out.length);
    DL_DELETE(connection->streams, stream);
    quic_release(&connection->account, QUIC_STATE, stream);
}

struct quic_stream *quic_stream_open(struct quic_connection *connection, bool one_way, int priority)
{
    struct quic_stream *stream = connection->ready && !connection->end ? stream_new(connection, priority) : NULL;
    if (stream &&
        (one_way ? ngtcp2_conn_open_uni_stream : ngtcp2_conn_open_bidi_stream)(connection->conn, &stream->id, stream)) {
        quic_stream_free(stream);
        return NULL;
    }
    return stream;
}

static void skip_sent_runs(struct quic_stream *stream)
{
    while (stream->unsent_bytes > 0 && stream->next_offset >= stream->next_run->end) {
        stream->next_offset -= stream->next_run->end;
        stream->next_run = stream->next_run->next;
    }
}

bool quic_stream_write(struct quic_stream *stream, const void *bytes, size_t length)
{
    struct quic_connection *connection = stream->connection;
    if (length == 0 || stream->stopped || stream->finishing)
        return true;
    struct byte_run *last = stream->out.last;
    uint32_t end = last ? last->end : 0;
    if (!byte_queue_add(&stream->out, &connection->account, bytes, length)) {
        quic_connection_end_by_error(connection, NGTCP2_ERR_NOMEM);
        return false;
    }
    if (stream->unsent_bytes == 0) {
        stream->next_run = last ? last : stream->out.first;
        stream->next_offset = end;
    }
    /* The connection's clock stands still while it is idle, so the next send sets this. */
    if (connection->acked_bytes == connection->written_bytes)
        connection->busy_since = NEVER;
    stream->unsent_bytes += length;
    connection->unsent_bytes += length;
    connection->written_bytes += length;
    skip_sent_runs(stream);
    quic_connection_wake(connection);
    return true;
}

void quic_stream_sent(struct quic_stream *stream, size_t length)
{
    stream->unsent_bytes -= length;
    stream->connection->unsent_bytes -= length;
    stream->next_offset += (uint32_t)length;
    stream->finished = stream->finishing && stream->unsent_bytes == 0;
    skip_sent_runs(stream);
    if (stream->next && stream->next->priority == stream->priority) {
        DL_DELETE(stream->connection->streams, stream);
        enlist(stream);
    }
}

void quic_stream_finish(struct quic_stream *stream)
{
    stream->finishing = true;
    quic_connection_wake(stream->connection);
}

void quic_stream_consumed(struct quic_stream *stream, size_t length)
{
    struct quic_connection *connection = stream->connection;
    connection->unread_bytes -= length;
    int error = ngtcp2_conn_extend_max_stream_offset(connection->conn, stream->id, length);
    if (error)
        quic_connection_end_by_error(connection, error);
    quic_connection_wake(connection);
}

bool quic_connection_has_room(const struct quic_connection *connection)
{
    const struct quic_pool *pool = connection->account.pool;
    uint64_t kept_bytes = connection->written_bytes - connection->acked_bytes;
    return kept_bytes < SHORT_FLIGHT_BYTES ||
           (!quic_pool_is_short(pool) && kept_bytes < FLIGHT_WINDOWS * quic_pool_window_bytes(pool));
}

bool quic_datagram_send(struct quic_connection *connection, const void *bytes, size_t length)
{
    if (!connection->ready || connection->datagram_count == MOST_WAITING_DATAGRAMS ||
        length > NGTCP2_MAX_UDP_PAYLOAD_SIZE - DATAGRAM_OVERHEAD_BYTES ||
        length + 3 > ngtcp2_conn_get_remote_transport_params2(connection->conn)->max_datagram_frame_size)
        return false;
    struct quic_datagram *datagram =
        quic_reallocate(&connection->account, QUIC_BUFFER, NULL, sizeof *datagram + length);
    if (!datagram)
        return false;
    datagram->length = length;
    memcpy(datagram->bytes, bytes, length);
    DL_APPEND(connection->datagrams, datagram);
    connection->datagram_count++;
    quic_connection_wake(connection);
    return true;
}

static int on_open(ngtcp2_conn *conn, int64_t id, void *context)
{
    struct quic_connection *connection = context;
    struct quic_stream *stream = stream_new(connection, 0);
    if (!stream) {
        quic_connection_end_by_error(connection, NGTCP2_ERR_NOMEM);
        return NGTCP2_ERR_CALLBACK_FAILURE;
    }
    stream->id = id;
    ngtcp2_conn_set_stream_user_data(conn, id, stream);
    if (id == 0)
        quic_stream_widen(stream);
    if (connection->events->stream)
        connection->events->stream(connection, stream);
    if (stream->events == &no_events && ngtcp2_conn_shutdown_stream(conn, 0, id, 1) != 0)
        return NGTCP2_ERR_CALLBACK_FAILURE;
    return 0;
}

static int on_data(ngtcp2_conn *conn, uint32_t flags, int64_t id, uint64_t offset, const uint8_t *bytes, size_t length,
                   void *context, void *stream_context)
{
    (void)id, (void)offset;
    struct quic_connection *connection = context;
    struct quic_stream *stream = stream_context;
    /* Only streams' windows wait for the reader, so that one which is not being read cannot stop another. */
    ngtcp2_conn_extend_max_offset(conn, length);
    if (!stream)
        return 0;
    connection->data_at = connection->now;
    if (length > 0 && stream->events->data) {
        connection->unread_bytes += length;
        stream->events->data(stream, bytes, length);
    }
    if (flags & NGTCP2_STREAM_DATA_FLAG_FIN && stream->events->ended)
        stream->events->ended(stream, false);
    return 0;
}

static int on_acked(ngtcp2_conn *conn, int64_t id, uint64_t offset, uint64_t length, void *context,
                    void *stream_context)
{
    (void)conn, (void)id, (void)offset;
    struct quic_connection *connection = context;
    struct quic_stream *stream = stream_context;
    if (stream) {
        byte_queue_drop(&stream->out, &connection->account, (size_t)length);
        count_as_delivered(connection, length);
    }
    return 0;
}

static int on_reset(ngtcp2_conn *conn, int64_t id, uint64_t final_size, uint64_t code, void *context,
                    void *stream_context)
{
    (void)conn, (void)id, (void)final_size, (void)code, (void)context;
    struct quic_stream *stream = stream_context;
    if (stream && stream->events->ended)
        stream->events->ended(stream, true);
    return 0;
}

static int on_stop_sending(ngtcp2_conn *conn, int64_t id, uint64_t code, void *context, void *stream_context)
{
    (void)conn, (void)id, (void)code, (void)context;
    struct quic_stream *stream = stream_context;
    if (stream) {
        quic_stream_stop(stream);
        if (stream->events->stopped)
            stream->events->stopped(stream);
    }
    return 0;
}

static int on_close(ngtcp2_conn *conn, uint32_t flags, int64_t id, uint64_t code, void *context, void *stream_context)
{
    (void)flags, (void)code, (void)context;
    struct quic_stream *stream = stream_context;
    if (!stream)
        return 0;
    bool keeps_place = stream->events->closed && ngtcp2_is_bidi_stream(id);
    if (stream->events->closed)
        stream->events->closed(stream);
    quic_stream_free(stream);
    if (!ngtcp2_conn_is_local_stream2(conn, id) && !keeps_place)
        (ngtcp2_is_bidi_stream(id) ? ngtcp2_conn_extend_max_streams_bidi : ngtcp2_conn_extend_max_streams_uni)(conn, 1);
    return 0;
}

static int on_datagram(ngtcp2_conn *conn, uint32_t flags, const uint8_t *bytes, size_t length, void *context)
{
    (void)conn, (void)flags;
    struct quic_connection *connection = context;
    if (connection->events->datagram)
        connection->events->datagram(connection, bytes, length);
    return 0;
}

void quic_streams_set_callbacks(ngtcp2_callbacks *callbacks)
{
    callbacks->stream_open = on_open;
    callbacks->recv_stream_data = on_data;
    callbacks->acked_stream_data_offset = on_acked;
    callbacks->stream_reset = on_reset;
    callbacks->recv_stop_sending = on_stop_sending;
    callbacks->stream_close = on_close;
    callbacks->recv_datagram = on_datagram;
}
