#include "quic/tls.h"

#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* RFC 9001 allows neither earlier versions nor the messages that imitate them. */
#define PRIORITY_START "%DISABLE_TLS13_COMPAT_MODE:NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL"
#define USUAL_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define MOST_ALPN_BYTES 255

static const struct {
    const char *openssl, *gnutls;
} ciphers[] = {
    {"TLS_AES_128_GCM_SHA256", "AES-128-GCM"},
    {"TLS_AES_256_GCM_SHA384", "AES-256-GCM"},
    {"TLS_CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"},
    {"TLS_AES_128_CCM_SHA256", "AES-128-CCM"},
};

struct quic_tls {
    size_t references;
    gnutls_certificate_credentials_t credentials;
    gnutls_priority_t priority;
    bool verify_peer, ignore_name;
    char alpn[MOST_ALPN_BYTES + 1];
};

static bool loaded(int result, const char *what, const char *name, char error[QUIC_REASON_SIZE])
{
    if (result < 0)
        (void)snprintf(error, QUIC_REASON_SIZE, "Cannot use %s %s: %s", what, name, gnutls_strerror(result));
    return result >= 0;
}

static bool load_ciphers(struct quic_tls *tls, const char *names, char error[QUIC_REASON_SIZE])
{
    char priority[200] = PRIORITY_START;
    size_t length = strlen(priority);
    for (size_t i = 0; i < sizeof ciphers / sizeof *ciphers; i++)
        if (strstr(names, ciphers[i].openssl))
            length += (size_t)snprintf(priority + length, sizeof priority - length, ":+%s", ciphers[i].gnutls);
    bool any = length > strlen(PRIORITY_START);
    return loaded(any ? gnutls_priority_init(&tls->priority, priority, NULL) : GNUTLS_E_NO_CIPHER_SUITES, "the ciphers",
                  names, error);
}

static bool load_files(gnutls_certificate_credentials_t to, const struct quic_tls_settings *from,
                       char error[QUIC_REASON_SIZE])
{
    const gnutls_x509_crt_fmt_t pem = GNUTLS_X509_FMT_PEM;
    return (!from->certfile || !from->keyfile ||
            loaded(gnutls_certificate_set_x509_key_file(to, from->certfile, from->keyfile, pem),
                   "the certificate, or the key of,", from->certfile, error)) &&
           (!from->cafile ||
            loaded(gnutls_certificate_set_x509_trust_file(to, from->cafile, pem), "cafile", from->cafile, error)) &&
           (!from->capath ||
            loaded(gnutls_certificate_set_x509_trust_dir(to, from->capath, pem), "capath", from->capath, error)) &&
           (!from->system_cas ||
            loaded(gnutls_certificate_set_x509_system_trust(to), "the system's", "certificates", error)) &&
           (!from->crlfile ||
            loaded(gnutls_certificate_set_x509_crl_file(to, from->crlfile, pem), "crlfile", from->crlfile, error));
}

struct quic_tls *quic_tls_load(const struct quic_tls_settings *settings, char error[QUIC_REASON_SIZE])
{
    struct quic_tls *tls = calloc(1, sizeof *tls);
    if (!tls || gnutls_certificate_allocate_credentials(&tls->credentials) < 0) {
        (void)snprintf(error, QUIC_REASON_SIZE, "Out of memory.");
        free(tls);
        return NULL;
    }
    tls->references = 1;
    tls->verify_peer = settings->verify_peer;
    tls->ignore_name = settings->ignore_name;
    (void)snprintf(tls->alpn, sizeof tls->alpn, "%s", settings->alpn ? settings->alpn : "mqtt");
    if (!load_ciphers(tls, settings->ciphers ? settings->ciphers : USUAL_CIPHERS, error) ||
        !load_files(tls->credentials, settings, error)) {
        quic_tls_release(tls);
        return NULL;
    }
    if (settings->ignore_dates)
        gnutls_certificate_set_verify_flags(tls->credentials, GNUTLS_VERIFY_DISABLE_TIME_CHECKS);
    return tls;
}

struct quic_tls *quic_tls_hold(struct quic_tls *tls)
{
    tls->references++;
    return tls;
}

void quic_tls_release(struct quic_tls *tls)
{
    if (!tls || --tls->references > 0)
        return;
    if (tls->priority)
        gnutls_priority_deinit(tls->priority);
    gnutls_certificate_free_credentials(tls->credentials);
    free(tls);
}

bool quic_tls_derive(const struct quic_tls *tls, const char *label, uint8_t secret[QUIC_SECRET_BYTES])
{
    gnutls_x509_privkey_t key;
    gnutls_datum_t der;
    if (gnutls_certificate_get_x509_key(tls->credentials, 0, &key) < 0)
        return false;
    int result = gnutls_x509_privkey_export2(key, GNUTLS_X509_FMT_DER, &der);
    gnutls_x509_privkey_deinit(key);
    if (result < 0)
        return false;
    result = gnutls_hmac_fast(GNUTLS_MAC_SHA256, der.data, der.size, label, strlen(label), secret);
    gnutls_memset(der.data, 0, der.size);
    gnutls_free(der.data);
    return result == 0;
}

/* RFC 6066 has no place for an address. */
static bool is_a_name(const char *host)
{
    return host && !strchr(host, ':') && host[strspn(host, "0123456789.")] != '\0';
}

gnutls_session_t quic_tls_session(const struct quic_tls *tls, const gnutls_datum_t *ticket_key, const char *host)
{
    gnutls_session_t session;
    const gnutls_datum_t alpn = {(unsigned char *)tls->alpn, (unsigned)strlen(tls->alpn)};
    if (gnutls_init(&session, ticket_key ? GNUTLS_SERVER | GNUTLS_NO_AUTO_SEND_TICKET : GNUTLS_CLIENT) < 0)
        return NULL;
    if (gnutls_priority_set(session, tls->priority) < 0 ||
        gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls->credentials) < 0 ||
        gnutls_alpn_set_protocols(session, &alpn, 1, GNUTLS_ALPN_MANDATORY) < 0 ||
        (ticket_key && gnutls_session_ticket_enable_server(session, ticket_key) < 0) ||
        (is_a_name(host) && gnutls_server_name_set(session, GNUTLS_NAME_DNS, host, strlen(host)) < 0)) {
        gnutls_deinit(session);
        return NULL;
    }
    gnutls_handshake_set_timeout(session, 0);
    if (ticket_key && tls->verify_peer)
        gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
    return session;
}

bool quic_tls_verify(const struct quic_tls *tls, gnutls_session_t session, const char *host,
                     char error[QUIC_REASON_SIZE])
{
    if (!tls->verify_peer)
        return true;
    gnutls_typed_vdata_st wanted[] = {
        {GNUTLS_DT_KEY_PURPOSE_OID, (unsigned char *)(host ? GNUTLS_KP_TLS_WWW_SERVER : GNUTLS_KP_TLS_WWW_CLIENT), 0},
        {GNUTLS_DT_DNS_HOSTNAME, (unsigned char *)host, 0},
    };
    unsigned status = 0;
    int result = gnutls_certificate_verify_peers(session, wanted, host && !tls->ignore_name ? 2 : 1, &status);
    if (result == 0 && status == 0)
        return true;
    gnutls_datum_t text = {0};
    if (result == 0)
        result = gnutls_certificate_verification_status_print(status, GNUTLS_CRT_X509, &text, 0);
    (void)snprintf(error, QUIC_REASON_SIZE, "%s", result < 0 ? gnutls_strerror(result) : (const char *)text.data);
    gnutls_free(text.data);
    return false;
}
