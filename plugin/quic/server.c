#include <gnutls/crypto.h>
#include <string.h>
#include <uthash.h>
#include <utlist.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "quic/private.h"

/* Some round trips of the slowest link. */
#define RETRY_TOKEN_LIFETIME (10 * SECOND)
/* A handshake that has had this long gives way to a newcomer, if there is no room for both. */
#define HANDSHAKE_GRACE (3 * SECOND)
/* Senders that cannot be told from forgers get at most a sixteenth of the budget, at about this much each. */
#define HANDSHAKE_BYTES ((uint64_t)128 * 1024)
#define RESET_INTERVAL MILLISECOND
#define RESET_BURST (100 * RESET_INTERVAL)
/* Enough to pass for a packet with the longest id (RFC 9000, 10.3). */
#define RESET_BYTES 43

struct quic_id {
    UT_hash_handle hh;
    ngtcp2_cid id;
    struct quic_connection *connection;
    struct quic_id *next; /* Of the same connection */
};

/* Clients choose their first id, so the hash must be one that they cannot predict. */
static unsigned hash_of(const struct quic_server *server, const uint8_t *id, size_t length)
{
    return (unsigned)XXH3_64bits_withSeed(id, length, server->hash_seed);
}

static struct quic_id *find_id(struct quic_server *server, const uint8_t *id, size_t length)
{
    struct quic_id *found;
    HASH_FIND_BYHASHVALUE(hh, server->ids, id, length, hash_of(server, id, length), found);
    return found;
}

bool quic_server_add_id(struct quic_connection *connection, const ngtcp2_cid *id)
{
    struct quic_server *server = connection->server;
    struct quic_id *entry = quic_reallocate(&connection->account, QUIC_STATE, NULL, sizeof *entry);
    if (!entry)
        return false;
    *entry = (struct quic_id){.id = *id, .connection = connection};
    unsigned hash = hash_of(server, id->data, id->datalen);
    HASH_ADD_BYHASHVALUE(hh, server->ids, id.data, id->datalen, hash, entry);
    if (!entry->hh.tbl) {
        quic_release(&connection->account, QUIC_STATE, entry);
        return false;
    }
    LL_PREPEND(connection->ids, entry);
    return true;
}

static void remove_entry(struct quic_connection *connection, struct quic_id *entry)
{
    HASH_DELETE(hh, connection->server->ids, entry); // NOLINT(clang-analyzer-core.NullDereference): uthash
    LL_DELETE(connection->ids, entry);
    quic_release(&connection->account, QUIC_STATE, entry);
}

void quic_server_remove_id(struct quic_connection *connection, const ngtcp2_cid *id)
{
    struct quic_id *entry = find_id(connection->server, id->data, id->datalen);
    if (entry && entry->connection == connection)
        remove_entry(connection, entry);
}

void quic_server_adopt(struct quic_server *server, struct quic_connection *connection)
{
    connection->server = server;
    DL_APPEND(server->handshaking, connection);
    server->handshake_count++;
    server->unvalidated_count += !connection->validated;
}

static void end_handshake(struct quic_server *server, struct quic_connection *connection)
{
    DL_DELETE(server->handshaking, connection);
    server->handshake_count--;
    server->unvalidated_count -= !connection->validated;
}

void quic_server_establish(struct quic_connection *connection)
{
    struct quic_server *server = connection->server;
    end_handshake(server, connection);
    DL_APPEND(server->established, connection);
    server->established_count++;
}

void quic_server_forget(struct quic_connection *connection)
{
    struct quic_server *server = connection->server;
    while (connection->ids)
        remove_entry(connection, connection->ids);
    if (connection->ready) {
        DL_DELETE(server->established, connection);
        server->established_count--;
    } else {
        end_handshake(server, connection);
        server->counters.failed_handshakes++;
    }
}

