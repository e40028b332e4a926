/*
 * MQTT over QUIC: a QUIC connection as one of Mosquitto's clients, whether a listener accepted it or a bridge dialled.
 *
 *     streams --> channel.in --> one byte stream of whole packets --> Mosquitto's read      (inbound.c)
 *     streams <-- channel.waiting <-- routes <-- whole packets, payloads by reference       (outbound.c)
 */
#pragma once

#include "quic/host/driver.h"
#include "session/host/session.h"
#include "session/host/stand_in.h"
#include "spool/reader.h"
#include "transport/figures.h"
#include "transport/routes.h"

struct quic_client;

struct transport {
    struct lanes *lanes;
    struct quic_driver driver;
    /* Makes a bridge's connection, and gives it to quic_client_attach(). Returns a Mosquitto error, which is
     * MOSQ_ERR_PLUGIN_DEFER to have TCP used. */
    int (*dial)(struct lanes *lanes, struct mosquitto *bridge, const struct mosquitto_endpoint *endpoint,
                struct quic_client **client);

    struct quic_listener *listeners;
    struct quic_client *readable; /* Something has come that Mosquitto has not been told of */
    instant_t serve_at;           /* When to tell it, if nothing else causes a turn */
    struct timer serve_timer;
    struct quic_client *finished;
    instant_t next_log_at;
};

/* Another feature's use of a client's connection. It hears the connection's events, where `stream` is about one-way
 * streams only, and finds itself as quic_client_in(connection)->guest.owner. */
struct quic_guest {
    const struct quic_events *events;
    void *owner;
};

struct quic_client {
    struct quic_guest guest;

    /* Read only */
    struct transport *transport;
    struct quic_connection *connection; /* NULL once it has closed */
    struct mosquitto *client;           /* NULL once Mosquitto has let go. With both gone, this is freed */

    struct quic_account account; /* What has come may outlive the connection */
    gnutls_datum_t certificate;
    struct stand_in stand_in;
    int fd;
    bool signalled; /* On `fd` */
    bool lost;      /* No more can come, or be understood */
    bool missed;    /* It stopped reading the first stream, or another that had more for it */
    bool greeted;   /* CONNACK has been sent, so data streams may be read */
    struct routes routes;
    struct channel *channels, *control;
    struct channel *inside; /* Mosquitto has read a part of this one's packet */
    int64_t read_from;      /* The stream of the packets that Mosquitto is handling */
    struct quic_client *prev, *next;
    struct quic_client *next_finished;

    uint64_t serial;        /* Of the latest packet to send */
    uint64_t waiting_bytes; /* In the channels */
    struct channel *refused_by;
    uint64_t drain_serial; /* If Mosquitto awaits a drain: `serial` when it first asked, plus one */
    struct reader reader;
    uint64_t copied_bytes;
    struct timer disk_timer, doubt_timer;
};

extern const struct module transport_module;

/* Makes a dialled connection, ready or not, the bridge's. Returns NULL if that fails, and has then closed it. */
struct quic_client *quic_client_attach(struct transport *transport, struct quic_connection *connection,
                                       struct mosquitto *bridge);
/* NULL unless the session is connected by QUIC. */
struct quic_client *quic_client_of(const struct session *session);

static inline struct quic_client *quic_client_in(const struct quic_connection *connection)
{
    return connection->owner;
}

/* Reads a socket that has datagrams, from its watch, and has Mosquitto handle what they bring. */
void transport_read_socket(struct transport *transport, struct quic_socket *socket);

struct transport_figures transport_figures(const struct transport *transport);
