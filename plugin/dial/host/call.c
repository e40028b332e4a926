#include <errno.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <utlist.h>

#include "dial/host/dial.h"
#include "tariff/host/tariff.h"

/* Three attempts, and a satellite's round trip for the last. */
#define FIRST_ANSWER_TIME (4500 * MILLISECOND)
/* With this, so many round trips of silence end a connection. */
#define SILENCE_TIME (5 * SECOND)
#define SILENCE_ROUND_TRIPS 8
/* Many NATs forget a UDP flow after 30 s, and the far end could then not reach us. */
#define KEEP_OPEN_INTERVAL (25 * SECOND)

#define IPV4_UDP_HEADER_BYTES 28
#define IPV6_UDP_HEADER_BYTES 48

static struct call *call_of(const struct quic_connection *connection)
{
    return container_of(quic_connection_path(connection).socket, struct call, socket);
}

static void end(struct call *call, enum call_end how, const char *reason)
{
    line_call_ended(call->line, how, reason);
    /* Otherwise the line has the bridge dial again, which closes it. */
    if (how == CALL_CLOSED)
        quic_connection_close(call->connection, 0);
}

static bool is_same_host(const ngtcp2_sockaddr_union *a, const ngtcp2_sockaddr_union *b)
{
    return a->sa.sa_family == AF_INET ? a->in.sin_addr.s_addr == b->in.sin_addr.s_addr
                                      : IN6_ARE_ADDR_EQUAL(&a->in6.sin6_addr, &b->in6.sin6_addr);
}

static void close_socket(struct call *call)
{
    mosquitto_watch(call->socket.fd, 0, &call->watch);
    close(call->socket.fd);
}

/* Moves to the address that routing would choose now. While there is none, it stays. */
static void follow_route(struct call *call)
{
    struct quic_connection *connection = call->connection;
    struct quic_path now = quic_connection_path(connection), path;
    struct quic_socket fresh = {.connection = connection};
    if (!call->line || call->line->from.sa.sa_family || !quic_socket_dial(&fresh, &now.remote.sa, NULL, &path))
        return;
    path.socket = &call->socket;
    bool has_moved = !is_same_host(&path.local, &now.local);
    if (!has_moved || !quic_connection_migrate(connection, &path, quic_clock())) {
        close(fresh.fd);
        if (has_moved)
            end(call, CALL_STRANDED, "its address has changed");
        return;
    }
    close_socket(call);
    call->socket = fresh;
    call->unanswered_since = 0;
    mosquitto_watch(call->socket.fd, EPOLLIN, &call->watch);
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has a new address, and keeps its QUIC connection.", line_name(call->line));
}

static void routes_changed(struct mosquitto_watch *watch)
{
    struct dialler *dialler = container_of(watch, struct dialler, routes_watch);
    /* Only that something has changed matters. What is left wakes the loop again. */
    for (int i = 0; i < 256 && recv(dialler->routes_fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0; i++)
        continue;
    for (struct call *call = dialler->calls; call; call = call->next)
        follow_route(call);
}

/* Without this a change is noticed all the same, when the next packet is refused or goes unanswered. */
static void watch_routes(struct dialler *dialler)
{
    struct sockaddr_nl groups = {
        .nl_family = AF_NETLINK,
        .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE,
    };
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    dialler->routes_watch.ready = routes_changed;
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&groups, sizeof groups) || mosquitto_watch(fd, EPOLLIN, &dialler->routes_watch))) {
        close(fd);
        fd = -1;
    }
    dialler->routes_fd = fd;
}

static void review(struct timer *timer)
{
    struct call *call = container_of(timer, struct call, timer);
    struct quic_connection *connection = call->connection;
    struct quic_figures figures = quic_connection_figures(connection);
    int error = call->socket.error;
    call->socket.error = 0;
    if (!call->line)
        return;
    instant_t due = NEVER;
    if (figures.received_packets == 0)
        due = connection->began_at + FIRST_ANSWER_TIME;
    else if (connection->ready && call->unanswered_since)
        due = later(call->unanswered_since, connection->heard_at) + SILENCE_TIME +
              SILENCE_ROUND_TRIPS * figures.round_trip;
    /* Anyone can forge a refusal, so it counts only while the far end is silent. */
    if (error == ECONNREFUSED && due != NEVER)
        end(call, connection->ready ? CALL_CLOSED : CALL_REFUSED, "nothing listens on that UDP port");
    else if (error && figures.received_packets == 0 && error != EAGAIN && error != EMSGSIZE)
        end(call, CALL_REFUSED, strerror(error));
    else if (due <= call->lanes->now)
        end(call, CALL_SILENT, "UDP gets no answer");
    else
        timer_set(&call->lanes->timers, timer, due);
    if (call->line && (error || call->unanswered_since))
        follow_route(call);
}