bool quic_server_start(struct quic_server *server, struct quic_tls *tls, const char *identity)
{
    server->tls = quic_tls_hold(tls);
    return gnutls_session_ticket_key_generate(&server->ticket_key) == 0 &&
           gnutls_rnd(GNUTLS_RND_KEY, server->token_secret, sizeof server->token_secret) == 0 &&
           gnutls_rnd(GNUTLS_RND_KEY, &server->hash_seed, sizeof server->hash_seed) == 0 &&
           (quic_tls_derive(tls, identity, server->reset_secret) ||
            gnutls_rnd(GNUTLS_RND_KEY, server->reset_secret, sizeof server->reset_secret) == 0);
}

void quic_server_set_tls(struct quic_server *server, struct quic_tls *tls)
{
    quic_tls_hold(tls);
    quic_tls_release(server->tls);
    server->tls = tls;
}

void quic_server_close_all(struct quic_server *server)
{
    struct quic_connection *connection;
    DL_FOREACH(server->handshaking, connection)
    quic_connection_close(connection, 0);
    DL_FOREACH(server->established, connection)
    quic_connection_close(connection, 0);
}

void quic_server_stop(struct quic_server *server)
{
    quic_tls_release(server->tls);
    gnutls_free(server->ticket_key.data);
    gnutls_memset(server, 0, sizeof *server);
}

static size_t length_of(ngtcp2_ssize written)
{
    return written > 0 ? (size_t)written : 0;
}

/* Tells a client of an earlier run, or one that missed our close, that its connection is gone. Each is shorter than
 * its cause, so two servers cannot keep each other busy. */
static size_t write_reset(struct quic_server *server, const ngtcp2_version_cid *ids, size_t length, uint8_t *reply,
                          instant_t now)
{
    size_t reply_bytes = least(length - 1, RESET_BYTES);
    if (reply_bytes < NGTCP2_MIN_STATELESS_RESET_RANDLEN + NGTCP2_STATELESS_RESET_TOKENLEN ||
        server->resets_clear_at > now + RESET_BURST)
        return 0;
    server->resets_clear_at = later(server->resets_clear_at, now) + RESET_INTERVAL;
    ngtcp2_cid id;
    ngtcp2_stateless_reset_token token;
    uint8_t noise[RESET_BYTES];
    ngtcp2_cid_init(&id, ids->dcid, ids->dcidlen);
    if (ngtcp2_crypto_generate_stateless_reset_token(token.data, server->reset_secret, QUIC_SECRET_BYTES, &id) != 0 ||
        gnutls_rnd(GNUTLS_RND_NONCE, noise, sizeof noise) != 0)
        return 0;
    return length_of(
        ngtcp2_pkt_write_stateless_reset2(reply, reply_bytes, &token, noise, reply_bytes - sizeof token.data));
}

static size_t write_versions(const ngtcp2_version_cid *ids, uint8_t *reply, instant_t now)
{
    const uint32_t versions[] = {NGTCP2_PROTO_VER_V1, NGTCP2_PROTO_VER_V2};
    return length_of(ngtcp2_pkt_write_version_negotiation(reply, QUIC_PACKET_BYTES, (uint8_t)now, ids->scid,
                                                          ids->scidlen, ids->dcid, ids->dcidlen, versions, 2));
}

static size_t write_retry(struct quic_server *server, const ngtcp2_pkt_hd *header, const ngtcp2_addr *remote,
                          uint8_t *reply, instant_t now)
{
    ngtcp2_cid id = {.datalen = QUIC_ID_BYTES};
    uint8_t token[NGTCP2_CRYPTO_MAX_RETRY_TOKENLEN2];
    if (gnutls_rnd(GNUTLS_RND_RANDOM, id.data, id.datalen) != 0)
        return 0;
    ngtcp2_ssize token_bytes =
        ngtcp2_crypto_generate_retry_token2(token, server->token_secret, QUIC_SECRET_BYTES, header->version,
                                            remote->addr, remote->addrlen, &id, &header->dcid, to_ngtcp2(now));
    if (token_bytes < 0)
        return 0;
    server->counters.retries++;
    return length_of(ngtcp2_crypto_write_retry(reply, QUIC_PACKET_BYTES, header->version, &header->scid, &id,
                                               &header->dcid, token, (size_t)token_bytes));
}

