/* Fills a connection's packets, and keeps its deadlines. */
#include <utlist.h>

#include "base/numbers.h"
#include "quic/internals.h"
#include "quic/private.h"

/* As Linux's TCP, by default, when nothing that it sends is acknowledged. */
#define GIVE_UP_AFTER (15 * (60 * SECOND))
/* Some clients throw away what their application has not read when a close comes. */
#define CLOSE_COURTESY (100 * MILLISECOND)
/* How much of a late wake-up a limited rate makes up for. */
#define RATE_SLACK (2 * MILLISECOND)
#define MOST_PARTS 8

static bool is_rate_limited(const struct quic_connection *connection)
{
    return connection->most_bytes_per_s > 0 && connection->paced_until > connection->now;
}

static struct quic_stream *next_stream(const struct quic_connection *connection)
{
    if (is_rate_limited(connection) || ngtcp2_conn_get_max_data_left2(connection->conn) == 0)
        return NULL;
    struct quic_stream *stream;
    DL_FOREACH(connection->streams, stream)
    if (!stream->blocked && !stream->stopped && (stream->unsent_bytes > 0 || stream->finishing > stream->finished))
        break;
    return stream;
}

static void ask_for_more(struct quic_connection *connection)
{
    const ngtcp2_conn *conn = connection->conn;
    struct quic_stream *stream;
    DL_FOREACH(connection->streams, stream)
    if (stream->has_more && stream->unsent_bytes < QUIC_PACKET_BYTES && stream->events->refill)
        stream->events->refill(stream);
    bool paced = conn->tx.pacing.next_ts != UINT64_MAX && conn->tx.pacing.next_ts > to_ngtcp2(connection->now);
    if (connection->events->dry && connection->ready && connection->unsent_bytes < QUIC_PACKET_BYTES && !paced &&
        ngtcp2_conn_get_cwnd_left2(conn) > 0 && !is_rate_limited(connection))
        connection->events->dry(connection);
}

/* Returns how many parts. `whole` says that they hold all that is unsent. */
static size_t unsent_parts(const struct quic_stream *stream, ngtcp2_vec parts[MOST_PARTS], bool *whole)
{
    size_t count = 0, bytes = 0;
    uint32_t offset = stream->next_offset;
    for (struct byte_run *run = stream->next_run;
         bytes < least(stream->unsent_bytes, QUIC_PACKET_BYTES) && count < MOST_PARTS; run = run->next, offset = 0) {
        parts[count++] = (ngtcp2_vec){run->bytes + offset, run->end - offset};
        bytes += run->end - offset;
    }
    *whole = bytes == stream->unsent_bytes;
    return count;
}

struct packet {
    ngtcp2_path *path;
    ngtcp2_pkt_info *info;
    uint8_t *bytes;
    size_t capacity;
    ngtcp2_tstamp now;
};

static ngtcp2_ssize add_datagram(struct quic_connection *connection, const struct packet *packet)
{
    struct quic_datagram *datagram = connection->datagrams;
    int accepted = 0;
    ngtcp2_ssize result = ngtcp2_conn_write_datagram(connection->conn, packet->path, packet->info, packet->bytes,
                                                     packet->capacity, &accepted, NGTCP2_WRITE_DATAGRAM_FLAG_MORE, 0,
                                                     datagram->bytes, datagram->length, packet->now);
    if (accepted) {
        DL_DELETE(connection->datagrams, datagram);
        connection->datagram_count--;
        quic_release(&connection->account, QUIC_BUFFER, datagram);
    }
    return result;
}

/* With no stream it completes the packet. */
static ngtcp2_ssize add_stream(struct quic_connection *connection, const struct packet *packet,
                               struct quic_stream *stream)
{
    ngtcp2_vec parts[MOST_PARTS];
    bool whole = false;
    size_t count = stream ? unsent_parts(stream, parts, &whole) : 0;
    uint32_t flags = NGTCP2_WRITE_STREAM_FLAG_MORE | (whole && stream->finishing ? NGTCP2_WRITE_STREAM_FLAG_FIN : 0);
    ngtcp2_ssize taken = -1;
    ngtcp2_ssize result =
        ngtcp2_conn_writev_stream(connection->conn, packet->path, packet->info, packet->bytes, packet->capacity, &taken,
                                  flags, stream ? stream->id : -1, parts, count, packet->now);
    if (!stream)
        return result;
    if (result == NGTCP2_ERR_STREAM_DATA_BLOCKED) {
        stream->blocked = true;
        return NGTCP2_ERR_WRITE_MORE;
    }
    if (result == NGTCP2_ERR_STREAM_SHUT_WR || result == NGTCP2_ERR_STREAM_NOT_FOUND) {
        quic_stream_stop(stream);
        return NGTCP2_ERR_WRITE_MORE;
    }
    if (taken >= 0)
        quic_stream_sent(stream, (size_t)taken);
    if (taken > 0 && connection->most_bytes_per_s > 0)
        connection->paced_until = later(connection->paced_until, connection->now - RATE_SLACK) +
                                  from_seconds((double)taken / connection->most_bytes_per_s);
    return result;
}

static ngtcp2_ssize write_packet(ngtcp2_conn *conn, ngtcp2_path *path, ngtcp2_pkt_info *info, uint8_t *bytes,
                                 size_t capacity, ngtcp2_tstamp now, void *context)
{
    (void)conn;
    struct quic_connection *connection = context;
    const struct packet packet = {path, info, bytes, capacity, now};
    ngtcp2_ssize result;
    ask_for_more(connection);
    do
        result = connection->datagrams ? add_datagram(connection, &packet)
                                       : add_stream(connection, &packet, next_stream(connection));
    while (result == NGTCP2_ERR_WRITE_MORE);
    return result;
}

