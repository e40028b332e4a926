/* A connection's beginning, its handshake, what it receives, and its end. */
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <ngtcp2/ngtcp2_crypto_gnutls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/numbers.h"
#include "quic/private.h"

/* Allowances for what GnuTLS allocates itself: for a session, and for the keys that outlive it. */
#define SESSION_BYTES 24000
#define KEY_BYTES 6000
/* Windows grow to this many times their first size while the reader keeps up. */
#define WINDOW_GROWTH 8
/* A connection that is not being read keeps this much however short memory is. */
#define UNREAD_FLOOR_BYTES 16384
/* A datagram of up to this may be no more than an acknowledgement or a close. */
#define BRIEF_BYTES 128
/* A keepalive is counted in whole seconds. */
#define UNREAD_PING_INTERVAL SECOND
/* What Ethernet carries under IPv4. */
#define LONGEST_RECEIVED_BYTES 1472

static ngtcp2_addr address_view(const ngtcp2_sockaddr_union *address)
{
    return (ngtcp2_addr){(ngtcp2_sockaddr *)&address->sa,
                         address->sa.sa_family == NGTCP2_AF_INET ? sizeof address->in : sizeof address->in6};
}

ngtcp2_path quic_path_view(const struct quic_path *path)
{
    return (ngtcp2_path){address_view(&path->local), address_view(&path->remote), path->socket};
}

struct quic_path quic_path_copy(const ngtcp2_path *path)
{
    struct quic_path copy = {.socket = path->user_data};
    memcpy(&copy.local, path->local.addr, path->local.addrlen);
    memcpy(&copy.remote, path->remote.addr, path->remote.addrlen);
    return copy;
}

static void *on_realloc(void *memory, size_t bytes, void *account)
{
    return quic_reallocate(account, QUIC_STATE, memory, bytes);
}

static void *on_malloc(size_t bytes, void *account)
{
    return on_realloc(NULL, bytes, account);
}

static void *on_calloc(size_t count, size_t each_bytes, void *account)
{
    size_t bytes;
    void *memory = __builtin_mul_overflow(count, each_bytes, &bytes) ? NULL : on_malloc(bytes, account);
    return memory ? memset(memory, 0, bytes) : NULL;
}

static void on_free(void *memory, void *account)
{
    quic_release(account, QUIC_STATE, memory);
}

static void *copy_of(struct quic_connection *connection, const void *bytes, size_t length)
{
    void *copy = on_malloc(length, &connection->account);
    return copy ? memcpy(copy, bytes, length) : NULL;
}

static void set_reason(struct quic_connection *connection, const char *reason)
{
    if (connection->reason || !reason)
        return;
    /* It ends another's sentence. */
    size_t length = strlen(reason);
    while (length > 0 && strchr(". ", reason[length - 1]))
        length--;
    connection->reason = strndup(reason, length);
}

void quic_connection_end(struct quic_connection *connection, enum quic_end end, bool tell_peer, const char *reason)
{
    if (connection->end)
        return;
    connection->end = end;
    connection->owes_close = tell_peer;
    set_reason(connection, reason);
    quic_connection_wake(connection);
}

static void describe_code(char text[QUIC_REASON_SIZE], const char *start, const ngtcp2_ccerr *error)
{
    bool transport = error->type == NGTCP2_CCERR_TYPE_TRANSPORT;
    const char *alert = transport && error->error_code >> 8 == NGTCP2_CRYPTO_ERROR >> 8
                            ? gnutls_alert_get_name((gnutls_alert_description_t)(error->error_code & 0xFF))
                            : NULL;
    if (alert)
        (void)snprintf(text, QUIC_REASON_SIZE, "%s: %s", start, alert);
    else if (transport && error->error_code == NGTCP2_CONNECTION_REFUSED)
        (void)snprintf(text, QUIC_REASON_SIZE, "%s: it has no room", start);
    else
        (void)snprintf(text, QUIC_REASON_SIZE, "%s with code %" PRIu64, start, error->error_code);
}

