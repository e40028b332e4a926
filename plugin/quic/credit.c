#include "quic/credit.h"

#include "base/numbers.h"
#include "quic/internals.h"
#include "quic/private.h"

static void allow_up_to(struct quic_stream *stream, const ngtcp2_strm *inner, uint64_t offset)
{
    uint64_t more_bytes = offset - least(inner->rx.unsent_max_offset, offset);
    int error = ngtcp2_conn_extend_max_stream_offset(stream->connection->conn, stream->id, more_bytes);
    if (error)
        quic_connection_end_by_error(stream->connection, error);
    quic_connection_wake(stream->connection);
}

void quic_stream_consumed_within(struct quic_stream *stream, size_t length, size_t unread_bytes, uint64_t window_bytes)
{
    ngtcp2_strm *inner = ngtcp2_conn_find_stream(stream->connection->conn, stream->id);
    stream->connection->unread_bytes -= length;
    if (!inner)
        return;
    /* ngtcp2 doubles a window whose updates follow each other closely. */
    inner->tx.last_max_stream_data_ts = UINT64_MAX;
    allow_up_to(stream, inner, ngtcp2_strm_rx_offset(inner) - unread_bytes + window_bytes);
}

void quic_stream_widen(struct quic_stream *stream)
{
    ngtcp2_strm *inner = ngtcp2_conn_find_stream(stream->connection->conn, stream->id);
    if (inner) {
        inner->rx.window = quic_pool_window_bytes(stream->connection->account.pool);
        allow_up_to(stream, inner, inner->rx.window);
    }
}

void quic_connection_allow_stream(struct quic_connection *connection)
{
    ngtcp2_conn_extend_max_streams_bidi(connection->conn, 1);
    quic_connection_wake(connection);
}