static size_t write_packets(struct quic_connection *connection, struct quic_burst *burst, ngtcp2_path *path)
{
    ngtcp2_conn *conn = connection->conn;
    ngtcp2_tstamp now = to_ngtcp2(connection->now);
    size_t quantum = ngtcp2_conn_get_send_quantum2(conn);
    size_t capacity =
        least(most(quantum - least(connection->unpaced_bytes, quantum), QUIC_PACKET_BYTES), sizeof burst->bytes);
    struct quic_stream *stream;
    DL_FOREACH(connection->streams, stream)
    stream->blocked = false;
    ngtcp2_ssize length = ngtcp2_conn_write_aggregate_pkt2(conn, path, NULL, burst->bytes, capacity,
                                                           &burst->segment_bytes, write_packet, 0, now);
    if (length < 0) {
        quic_connection_end_by_error(connection, (int)length);
        return 0;
    }
    connection->unpaced_bytes += (size_t)length;
    if (length == 0 || connection->unpaced_bytes + QUIC_PACKET_BYTES > quantum) {
        connection->unpaced_bytes = 0;
        /* Until the round trip is known, pacing would hold a handshake to a guess of a third of a second. */
        if (connection->ready)
            ngtcp2_conn_update_pkt_tx_time(conn, now);
    }
    return (size_t)length;
}

static bool has_delivered_all(const struct quic_connection *connection)
{
    const struct quic_stream *stream;
    DL_FOREACH(connection->streams, stream)
    if (!stream->stopped && (stream->has_more || stream->out.length > 0))
        return false;
    return true;
}

static void do_what_is_due(struct quic_connection *connection)
{
    instant_t now = connection->now;
    if (ngtcp2_conn_get_expiry2(connection->conn) <= to_ngtcp2(now)) {
        int error = ngtcp2_conn_handle_expiry(connection->conn, to_ngtcp2(now));
        if (error)
            quic_connection_end_by_error(connection, error);
    }
    if (connection->conn->cstat.pto_count > 3 && now - connection->heard_at > GIVE_UP_AFTER)
        quic_connection_end_by_error(connection, NGTCP2_ERR_IDLE_CLOSE);
    if (connection->close_by != NEVER && has_delivered_all(connection))
        connection->close_by = earlier(connection->close_by, connection->ready ? now + CLOSE_COURTESY : now);
}

bool quic_connection_send(struct quic_connection *connection, struct quic_burst *burst, instant_t now)
{
    ngtcp2_path_storage storage;
    ngtcp2_path_storage_zero(&storage);
    now = connection->now = later(connection->now, now);
    burst->length = 0;
    if (!connection->end)
        do_what_is_due(connection);
    if (!connection->end)
        burst->length = write_packets(connection, burst, &storage.path);
    connection->busy_since = earlier(connection->busy_since, now);
    if (burst->length == 0 && connection->close_by <= now)
        quic_connection_end(connection, QUIC_CLOSED_HERE, true, NULL);
    if (burst->length == 0 && connection->owes_close) {
        connection->owes_close = false;
        ngtcp2_ssize length = ngtcp2_conn_write_connection_close(connection->conn, &storage.path, NULL, burst->bytes,
                                                                 QUIC_PACKET_BYTES, &connection->error, to_ngtcp2(now));
        burst->length = burst->segment_bytes = length > 0 ? (size_t)length : 0;
    }
    if (burst->length > 0)
        burst->path = quic_path_copy(&storage.path);
    else if (!connection->end && connection->events->sent)
        connection->events->sent(connection);
    return burst->length > 0;
}

instant_t quic_connection_deadline(const struct quic_connection *connection)
{
    instant_t deadline = earlier(from_ngtcp2(ngtcp2_conn_get_expiry2(connection->conn)), connection->close_by);
    return is_rate_limited(connection) ? earlier(deadline, connection->paced_until) : deadline;
}

struct quic_figures quic_connection_figures(const struct quic_connection *connection)
{
    const ngtcp2_conn_stat *stat = &connection->conn->cstat;
    bool busy = connection->written_bytes > connection->acked_bytes;
    bool shut = connection->unsent_bytes > 0 && stat->bytes_in_flight == 0;
    const struct quic_stream *stream;
    DL_FOREACH(connection->streams, stream)
    shut &= stream->unsent_bytes == 0 || stream->blocked || ngtcp2_conn_get_max_data_left2(connection->conn) == 0;
    return (struct quic_figures){
        .round_trip = from_ngtcp2(stat->smoothed_rtt),
        .least_round_trip = from_ngtcp2(least(stat->min_rtt, stat->smoothed_rtt)),
        .busy = connection->busy + (busy ? later(connection->now - connection->busy_since, 0) : 0),
        .window_bytes = stat->cwnd,
        .flight_bytes = stat->bytes_in_flight,
        .delivery_bytes_per_s = stat->delivery_rate_sec,
        .sent_packets = stat->pkt_sent,
        .sent_bytes = stat->bytes_sent,
        .received_packets = stat->pkt_recv,
        .received_bytes = stat->bytes_recv,
        .lost_packets = stat->pkt_lost,
        .timeouts = stat->pto_count,
        .stuck = shut || stat->pto_count > 1,
    };
}
