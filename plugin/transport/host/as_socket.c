/* QUIC's own figures, for those parts of the plugin that otherwise ask the kernel about TCP. */
#include "transport/host/private.h"

static struct quic_client *client_of(const struct stand_in *stand_in)
{
    return container_of(stand_in, struct quic_client, stand_in);
}

struct quic_client *quic_client_of(const struct session *session)
{
    const struct stand_in *stand_in = stand_in_of(mosquitto_client_socket(session->client));
    return stand_in ? client_of(stand_in) : NULL;
}

static bool read_state(const struct stand_in *stand_in, struct socket_state *state)
{
    const struct quic_client *client = client_of(stand_in);
    const struct quic_connection *connection = client->connection;
    if (!connection || !connection->ready)
        return false;
    struct quic_figures figures = quic_connection_figures(connection);
    uint64_t unacked_bytes = connection->written_bytes - connection->acked_bytes;
    uint64_t sent_bytes = unacked_bytes - connection->unsent_bytes;
    *state = (struct socket_state){
        .acked_bytes = connection->acked_bytes,
        .outstanding_bytes = (uint32_t)least(unacked_bytes + client->waiting_bytes, INT32_MAX),
        .unsent_bytes = (uint32_t)least(connection->unsent_bytes + client->waiting_bytes, INT32_MAX),
        .segments = (uint32_t)figures.sent_packets,
        .retransmits = (uint32_t)figures.lost_packets,
        .delivery_bytes_per_s = figures.delivery_bytes_per_s,
        .round_trip = figures.round_trip,
        .least_round_trip = figures.least_round_trip,
        .sacked_bytes = sent_bytes - least(figures.flight_bytes, sent_bytes),
        .window_bytes = figures.window_bytes,
        .busy = figures.busy,
        .since_heard = later(client->transport->lanes->now - connection->data_at, 0),
        .stuck = figures.stuck,
    };
    return true;
}

static void limit_rate(struct stand_in *stand_in, double bytes_per_s)
{
    struct quic_connection *connection = client_of(stand_in)->connection;
    if (connection) {
        connection->most_bytes_per_s = bytes_per_s >= 1 ? bytes_per_s : 0;
        quic_connection_wake(connection);
    }
}

static bool has_unread(const struct stand_in *stand_in)
{
    return inbound_has_unread(client_of(stand_in));
}

static bool was_closed(const struct stand_in *stand_in)
{
    return client_of(stand_in)->lost || client_of(stand_in)->control->ended;
}

/* A client that may be held back by our window is alive for as long as it answers QUIC's pings. */
static duration_t silence(const struct stand_in *stand_in, instant_t now)
{
    const struct quic_connection *connection = client_of(stand_in)->connection;
    if (!connection)
        return NEVER;
    const struct quic_pool *pool = connection->account.pool;
    bool held_back = connection->unread_bytes >= quic_pool_window_bytes(pool) / 2 || quic_pool_is_short(pool);
    return later(now - (held_back ? connection->heard_at : connection->data_at), 0);
}

const struct stand_in_calls client_as_socket = {read_state, limit_rate, has_unread, was_closed, silence};
