#include "quic.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "quic/host/driver.h"

/* The lab's clients are not short of memory. */
#define BUDGET_BYTES ((uint64_t)1 << 36)
/* Like a socket's buffer. */
#define UNSENT_BYTES 131072

struct quic_link {
    struct quic_socket socket;
    struct quic_stream *stream;
    struct quic_account account;
    struct byte_queue in;
};

static struct timers timers;
static struct quic_driver driver;
static struct quic_tls *tls;

bool quic_links_start(const char *ca_path)
{
    char error[QUIC_REASON_SIZE];
    quic_driver_init(&driver, &timers, BUDGET_BYTES);
    tls =
        quic_tls_load(&(struct quic_tls_settings){.cafile = ca_path, .verify_peer = true, .ignore_name = true}, error);
    return tls != NULL;
}

int64_t quic_links_turn_ns(void)
{
    timers_run(&timers, quic_clock());
    quic_driver_flush(&driver);
    return timers.heap.least ? timers.heap.least->key * 1000 : INT64_MAX;
}

static void on_data(struct quic_stream *stream, const uint8_t *bytes, size_t length)
{
    struct quic_link *link = stream->owner;
    if (byte_queue_add(&link->in, &link->account, bytes, length))
        quic_stream_consumed(stream, length);
    else
        quic_connection_fail(stream->connection, "out of memory");
}

static void on_ready(struct quic_connection *connection)
{
    static const struct quic_stream_events events = {.data = on_data};
    struct quic_link *link = connection->owner;
    link->stream = quic_stream_open(connection, false, 0);
    if (!link->stream) {
        quic_connection_fail(connection, "no stream");
        return;
    }
    link->stream->events = &events;
    link->stream->owner = link;
}

/* Shutting the socket down makes it readable, which is how the client hears. */
static void on_closed(struct quic_connection *connection)
{
    struct quic_link *link = connection->owner;
    link->socket.connection = NULL;
    link->stream = NULL;
    shutdown(link->socket.fd, SHUT_RDWR);
}

struct quic_link *quic_link_open(const struct sockaddr *source, const struct sockaddr *target)
{
    static const struct quic_events events = {.ready = on_ready, .closed = on_closed};
    struct quic_link *link = calloc(1, sizeof *link);
    struct quic_path path;
    if (!link || !quic_socket_dial(&link->socket, target, source, &path)) {
        free(link);
        return NULL;
    }
    link->account.pool = &driver.context.pool;
    link->socket.connection =
        quic_connect(&driver.context, &(struct quic_dial){.tls = tls, .host = "lab"}, &path, quic_clock());
    if (!link->socket.connection) {
        quic_link_close(link);
        return NULL;
    }
    link->socket.connection->events = &events;
    link->socket.connection->owner = link;
    return link;
}

int quic_link_fd(const struct quic_link *link)
{
    return link->socket.fd;
}

int quic_link_receive(struct quic_link *link)
{
    if (!link->socket.connection)
        return -1;
    quic_socket_read(&link->socket);
    return link->stream != NULL;
}

size_t quic_link_read(struct quic_link *link, uint8_t *bytes, size_t capacity)
{
    size_t length = byte_queue_peek(&link->in, bytes, capacity);
    byte_queue_drop(&link->in, &link->account, length);
    return length;
}

bool quic_link_has_unread(const struct quic_link *link)
{
    return link->in.length > 0;
}

ssize_t quic_link_write(struct quic_link *link, const uint8_t *bytes, size_t length)
{
    if (!link->stream)
        return -1;
    length = least(length, UNSENT_BYTES - least(link->stream->unsent_bytes, UNSENT_BYTES));
    return quic_stream_write(link->stream, bytes, length) ? (ssize_t)length : -1;
}

void quic_link_close(struct quic_link *link)
{
    if (link->socket.connection)
        quic_connection_close(link->socket.connection, 0);
    while (link->socket.connection)
        quic_driver_flush(&driver);
    byte_queue_drop(&link->in, &link->account, link->in.length);
    close(link->socket.fd);
    free(link);
}
