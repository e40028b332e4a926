/* A non-blocking byte stream to a broker: TCP, with or without TLS, with or without WebSockets; or QUIC. */
#pragma once

#include "quic.h"
#include "websocket.h"

#include <openssl/ssl.h>
#include <sys/types.h>

struct endpoint {
    const char *namespace_path;
    const char *source_address;
    const char *address;
    uint16_t port;
    SSL_CTX *tls; /* NULL for none */
    bool websockets, quic;
};

enum transport_phase {
    TRANSPORT_CLOSED,
    TRANSPORT_TCP,
    TRANSPORT_TLS,
    TRANSPORT_UPGRADE,
    TRANSPORT_OPEN,
};

struct transport {
    enum transport_phase phase;
    int fd;
    SSL *tls;
    struct quic_link *quic;
    bool websockets;
    struct websocket websocket;
    uint8_t *out;
    size_t out_written, out_length, out_capacity;
};

SSL_CTX *transport_tls_context(const char *ca_path);

/* Starts to connect. A failure shows in transport_handshake. */
void transport_open(struct transport *transport, const struct endpoint *endpoint);

/* Call at each event until the phase is TRANSPORT_OPEN. Returns false on failure. */
bool transport_handshake(struct transport *transport);

/* Room for one packet of exactly this length. Fill it, then call transport_commit. */
uint8_t *transport_reserve(struct transport *transport, size_t length);
void transport_commit(struct transport *transport, size_t length);

/* Writes what the socket will take. Returns false once the connection has ended. */
bool transport_flush(struct transport *transport);

/* Returns the bytes read, which may be none, or -1 once the connection has ended. */
ssize_t transport_read(struct transport *transport, uint8_t *bytes, size_t capacity);

void transport_close(struct transport *transport);

/* Whether it has read more than the last call returned, which epoll cannot see. */
static inline bool transport_has_unread(const struct transport *transport)
{
    return transport->quic && quic_link_has_unread(transport->quic);
}

static inline size_t transport_unsent_bytes(const struct transport *transport)
{
    return transport->out_length - transport->out_written;
}