void quic_connection_end_by_error(struct quic_connection *connection, int error)
{
    char text[QUIC_REASON_SIZE];
    if (connection->end)
        return;
    if (error == NGTCP2_ERR_DRAINING) {
        describe_code(text, "the peer closed the connection", ngtcp2_conn_get_ccerr2(connection->conn));
        quic_connection_end(connection, QUIC_CLOSED_BY_PEER, false, text);
    } else if (error == NGTCP2_ERR_IDLE_CLOSE || error == NGTCP2_ERR_HANDSHAKE_TIMEOUT) {
        quic_connection_end(connection, QUIC_TIMED_OUT, false,
                            connection->ready ? "nothing came for too long" : "the handshake timed out");
    } else if (error == NGTCP2_ERR_CRYPTO) {
        ngtcp2_ccerr_set_tls_alert(&connection->error, ngtcp2_conn_get_tls_alert2(connection->conn), NULL, 0);
        describe_code(text, "TLS failed", &connection->error);
        quic_connection_end(connection, QUIC_FAILED, true, text);
    } else {
        ngtcp2_ccerr_set_liberr(&connection->error, error, NULL, 0);
        bool silent =
            error == NGTCP2_ERR_DROP_CONN || error == NGTCP2_ERR_RETRY || error == NGTCP2_ERR_RECV_VERSION_NEGOTIATION;
        quic_connection_end(connection, QUIC_FAILED, !silent,
                            error == NGTCP2_ERR_NOMEM ? QUIC_NO_ROOM : ngtcp2_strerror(error));
    }
}

void quic_connection_fail(struct quic_connection *connection, const char *reason)
{
    if (connection->end)
        return;
    quic_connection_end(connection, QUIC_FAILED, true, reason);
    ngtcp2_ccerr_set_application_error(&connection->error, 1, (const uint8_t *)connection->reason,
                                       connection->reason ? strlen(connection->reason) : 0);
}

const char *quic_connection_reason(const struct quic_connection *connection)
{
    return connection->reason ? connection->reason : "it was closed";
}

void quic_connection_close(struct quic_connection *connection, instant_t deadline)
{
    connection->close_by = earlier(connection->close_by, deadline);
    quic_connection_wake(connection);
}

void quic_connection_wake(struct quic_connection *connection)
{
    connection->context->wake(connection->context, connection);
}

static ngtcp2_conn *conn_of(ngtcp2_crypto_conn_ref *reference)
{
    return ((struct quic_connection *)reference->user_data)->conn;
}

static struct quic_connection *connection_of(gnutls_session_t session)
{
    return ((ngtcp2_crypto_conn_ref *)gnutls_session_get_ptr(session))->user_data;
}

static int verify_peer(gnutls_session_t session)
{
    struct quic_connection *connection = connection_of(session);
    char error[QUIC_REASON_SIZE];
    if (quic_tls_verify(connection->tls, session, connection->host, error))
        return 0;
    set_reason(connection, error);
    return GNUTLS_E_CERTIFICATE_ERROR;
}

static int on_ticket(gnutls_session_t session, unsigned type, unsigned when, unsigned incoming,
                     const gnutls_datum_t *message)
{
    (void)type, (void)when, (void)incoming, (void)message;
    struct quic_connection *connection = connection_of(session);
    gnutls_datum_t ticket;
    if (connection->events->ticket && gnutls_session_get_data2(session, &ticket) == 0) {
        connection->events->ticket(connection, ticket.data, ticket.size);
        gnutls_free(ticket.data);
    }
    return 0;
}