static size_t write_refusal(const ngtcp2_pkt_hd *header, uint64_t error, uint8_t *reply)
{
    return length_of(ngtcp2_crypto_write_connection_close(reply, QUIC_PACKET_BYTES, header->version, &header->scid,
                                                          &header->dcid, error, NULL, 0));
}

static bool has_room(const struct quic_server *server)
{
    return server->handshake_count < QUIC_MOST_HANDSHAKES && quic_pool_admits(&server->context->pool);
}

static bool wants_validation(const struct quic_server *server)
{
    uint64_t affordable = server->context->pool.budget_bytes / 16 / HANDSHAKE_BYTES;
    return server->unvalidated_count >= least(affordable, QUIC_MOST_UNVALIDATED) || !has_room(server);
}

/* Returns whether room is coming. The newcomer will try again by itself. */
static bool make_room(struct quic_server *server, instant_t now)
{
    struct quic_connection *oldest = server->handshaking;
    while (oldest && oldest->end)
        oldest = oldest->next;
    if (oldest && now - oldest->began_at > HANDSHAKE_GRACE)
        quic_connection_end(oldest, QUIC_TIMED_OUT, false, "the handshake gave way to a newer one");
    return server->handshaking != NULL;
}

static size_t admit(struct quic_server *server, const struct quic_path *path, const uint8_t *bytes, size_t length,
                    uint8_t *reply, instant_t now)
{
    ngtcp2_pkt_hd header;
    if (ngtcp2_accept(&header, bytes, length) != 0)
        return 0;
    ngtcp2_addr remote = quic_path_view(path).remote;
    ngtcp2_cid original;
    /* A token of any other kind is another server's, and counts for nothing. */
    int checked =
        header.tokenlen == 0
            ? NGTCP2_CRYPTO_ERR_UNREADABLE_TOKEN
            : ngtcp2_crypto_verify_retry_token2(&original, header.token, header.tokenlen, server->token_secret,
                                                QUIC_SECRET_BYTES, header.version, remote.addr, remote.addrlen,
                                                &header.dcid, to_ngtcp2(RETRY_TOKEN_LIFETIME), to_ngtcp2(now));
    if (checked == NGTCP2_CRYPTO_ERR_VERIFY_TOKEN)
        return write_refusal(&header, NGTCP2_INVALID_TOKEN, reply);
    if (checked != 0 && wants_validation(server))
        return write_retry(server, &header, &remote, reply, now);
    if (!has_room(server) && make_room(server, now))
        return 0;
    struct quic_connection *connection =
        has_room(server) ? quic_accept(server, &header, checked == 0 ? &original : NULL, path, now) : NULL;
    if (!connection) {
        server->counters.refusals++;
        return write_refusal(&header, NGTCP2_CONNECTION_REFUSED, reply);
    }
    quic_connection_receive(connection, path, bytes, length, now);
    if (connection->end && connection->error.type == NGTCP2_CCERR_TYPE_RETRY)
        return write_retry(server, &header, &remote, reply, now);
    return 0;
}

size_t quic_server_receive(struct quic_server *server, const struct quic_path *path, const uint8_t *bytes,
                           size_t length, uint8_t reply[QUIC_PACKET_BYTES], instant_t now)
{
    ngtcp2_version_cid ids;
    int decoded = length == 0 ? -1 : ngtcp2_pkt_decode_version_cid(&ids, bytes, length, QUIC_ID_BYTES);
    if (decoded == NGTCP2_ERR_VERSION_NEGOTIATION)
        return write_versions(&ids, reply, now);
    if (decoded != 0)
        return 0;
    struct quic_id *known = find_id(server, ids.dcid, ids.dcidlen);
    if (known) {
        quic_connection_receive(known->connection, path, bytes, length, now);
        return 0;
    }
    bool long_header = bytes[0] & 0x80;
    return long_header ? admit(server, path, bytes, length, reply, now) : write_reset(server, &ids, length, reply, now);
}
