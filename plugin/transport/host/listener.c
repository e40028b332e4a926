/* Listeners with `protocol quic`: their sockets and certificates, and the step from a handshake to a client. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <utlist.h>

#include "transport/host/private.h"

/* Anyone can begin a handshake, and from a forged address. */
#define LOG_INTERVAL SECOND

struct listener_socket {
    struct mosquitto_watch watch;
    struct quic_socket socket; /* A duplicate, since closes are sent after Mosquitto has closed its own */
    int mosquittos_fd;
    struct listener_socket *next;
};

struct quic_listener {
    struct transport *transport;
    void *mosquittos;
    struct quic_server server;
    struct listener_socket *sockets;
    uint64_t logged_refusals;
    struct quic_listener *next;
};

struct peer {
    char address[INET6_ADDRSTRLEN];
    uint16_t port;
};

static struct peer peer_of(const ngtcp2_sockaddr_union *address)
{
    bool is_v4 = address->sa.sa_family == AF_INET;
    struct peer peer = {.port = ntohs(is_v4 ? address->in.sin_port : address->in6.sin6_port)};
    inet_ntop(address->sa.sa_family, is_v4 ? (const void *)&address->in.sin_addr : &address->in6.sin6_addr,
              peer.address, sizeof peer.address);
    return peer;
}

static bool may_log(struct transport *transport)
{
    instant_t now = quic_clock();
    if (now < transport->next_log_at)
        return false;
    transport->next_log_at = now + LOG_INTERVAL;
    return true;
}

static void on_ready(struct quic_connection *connection)
{
    struct quic_listener *listener = connection->owner;
    struct quic_path path = quic_connection_path(connection);
    struct peer peer = peer_of(&path.remote);
    struct quic_client *client = client_new(listener->transport, connection);
    if (!client)
        return;
    client->client = mosquitto_transport_accept(listener->mosquittos, client, client->fd, peer.address, peer.port);
    if (!client->client) {
        client_let_go(client);
        quic_connection_fail(connection, "the broker takes no more connections, or none from this address");
    }
}

static void on_closed(struct quic_connection *connection)
{
    struct quic_listener *listener = connection->owner;
    if (connection->end == QUIC_CLOSED_HERE || connection->error.type == NGTCP2_CCERR_TYPE_RETRY ||
        connection->error.type == NGTCP2_CCERR_TYPE_DROP_CONN || !may_log(listener->transport))
        return;
    struct quic_path path = quic_connection_path(connection);
    struct peer peer = peer_of(&path.remote);
    lanes_log(MOSQ_LOG_NOTICE, "A QUIC connection from %s:%d failed: %s.", peer.address, peer.port,
              quic_connection_reason(connection));
}

static void on_readable(struct mosquitto_watch *watch)
{
    struct listener_socket *own = container_of(watch, struct listener_socket, watch);
    struct quic_listener *listener = own->socket.server->owner;
    transport_read_socket(listener->transport, &own->socket);
    if (listener->server.counters.refusals > listener->logged_refusals && may_log(listener->transport)) {
        lanes_log(MOSQ_LOG_WARNING, "memory_budget has no room for more QUIC connections: %" PRIu64 " refused.",
                  listener->server.counters.refusals - listener->logged_refusals);
        listener->logged_refusals = listener->server.counters.refusals;
    }
}

static struct quic_tls *load_tls(const struct mosquitto_endpoint *endpoint)
{
    char error[QUIC_REASON_SIZE];
    const struct quic_tls_settings settings = {
        .certfile = endpoint->certfile,
        .keyfile = endpoint->keyfile,
        .cafile = endpoint->cafile,
        .capath = endpoint->capath,
        .crlfile = endpoint->crlfile,
        .ciphers = endpoint->ciphers,
        .verify_peer = endpoint->require_certificate,
        .ignore_dates = endpoint->ignore_dates,
    };
    struct quic_tls *tls = quic_tls_load(&settings, error);
    if (!tls)
        lanes_log(MOSQ_LOG_ERR, "The QUIC listener on port %d: %s", endpoint->port, error);
    return tls;
}