static bool open_session(struct quic_connection *connection, struct quic_tls *tls, const gnutls_datum_t *ticket_key)
{
    if (!quic_charge(&connection->account, QUIC_STATE, SESSION_BYTES))
        return false;
    connection->tls = quic_tls_hold(tls);
    gnutls_session_t session = connection->session = quic_tls_session(tls, ticket_key, connection->host);
    if (!session)
        return false;
    gnutls_session_set_ptr(session, &connection->reference);
    gnutls_session_set_verify_function(session, verify_peer);
    ngtcp2_conn_set_tls_native_handle(connection->conn, session);
    if (ticket_key)
        return ngtcp2_crypto_gnutls_configure_server_session(session) == 0;
    gnutls_handshake_set_hook_function(session, GNUTLS_HANDSHAKE_NEW_SESSION_TICKET, GNUTLS_HOOK_POST, on_ticket);
    return ngtcp2_crypto_gnutls_configure_client_session(session) == 0;
}

static void close_session(struct quic_connection *connection)
{
    if (connection->session)
        gnutls_deinit(connection->session);
    if (connection->tls)
        quic_refund(&connection->account, QUIC_STATE, SESSION_BYTES);
    quic_tls_release(connection->tls);
    connection->session = NULL;
    connection->tls = NULL;
}

gnutls_datum_t quic_connection_certificate(const struct quic_connection *connection)
{
    unsigned count = 0;
    const gnutls_datum_t *chain =
        connection->server && connection->session ? gnutls_certificate_get_peers(connection->session, &count) : NULL;
    return chain && count > 0 ? *chain : (gnutls_datum_t){0};
}

/* A ticket may be older than a revocation, so its certificate is judged anew. */
static bool finish_as_server(struct quic_connection *connection)
{
    if (connection->resumed && verify_peer(connection->session) != 0)
        return false;
    gnutls_session_ticket_send(connection->session, 1, 0);
    quic_server_establish(connection);
    return true;
}

/* MQTT's keepalive says when a connection is dead, so the peer's own timer is kept from running out. */
static void set_pings(struct quic_connection *connection)
{
    ngtcp2_duration idle = ngtcp2_conn_get_remote_transport_params2(connection->conn)->max_idle_timeout;
    ngtcp2_duration interval = idle > 0 ? most(idle, NGTCP2_SECONDS) / 3 * 2 : UINT64_MAX;
    interval = connection->ping_interval ? least(interval, to_ngtcp2(connection->ping_interval)) : interval;
    ngtcp2_conn_set_keep_alive_timeout(
        connection->conn, connection->unread ? least(interval, to_ngtcp2(UNREAD_PING_INTERVAL)) : interval);
}

void quic_connection_set_unread(struct quic_connection *connection, bool unread)
{
    if (connection->ready && connection->unread != unread) {
        connection->unread = unread;
        set_pings(connection);
        quic_connection_wake(connection);
    }
}

static int on_handshake_completed(ngtcp2_conn *conn, void *context)
{
    (void)conn;
    struct quic_connection *connection = context;
    gnutls_datum_t protocol;
    connection->resumed = gnutls_session_is_resumed(connection->session);
    if (gnutls_alpn_get_selected_protocol(connection->session, &protocol) != 0) {
        set_reason(connection, "the peer named no application protocol (ALPN)");
        return NGTCP2_ERR_CALLBACK_FAILURE;
    }
    if (connection->server && !finish_as_server(connection))
        return NGTCP2_ERR_CALLBACK_FAILURE;
    set_pings(connection);
    connection->ready = true;
    if (connection->events->ready)
        connection->events->ready(connection);
    return 0;
}

static int on_crypto_data(ngtcp2_conn *conn, ngtcp2_encryption_level level, uint64_t offset, const uint8_t *bytes,
                          size_t length, void *context)
{
    const struct quic_connection *connection = context;
    /* A client has nothing more to say in TLS (RFC 9001, 4.4 and 6). */
    if (connection->server && connection->ready) {
        ngtcp2_conn_set_tls_alert(conn, GNUTLS_A_UNEXPECTED_MESSAGE);
        return NGTCP2_ERR_CRYPTO;
    }
    return ngtcp2_crypto_recv_crypto_data_cb(conn, level, offset, bytes, length, context);
}

