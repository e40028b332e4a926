#include "transport.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <string.h>
#include <unistd.h>

SSL_CTX *transport_tls_context(const char *ca_path)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !SSL_CTX_load_verify_locations(context, ca_path, NULL) || !quic_links_start(ca_path))
        die("cannot load the certificate %s", ca_path);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    return context;
}

static struct sockaddr_in socket_address(const char *text, uint16_t port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
        die("%s is not an IPv4 address", text);
    return address;
}

void transport_open(struct transport *transport, const struct endpoint *endpoint)
{
    /* A socket stays in the namespace where it was made, so one process can play every host. */
    enter_namespace(endpoint->namespace_path);
    struct sockaddr_in source = socket_address(endpoint->source_address, 0);
    struct sockaddr_in target = socket_address(endpoint->address, endpoint->port);
    if (endpoint->quic) {
        transport->quic = quic_link_open((struct sockaddr *)&source, (struct sockaddr *)&target);
        if (!transport->quic)
            die("cannot connect to %s: %m", endpoint->address);
        transport->phase = TRANSPORT_TLS;
        transport->fd = quic_link_fd(transport->quic);
        return;
    }
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0)
        die("cannot open a socket: %m");
    int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
    if (bind(fd, (struct sockaddr *)&source, sizeof source) < 0)
        die("cannot send from %s: %m", endpoint->source_address);
    if (connect(fd, (struct sockaddr *)&target, sizeof target) < 0 && errno != EINPROGRESS && errno != ECONNREFUSED)
        die("cannot connect to %s: %m", endpoint->address);

    transport->phase = TRANSPORT_TCP;
    transport->fd = fd;
    transport->websockets = endpoint->websockets;
    if (endpoint->tls) {
        transport->tls = SSL_new(endpoint->tls);
        if (!transport->tls || !SSL_set_fd(transport->tls, fd))
            die("cannot start TLS");
    }
}

static bool tls_would_block(const struct transport *transport, int result)
{
    int error = SSL_get_error(transport->tls, result);
    ERR_clear_error();
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static ssize_t read_stream(struct transport *transport, uint8_t *bytes, size_t capacity)
{
    if (transport->quic) {
        bool ended = !transport_has_unread(transport) && quic_link_receive(transport->quic) < 0;
        return ended ? -1 : (ssize_t)quic_link_read(transport->quic, bytes, capacity);
    }
    if (!transport->tls) {
        ssize_t length = read(transport->fd, bytes, capacity);
        if (length > 0)
            return length;
        return length < 0 && errno == EAGAIN ? 0 : -1;
    }
    /* Always leave room for a whole record: epoll cannot see what OpenSSL would keep back. */
    size_t total = 0;
    while (capacity - total >= SSL3_RT_MAX_PLAIN_LENGTH) {
        int length = SSL_read(transport->tls, bytes + total, SSL3_RT_MAX_PLAIN_LENGTH);
        if (length <= 0)
            return tls_would_block(transport, length) || total ? (ssize_t)total : -1;
        total += (size_t)length;
    }
    return (ssize_t)total;
}

static uint8_t *make_room(struct transport *transport, size_t length)
{
    if (transport->out_length + length > transport->out_capacity && transport->out_written) {
        transport->out_length = transport_unsent_bytes(transport);
        memmove(transport->out, transport->out + transport->out_written, transport->out_length);
        transport->out_written = 0;
    }
    if (transport->out_length + length > transport->out_capacity) {
        transport->out_capacity = 2 * transport->out_length + length;
        transport->out = reallocate(transport->out, transport->out_capacity);
    }
    return transport->out + transport->out_length;
}

static bool finish_upgrade(struct transport *transport)
{
    uint8_t response[SSL3_RT_MAX_PLAIN_LENGTH];
    ssize_t length = transport_flush(transport) ? read_stream(transport, response, sizeof response) : -1;
    int result = length < 0 ? -1 : websocket_read_response(&transport->websocket, response, (size_t)length);
    if (result > 0)
        transport->phase = TRANSPORT_OPEN;
    return result >= 0;
}

bool transport_handshake(struct transport *transport)
{
    if (transport->quic) {
        int result = quic_link_receive(transport->quic);
        transport->phase = result > 0 ? TRANSPORT_OPEN : TRANSPORT_TLS;
        return result >= 0;
    }
    if (transport->phase == TRANSPORT_TCP) {
        struct sockaddr_in peer;
        socklen_t size = sizeof peer;
        if (getpeername(transport->fd, (struct sockaddr *)&peer, &size) < 0)
            return false;
        transport->phase = TRANSPORT_TLS;
    }
    if (transport->phase == TRANSPORT_TLS) {
        int result = transport->tls ? SSL_connect(transport->tls) : 1;
        if (result != 1)
            return tls_would_block(transport, result);
        transport->phase = transport->websockets ? TRANSPORT_UPGRADE : TRANSPORT_OPEN;
        if (transport->websockets) {
            size_t length = strlen(websocket_request);
            memcpy(make_room(transport, length + 1), websocket_request, length + 1);
            transport->out_length += length;
        }
    }
    return transport->phase == TRANSPORT_OPEN || finish_upgrade(transport);
}

uint8_t *transport_reserve(struct transport *transport, size_t length)
{
    uint8_t *out = make_room(transport, WEBSOCKET_HEADER_MAX_BYTES + length);
    if (transport->websockets)
        transport->out_length += websocket_write_header(out, length);
    return transport->out + transport->out_length;
}

void transport_commit(struct transport *transport, size_t length)
{
    if (transport->websockets)
        websocket_mask(transport->out + transport->out_length, length);
    transport->out_length += length;
}

bool transport_flush(struct transport *transport)
{
    while (transport_unsent_bytes(transport)) {
        const uint8_t *bytes = transport->out + transport->out_written;
        size_t length = transport_unsent_bytes(transport);
        ssize_t written = transport->quic  ? quic_link_write(transport->quic, bytes, length)
                          : transport->tls ? SSL_write(transport->tls, bytes, (int)length)
                                           : write(transport->fd, bytes, length);
        if (written <= 0 && transport->quic)
            return written == 0;
        if (written <= 0)
            return transport->tls ? tls_would_block(transport, (int)written) : errno == EAGAIN;
        transport->out_written += (size_t)written;
    }
    transport->out_written = transport->out_length = 0;
    return true;
}

ssize_t transport_read(struct transport *transport, uint8_t *bytes, size_t capacity)
{
    ssize_t length = read_stream(transport, bytes, capacity);
    if (length <= 0 || !transport->websockets)
        return length;
    return (ssize_t)websocket_unframe(&transport->websocket, bytes, (size_t)length);
}

void transport_close(struct transport *transport)
{
    SSL_free(transport->tls);
    if (transport->quic)
        quic_link_close(transport->quic);
    else
        close(transport->fd);
    *transport = (struct transport){.out = transport->out, .out_capacity = transport->out_capacity};
}
