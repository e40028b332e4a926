/* What the files of this folder share. */
#pragma once

#include "transport/host/transport.h"

/* One bidirectional stream's MQTT packets. */
struct channel {
    struct quic_client *client;
    struct channel *prev, *next;
    struct quic_stream *stream; /* NULL once it has closed; or, for a bridge, until the handshake is done */
    int64_t id;

    struct byte_queue in;
    struct scan scan;
    bool ended; /* No more will come */

    struct outgoing *waiting; /* Not yet all written to the stream */
    struct outgoing *unacked; /* PUBLISH packets that are, for the order rules */
    uint64_t written_bytes;
    uint64_t waiting_cost;
};

/* client.c */
struct quic_client *client_new(struct transport *transport, struct quic_connection *connection);
void client_let_go(void *context);
/* Closes the connection, and has Mosquitto find it lost. */
void client_fail(struct quic_client *client, const char *reason);
void client_free_finished(struct transport *transport);
/* NULL if the stream has gone. */
struct channel *client_channel(const struct quic_client *client, int64_t id);

static inline bool has_several_streams(const struct quic_client *client)
{
    return client->channels->next != NULL;
}

/* No PUBLISH may start while an earlier one may have been lost with its stream. */
static inline bool may_have_missed(const struct quic_client *client)
{
    return client->missed || client->routes.doubts > 0;
}

/* as_socket.c */
extern const struct stand_in_calls client_as_socket;

/* inbound.c */
void inbound_data(struct quic_stream *stream, const uint8_t *bytes, size_t length);
void inbound_ended(struct quic_stream *stream, bool reset);
/* Mosquitto may have something to read. */
void inbound_notify(struct quic_client *client);
void inbound_serve(struct transport *transport);
ssize_t inbound_read(void *context, void *bytes, size_t count);
bool inbound_has_unread(const struct quic_client *client);

/* outbound.c */
int outbound_send(void *context, const uint8_t *bytes, uint32_t count, struct mosquitto_base_msg *message);
bool outbound_drained(void *context);
void outbound_refill(struct quic_stream *stream);
void outbound_sent(struct quic_client *client);
/* Writes what can be written at once and is short, and lets go of the rest. */
void outbound_close(struct channel *channel);
/* Returns whether any of it had not been written. */
bool outbound_discard(struct channel *channel);

/* listener.c */
int listener_open(void *lanes, const struct mosquitto_endpoint *endpoint, int fd);
void listeners_close(struct transport *transport);