static void on_random(uint8_t *bytes, size_t length, const ngtcp2_rand_ctx *context)
{
    (void)context;
    (void)gnutls_rnd(GNUTLS_RND_RANDOM, bytes, length);
}

static bool make_id(struct quic_connection *connection, ngtcp2_cid *id, size_t length, uint8_t *token)
{
    id->datalen = length;
    if (gnutls_rnd(GNUTLS_RND_RANDOM, id->data, length) != 0)
        return false;
    if (!connection->server)
        return !token || gnutls_rnd(GNUTLS_RND_RANDOM, token, NGTCP2_STATELESS_RESET_TOKENLEN) == 0;
    const uint8_t *secret = connection->server->reset_secret;
    return ngtcp2_crypto_generate_stateless_reset_token(token, secret, QUIC_SECRET_BYTES, id) == 0 &&
           quic_server_add_id(connection, id);
}

static int on_new_id(ngtcp2_conn *conn, ngtcp2_cid *id, ngtcp2_stateless_reset_token *token, size_t length,
                     void *connection)
{
    (void)conn;
    return make_id(connection, id, length, token->data) ? 0 : NGTCP2_ERR_CALLBACK_FAILURE;
}

static int on_retired_id(ngtcp2_conn *conn, const ngtcp2_cid *id, void *context)
{
    (void)conn;
    struct quic_connection *connection = context;
    if (connection->server)
        quic_server_remove_id(connection, id);
    return 0;
}

static int on_reset(ngtcp2_conn *conn, const ngtcp2_pkt_stateless_reset2 *reset, void *connection)
{
    (void)conn, (void)reset;
    set_reason(connection, "the peer no longer knows the connection");
    return 0;
}

static ngtcp2_callbacks callbacks_of(void)
{
    ngtcp2_callbacks callbacks = {
        .client_initial = ngtcp2_crypto_client_initial_cb,
        .recv_client_initial = ngtcp2_crypto_recv_client_initial_cb,
        .recv_retry = ngtcp2_crypto_recv_retry_cb,
        .encrypt = ngtcp2_crypto_encrypt_cb,
        .decrypt = ngtcp2_crypto_decrypt_cb,
        .hp_mask = ngtcp2_crypto_hp_mask_cb,
        .update_key = ngtcp2_crypto_update_key_cb,
        .delete_crypto_aead_ctx = ngtcp2_crypto_delete_crypto_aead_ctx_cb,
        .delete_crypto_cipher_ctx = ngtcp2_crypto_delete_crypto_cipher_ctx_cb,
        .get_path_challenge_data2 = ngtcp2_crypto_get_path_challenge_data2_cb,
        .version_negotiation = ngtcp2_crypto_version_negotiation_cb,
        .recv_crypto_data = on_crypto_data,
        .handshake_completed = on_handshake_completed,
        .rand = on_random,
        .get_new_connection_id2 = on_new_id,
        .remove_connection_id = on_retired_id,
        .recv_stateless_reset2 = on_reset,
    };
    quic_streams_set_callbacks(&callbacks);
    return callbacks;
}