static struct quic_listener *listener_new(struct transport *transport, const struct mosquitto_endpoint *endpoint,
                                          const struct quic_socket *first)
{
    static const struct quic_events events = {.ready = on_ready, .closed = on_closed};
    struct quic_tls *tls = load_tls(endpoint);
    struct quic_listener *listener = tls ? malloc(sizeof *listener) : NULL;
    if (listener) {
        *listener = (struct quic_listener){
            .transport = transport,
            .mosquittos = endpoint->listener,
            .server = {.context = &transport->driver.context, .events = &events, .owner = listener},
        };
        LL_PREPEND(transport->listeners, listener);
        char machine[HOST_NAME_MAX + 1] = "", identity[sizeof machine + INET6_ADDRSTRLEN + 32];
        struct peer local = peer_of(&first->local);
        (void)gethostname(machine, sizeof machine - 1);
        (void)snprintf(identity, sizeof identity, "stateless reset %s %s %d", machine, local.address, local.port);
        if (!quic_server_start(&listener->server, tls, identity))
            listener = NULL;
    }
    quic_tls_release(tls);
    return listener;
}

static int add_socket(struct transport *transport, struct quic_listener *listener,
                      const struct mosquitto_endpoint *endpoint, int fd)
{
    struct listener_socket *own = calloc(1, sizeof *own);
    int copy = own ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    bool adopted = copy >= 0 && quic_socket_adopt(&own->socket, copy);
    if (!adopted)
        lanes_log(MOSQ_LOG_ERR, "Cannot set up the QUIC listener on port %d: %s.", endpoint->port, strerror(errno));
    if (adopted && !listener)
        listener = listener_new(transport, endpoint, &own->socket);
    if (!adopted || !listener) {
        if (copy >= 0)
            close(copy);
        free(own);
        return MOSQ_ERR_UNKNOWN;
    }
    own->watch.ready = on_readable;
    own->socket.server = &listener->server;
    own->mosquittos_fd = fd;
    LL_APPEND(listener->sockets, own);
    return mosquitto_watch(fd, EPOLLIN, &own->watch);
}

int listener_open(void *lanes, const struct mosquitto_endpoint *endpoint, int fd)
{
    struct transport *transport = ((struct lanes *)lanes)->transport;
    struct quic_listener *listener;
    struct listener_socket *known = NULL;
    LL_SEARCH_SCALAR(transport->listeners, listener, mosquittos, endpoint->listener);
    if (listener)
        LL_SEARCH_SCALAR(listener->sockets, known, mosquittos_fd, fd);
    if (!known)
        return add_socket(transport, listener, endpoint, fd);
    if (known != listener->sockets)
        return MOSQ_ERR_SUCCESS;
    /* A reload. If its files will not do, the earlier ones stay in force. */
    struct quic_tls *tls = load_tls(endpoint);
    if (!tls)
        return MOSQ_ERR_TLS;
    quic_server_set_tls(&listener->server, tls);
    quic_tls_release(tls);
    return MOSQ_ERR_SUCCESS;
}

void listeners_close(struct transport *transport)
{
    struct quic_listener *listener;
    LL_FOREACH(transport->listeners, listener)
    quic_server_close_all(&listener->server);
    while (transport->driver.woken)
        quic_driver_flush(&transport->driver);
    while ((listener = transport->listeners)) {
        transport->listeners = listener->next;
        for (struct listener_socket *own; (own = listener->sockets);) {
            listener->sockets = own->next;
            close(own->socket.fd);
            free(own);
        }
        quic_server_stop(&listener->server);
        free(listener);
    }
}

struct transport_figures transport_figures(const struct transport *transport)
{
    const struct quic_pool *pool = &transport->driver.context.pool;
    struct transport_figures sum = {.memory_bytes = pool->bytes[QUIC_STATE] + pool->bytes[QUIC_BUFFER]};
    for (const struct quic_listener *listener = transport->listeners; listener; listener = listener->next) {
        const struct quic_server *server = &listener->server;
        sum.connections += server->established_count;
        sum.handshaking += server->handshake_count;
        sum.failed_handshakes += server->counters.failed_handshakes;
        sum.retries += server->counters.retries;
        sum.refusals += server->counters.refusals;
    }
    return sum;
}
