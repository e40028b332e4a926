/* TLS 1.3 for QUIC, from the files that Mosquitto's listeners and bridges name. There is no 0-RTT data. */
#pragma once

#include <gnutls/gnutls.h>
#include <stdbool.h>
#include <stdint.h>

#define QUIC_REASON_SIZE 200
#define QUIC_SECRET_BYTES 32

/* Any may be NULL. */
struct quic_tls_settings {
    const char *certfile, *keyfile, *cafile, *capath, *crlfile;
    const char *ciphers; /* OpenSSL's names, as in ciphers_tls1.3 */
    const char *alpn;    /* NULL is "mqtt" */
    bool system_cas;
    bool verify_peer;  /* For a server, a certificate is then required */
    bool ignore_name;  /* Of the server */
    bool ignore_dates; /* Of the peer's certificate */
};

/* Shared by connections. Each holds a reference, so that a reload leaves handshakes under way alone. */
struct quic_tls;

/* Returns NULL, with a sentence in `error`. */
struct quic_tls *quic_tls_load(const struct quic_tls_settings *settings, char error[QUIC_REASON_SIZE]);
struct quic_tls *quic_tls_hold(struct quic_tls *tls);
void quic_tls_release(struct quic_tls *tls);

/* A secret that is the same wherever and whenever the private key and `label` are. */
bool quic_tls_derive(const struct quic_tls *tls, const char *label, uint8_t secret[QUIC_SECRET_BYTES]);

/* A server's if `ticket_key` is given, or else a client's. Returns NULL on failure. */
gnutls_session_t quic_tls_session(const struct quic_tls *tls, const gnutls_datum_t *ticket_key, const char *host);
/* Whether the peer's certificate will do. `host` is NULL at a server. */
bool quic_tls_verify(const struct quic_tls *tls, gnutls_session_t session, const char *host,
                     char error[QUIC_REASON_SIZE]);