static void fill_terms(const struct quic_connection *connection, ngtcp2_settings *settings,
                       ngtcp2_transport_params *params)
{
    uint64_t window_bytes = quic_pool_window_bytes(connection->account.pool);
    ngtcp2_settings_default(settings);
    settings->initial_ts = to_ngtcp2(connection->now);
    settings->handshake_timeout = to_ngtcp2(QUIC_HANDSHAKE_TIMEOUT);
    settings->max_tx_udp_payload_size = QUIC_PACKET_BYTES;
    settings->no_tx_udp_payload_size_shaping = settings->no_pmtud = 1;
    settings->max_stream_window = WINDOW_GROWTH * window_bytes;
    settings->max_window = 2 * settings->max_stream_window;

    ngtcp2_transport_params_default(params);
    params->initial_max_stream_data_bidi_local = window_bytes;
    params->initial_max_stream_data_bidi_remote = quic_pool_small_window_bytes(connection->account.pool);
    params->initial_max_stream_data_uni = 2 * window_bytes;
    params->initial_max_data = 4 * window_bytes;
    params->initial_max_streams_bidi = connection->server ? QUIC_MOST_STREAMS : 0;
    params->initial_max_streams_uni = QUIC_MOST_ONE_WAY_STREAMS;
    params->max_udp_payload_size = params->max_datagram_frame_size = LONGEST_RECEIVED_BYTES;
    params->active_connection_id_limit = 4;
}

static struct quic_connection *connection_new(struct quic_context *context, instant_t now)
{
    static const struct quic_events no_events;
    struct quic_account account = {.pool = &context->pool};
    struct quic_connection *connection;
    if (!quic_charge(&account, QUIC_STATE, sizeof *connection + KEY_BYTES))
        return NULL;
    connection = malloc(sizeof *connection);
    if (!connection) {
        quic_refund(&account, QUIC_STATE, account.bytes);
        return NULL;
    }
    *connection = (struct quic_connection){
        .events = &no_events,
        .context = context,
        .account = account,
        .reference = {conn_of, connection},
        .allocator = {&connection->account, on_malloc, on_free, on_calloc, on_realloc},
        .now = now,
        .began_at = now,
        .heard_at = now,
        .data_at = now,
        .close_by = NEVER,
    };
    ngtcp2_ccerr_set_application_error(&connection->error, 0, NULL, 0);
    context->pool.accounts++;
    return connection;
}

/* What both ends do once ngtcp2's connection exists. */
static bool set_up(struct quic_connection *connection, struct quic_tls *tls, const gnutls_datum_t *ticket_key)
{
    quic_control_install(connection);
    return open_session(connection, tls, ticket_key);
}

struct quic_connection *quic_connect(struct quic_context *context, const struct quic_dial *dial,
                                     const struct quic_path *path, instant_t now)
{
    struct quic_connection *connection = connection_new(context, now);
    if (!connection)
        return NULL;
    ngtcp2_settings settings;
    ngtcp2_transport_params params;
    ngtcp2_callbacks callbacks = callbacks_of();
    ngtcp2_path view = quic_path_view(path);
    ngtcp2_cid theirs, ours;
    fill_terms(connection, &settings, &params);
    connection->ping_interval = dial->ping_interval;
    if (dial->handshake_timeout)
        settings.handshake_timeout = to_ngtcp2(dial->handshake_timeout);
    connection->host = copy_of(connection, dial->host, strlen(dial->host) + 1);
    /* A client has a socket to itself, so its ids can be short. Some must exist, or it could not move. */
    if (!connection->host || !make_id(connection, &theirs, QUIC_ID_BYTES, NULL) ||
        !make_id(connection, &ours, 4, NULL) ||
        ngtcp2_conn_client_new(&connection->conn, &theirs, &ours, &view, NGTCP2_PROTO_VER_V1, &callbacks, &settings,
                               &params, &connection->allocator, connection) != 0 ||
        !set_up(connection, dial->tls, NULL)) {
        quic_connection_free(connection);
        return NULL;
    }
    /* One that cannot be used only costs a full handshake. */
    if (dial->ticket_bytes > 0)
        gnutls_session_set_data(connection->session, dial->ticket, dial->ticket_bytes);
    quic_connection_wake(connection);
    return connection;
}