static void review_soon(struct call *call)
{
    timer_set(&call->lanes->timers, &call->timer, call->lanes->now);
}

static void on_sent(struct quic_connection *connection)
{
    struct call *call = call_of(connection);
    size_t timeouts = quic_connection_figures(connection).timeouts;
    if (timeouts > call->timeouts || call->socket.error)
        review_soon(call);
    call->timeouts = timeouts;
    if (timeouts == 0 || !call->unanswered_since)
        call->unanswered_since = timeouts ? connection->now : 0;
}

static void on_ready(struct quic_connection *connection)
{
    struct call *call = call_of(connection);
    call->ready_at = connection->now;
    if (call->line)
        line_ready(call->line);
}

static void on_ticket(struct quic_connection *connection, const uint8_t *bytes, size_t length)
{
    if (call_of(connection)->line)
        line_keep_ticket(call_of(connection)->line, bytes, length);
}

/* The bridge's own connection is counted like any socket. */
static void count_probe(const struct call *call)
{
    struct session *session = call->line ? session_by_id(call->line->client_id) : NULL;
    struct quic_figures figures = quic_connection_figures(call->connection);
    uint64_t header_bytes = call->socket.local.sa.sa_family == AF_INET ? IPV4_UDP_HEADER_BYTES : IPV6_UDP_HEADER_BYTES;
    uint64_t bytes =
        figures.sent_bytes + figures.received_bytes + header_bytes * (figures.sent_packets + figures.received_packets);
    /* As received, it counts for the quota and leaves the rate alone. */
    struct traffic traffic = {.received_bytes = bytes, .has_unsent = true};
    if (session && session->tap)
        tap_count(session->tap, &traffic);
}

static void on_closed(struct quic_connection *connection)
{
    struct call *call = call_of(connection);
    enum call_end how = connection->ready ? CALL_CLOSED : connection->end == QUIC_TIMED_OUT ? CALL_SILENT : CALL_FAILED;
    if (call->line)
        line_call_ended(call->line, connection->end == QUIC_CLOSED_HERE ? CALL_CLOSED : how,
                        quic_connection_reason(connection));
    close_socket(call);
    timer_cancel(&call->lanes->timers, &call->timer);
    DL_DELETE(call->lanes->dialler->calls, call);
    free(call);
}

static const struct quic_events events = {.ready = on_ready, .sent = on_sent, .ticket = on_ticket, .closed = on_closed};

static void on_readable(struct mosquitto_watch *watch)
{
    struct call *call = container_of(watch, struct call, watch);
    transport_read_socket(call->lanes->transport, &call->socket);
    if (call->socket.error)
        review_soon(call);
}

struct call *call_begin(struct dial_line *line, bool is_probe)
{
    struct lanes *lanes = line->lanes;
    struct quic_dial dial = {line->tls, line->host, line->ticket, line->ticket_bytes,
                             .ping_interval = KEEP_OPEN_INTERVAL};
    struct quic_path path;
    struct call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = (struct call){lanes, line, .watch.ready = on_readable, .is_probe = is_probe, .timer.fire = review};
    if (!quic_socket_dial(&call->socket, &line->addresses[line->address].sa,
                          line->from.sa.sa_family ? &line->from.sa : NULL, &path)) {
        free(call);
        return NULL;
    }
    if (mosquitto_watch(call->socket.fd, EPOLLIN, &call->watch) ||
        !(call->connection = quic_connect(&lanes->transport->driver.context, &dial, &path, quic_clock()))) {
        close_socket(call);
        free(call);
        errno = ENOMEM;
        return NULL;
    }
    call->socket.connection = call->connection;
    call->connection->events = &events;
    DL_APPEND(lanes->dialler->calls, call);
    if (!lanes->dialler->routes_fd)
        watch_routes(lanes->dialler);
    review_soon(call);
    return call;
}

struct quic_client *call_attach(struct call *call, struct mosquitto *bridge)
{
    struct quic_client *client = quic_client_attach(call->lanes->transport, call->connection, bridge);
    if (client)
        client->guest.events = &events;
    call->is_probe = !client;
    return client;
}

void call_abandon(struct call *call)
{
    if (call->is_probe) {
        count_probe(call);
        quic_connection_close(call->connection, 0);
    }
    call->line->call = NULL;
    call->line = NULL;
}

void calls_close_all(struct dialler *dialler)
{
    for (struct call *call = dialler->calls; call; call = call->next)
        quic_connection_close(call->connection, 0);
    while (dialler->calls)
        quic_driver_flush(&dialler->lanes->transport->driver);
    if (dialler->routes_fd > 0)
        close(dialler->routes_fd);
}
