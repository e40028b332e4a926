#include "quic/tls.h"

#include <dirent.h>
#include <fnmatch.h>
#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* RFC 9001 allows neither earlier versions nor the messages that imitate them. */
#define PRIORITY_START "%DISABLE_TLS13_COMPAT_MODE:NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL"
#define USUAL_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define MOST_ALPN_BYTES 255
#define LONGEST_CHAIN 16
#define PEM GNUTLS_X509_FMT_PEM
/* The names that `openssl rehash` gives to certificates. */
#define HEX "[0-9a-f]"
#define HASHED_NAME HEX HEX HEX HEX HEX HEX HEX HEX ".[0-9]*"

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
    gnutls_x509_crl_t *crls;
    unsigned crl_count;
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

/* A file that is empty, as while it is being written, is no error to GnuTLS. */
static int at_least_one(int count)
{
    return count == 0 ? GNUTLS_E_NO_CERTIFICATE_FOUND : count;
}

/* As OpenSSL does, this trusts only what has a hashed name. */
static int load_capath(gnutls_certificate_credentials_t to, const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return GNUTLS_E_FILE_ERROR;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (fnmatch(HASHED_NAME, entry->d_name, 0) == 0 &&
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) < (int)sizeof path)
            gnutls_certificate_set_x509_trust_file(to, path, PEM);
    }
    closedir(listing);
    return 0;
}

static int load_crls(struct quic_tls *tls, const char *path)
{
    gnutls_datum_t text;
    gnutls_x509_crl_t *crls;
    unsigned count;
    int result = gnutls_load_file(path, &text);
    if (result < 0)
        return result;
    result = gnutls_x509_crl_list_import2(&crls, &count, &text, PEM, 0);
    if (result >= 0) {
        tls->crls = crls;
        tls->crl_count = count;
        result = at_least_one(gnutls_certificate_set_x509_crl_mem(tls->credentials, &text, PEM));
    }
    gnutls_free(text.data);
    return result;
}

/* As OpenSSL does, this sends a lone certificate with its issuers from cafile or capath. The root is of no use. */
static int set_chain(gnutls_certificate_credentials_t to, gnutls_x509_crt_t lone, gnutls_x509_privkey_t key)
{
    gnutls_x509_crt_t chain[LONGEST_CHAIN] = {lone};
    int length = 1;
    while (length < LONGEST_CHAIN && gnutls_certificate_get_issuer(to, chain[length - 1], &chain[length], 0) == 0 &&
           !gnutls_x509_crt_check_issuer(chain[length], chain[length]))
        length++;
    return gnutls_certificate_set_x509_key(to, chain, length, key);
}

static int load_key(gnutls_x509_privkey_t key, const char *path)
{
    gnutls_datum_t text;
    int result = gnutls_load_file(path, &text);
    if (result < 0)
        return result;
    result = gnutls_x509_privkey_import2(key, &text, PEM, NULL, GNUTLS_PKCS_PLAIN);
    gnutls_memset(text.data, 0, text.size);
    gnutls_free(text.data);
    return result;
}

static int load_identity(gnutls_certificate_credentials_t to, const char *certfile, const char *keyfile)
{
    gnutls_datum_t text = {0};
    gnutls_x509_crt_t lone;
    unsigned count = 1;
    bool is_lone =
        gnutls_load_file(certfile, &text) == 0 &&
        gnutls_x509_crt_list_import(&lone, &count, &text, PEM, GNUTLS_X509_CRT_LIST_IMPORT_FAIL_IF_EXCEED) == 1;
    gnutls_free(text.data);
    if (!is_lone)
        return gnutls_certificate_set_x509_key_file(to, certfile, keyfile, PEM);
    gnutls_x509_privkey_t key = NULL;
    int result = gnutls_x509_privkey_init(&key);
    result = result < 0 ? result : load_key(key, keyfile);
    result = result < 0 ? result : set_chain(to, lone, key);
    gnutls_x509_privkey_deinit(key);
    gnutls_x509_crt_deinit(lone);
    return result;
}

static bool load_files(struct quic_tls *tls, const struct quic_tls_settings *from, char error[QUIC_REASON_SIZE])
{
    gnutls_certificate_credentials_t to = tls->credentials;
    return (!from->cafile || loaded(at_least_one(gnutls_certificate_set_x509_trust_file(to, from->cafile, PEM)),
                                    "cafile", from->cafile, error)) &&
           (!from->capath || loaded(load_capath(to, from->capath), "capath", from->capath, error)) &&
           (!from->system_cas ||
            loaded(gnutls_certificate_set_x509_system_trust(to), "the system's", "certificates", error)) &&
           (!from->crlfile || loaded(load_crls(tls, from->crlfile), "crlfile", from->crlfile, error)) &&
           (!from->certfile || !from->keyfile ||
            loaded(load_identity(to, from->certfile, from->keyfile), "the certificate, or the key of,", from->certfile,
                   error));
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
        !load_files(tls, settings, error)) {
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
    for (unsigned i = 0; i < tls->crl_count; i++)
        gnutls_x509_crl_deinit(tls->crls[i]);
    gnutls_free(tls->crls);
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

static bool is_current(gnutls_x509_crl_t crl)
{
    unsigned status = 0;
    return gnutls_x509_crl_verify(crl, NULL, 0, 0, &status) == 0 &&
           !(status & (GNUTLS_CERT_REVOCATION_DATA_SUPERSEDED | GNUTLS_CERT_REVOCATION_DATA_ISSUED_IN_FUTURE));
}

/* GnuTLS takes a certificate about which it has no list, or an outdated one. OpenSSL, and so a TLS listener, does not.
 */
static bool has_current_crl(const struct quic_tls *tls, gnutls_session_t session)
{
    unsigned count = 0;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    gnutls_x509_crt_t certificate = NULL;
    gnutls_datum_t issuer = {0};
    bool found = false;
    bool known = chain && gnutls_x509_crt_init(&certificate) == 0 &&
                 gnutls_x509_crt_import(certificate, chain, GNUTLS_X509_FMT_DER) == 0 &&
                 gnutls_x509_crt_get_raw_issuer_dn(certificate, &issuer) == 0;
    for (unsigned i = 0; known && !found && i < tls->crl_count; i++) {
        gnutls_datum_t author = {0};
        found = gnutls_x509_crl_get_raw_issuer_dn(tls->crls[i], &author) == 0 && author.size == issuer.size &&
                memcmp(author.data, issuer.data, issuer.size) == 0 && is_current(tls->crls[i]);
        gnutls_free(author.data);
    }
    gnutls_free(issuer.data);
    gnutls_x509_crt_deinit(certificate);
    return found;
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
    if (result == 0 && status == 0) {
        (void)snprintf(error, QUIC_REASON_SIZE, "crlfile has no current list from the issuer of its certificate");
        return tls->crl_count == 0 || has_current_crl(tls, session);
    }
    gnutls_datum_t text = {0};
    if (result == 0)
        result = gnutls_certificate_verification_status_print(status, GNUTLS_CRT_X509, &text, 0);
    (void)snprintf(error, QUIC_REASON_SIZE, "%s", result < 0 ? gnutls_strerror(result) : (const char *)text.data);
    gnutls_free(text.data);
    return false;
}