struct quic_connection *quic_accept(struct quic_server *server, const ngtcp2_pkt_hd *header, const ngtcp2_cid *original,
                                    const struct quic_path *path, instant_t now)
{
    struct quic_connection *connection = connection_new(server->context, now);
    if (!connection)
        return NULL;
    connection->validated = original != NULL;
    quic_server_adopt(server, connection);
    ngtcp2_settings settings;
    ngtcp2_transport_params params;
    ngtcp2_callbacks callbacks = callbacks_of();
    ngtcp2_path view = quic_path_view(path);
    ngtcp2_cid ours;
    fill_terms(connection, &settings, &params);
    params.original_dcid = original ? *original : header->dcid;
    params.original_dcid_present = params.stateless_reset_token_present = 1;
    if (original) {
        params.retry_scid = header->dcid;
        params.retry_scid_present = 1;
        settings.token = header->token;
        settings.tokenlen = header->tokenlen;
        settings.token_type = NGTCP2_TOKEN_TYPE_RETRY;
    }
    if (!quic_server_add_id(connection, &header->dcid) ||
        !make_id(connection, &ours, QUIC_ID_BYTES, params.stateless_reset_token) ||
        ngtcp2_conn_server_new(&connection->conn, &header->scid, &ours, &view, header->version, &callbacks, &settings,
                               &params, &connection->allocator, connection) != 0 ||
        !set_up(connection, server->tls, &server->ticket_key)) {
        quic_connection_free(connection);
        return NULL;
    }
    connection->events = server->events;
    connection->owner = server->owner;
    return connection;
}

bool quic_connection_migrate(struct quic_connection *connection, const struct quic_path *path, instant_t now)
{
    ngtcp2_path view = quic_path_view(path);
    connection->now = later(connection->now, now);
    if (connection->end || connection->server ||
        ngtcp2_conn_initiate_immediate_migration(connection->conn, &view, to_ngtcp2(connection->now)) != 0)
        return false;
    quic_connection_wake(connection);
    return true;
}

struct quic_path quic_connection_path(const struct quic_connection *connection)
{
    return quic_path_copy(ngtcp2_conn_get_path2(connection->conn));
}

/* A window cannot be taken back. So, as the kernel does for TCP, this leaves the peer to send it again. But its
 * answers to pings must get through, or both ends would time out, and so must its close. */
static bool has_no_room_for(const struct quic_connection *connection, size_t length)
{
    bool is_brief = length <= BRIEF_BYTES && connection->now - connection->data_at >= UNREAD_PING_INTERVAL;
    return connection->unread && connection->unread_bytes > UNREAD_FLOOR_BYTES &&
           quic_pool_is_short(connection->account.pool) && !is_brief;
}

void quic_connection_receive(struct quic_connection *connection, const struct quic_path *path, const uint8_t *bytes,
                             size_t length, instant_t now)
{
    connection->heard_at = connection->now = later(connection->now, now);
    if (connection->end || has_no_room_for(connection, length))
        return;
    ngtcp2_path view = quic_path_view(path);
    int error = ngtcp2_conn_read_pkt(connection->conn, &view, NULL, bytes, length, to_ngtcp2(connection->now));
    if (error)
        quic_connection_end_by_error(connection, error);
    if (connection->server && connection->ready && connection->session) {
        ngtcp2_conn_set_tls_native_handle(connection->conn, NULL);
        close_session(connection);
    }
    quic_connection_wake(connection);
}

void quic_connection_free(struct quic_connection *connection)
{
    struct quic_account *account = &connection->account;
    if (connection->events->closed)
        connection->events->closed(connection);
    if (connection->server)
        quic_server_forget(connection);
    ngtcp2_conn_del(connection->conn);
    close_session(connection);
    while (connection->streams)
        quic_stream_free(connection->streams);
    for (struct quic_datagram *datagram; (datagram = connection->datagrams);) {
        connection->datagrams = datagram->next;
        quic_release(account, QUIC_BUFFER, datagram);
    }
    quic_release(account, QUIC_STATE, connection->host);
    quic_refund(account, QUIC_STATE, sizeof *connection + KEY_BYTES);
    account->pool->accounts--;
    free(connection->reason);
    free(connection);
}
