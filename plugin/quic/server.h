/*
 * A listener's door: finds each datagram's connection, and decides who may begin one.
 *
 * An address that has not been validated is sent at most three times what it sent (ngtcp2 sees to that). While many
 * such handshakes are under way, a newcomer must first return a Retry token, which costs the server no memory.
 */
#pragma once

#include "quic/connection.h"

#define QUIC_MOST_UNVALIDATED 64
#define QUIC_MOST_HANDSHAKES 512

struct quic_server_counters {
    uint64_t failed_handshakes;
    uint64_t retries;
    uint64_t refusals; /* For want of memory */
};

struct quic_server {
    struct quic_context *context;
    const struct quic_events *events; /* Each new connection starts with these two */
    void *owner;

    /* Read only */
    struct quic_connection *handshaking, *established; /* The oldest first */
    size_t handshake_count, unvalidated_count, established_count;
    struct quic_server_counters counters;

    struct quic_tls *tls;
    gnutls_datum_t ticket_key;
    uint8_t token_secret[QUIC_SECRET_BYTES], reset_secret[QUIC_SECRET_BYTES];
    uint64_t hash_seed;
    struct quic_id *ids;
    instant_t resets_clear_at;
};

/* Set the first three members, and zero the rest. `identity` tells this listener from all others with its key, and
 * lets it reset the connections of its earlier runs. It takes its own reference to `tls`. */
bool quic_server_start(struct quic_server *server, struct quic_tls *tls, const char *identity);
/* For handshakes from now on. */
void quic_server_set_tls(struct quic_server *server, struct quic_tls *tls);
/* Asks each connection to close at once. */
void quic_server_close_all(struct quic_server *server);
/* Once they have all been freed. */
void quic_server_stop(struct quic_server *server);

/* Returns the length of a `reply` to send back, which is never longer than the datagram; or 0. */
size_t quic_server_receive(struct quic_server *server, const struct quic_path *path, const uint8_t *bytes,
                           size_t length, uint8_t reply[QUIC_PACKET_BYTES], instant_t now);
