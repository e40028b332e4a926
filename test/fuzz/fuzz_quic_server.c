/*
 * A real client's handshake, with datagrams lost, doubled, damaged and invented on the way, and with any budget.
 * The server never answers a stranger with more than it sent, and gives back all its memory.
 */
#undef NDEBUG
#include <assert.h>
#include <gnutls/x509.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "quic/server.h"

#define ROUNDS 12
#define STEP_BYTES 4

static struct quic_tls *server_tls, *client_tls;
static struct quic_burst burst;

static void write_pem(int fd, gnutls_datum_t *pem)
{
    assert(write(fd, pem->data, pem->size) == (ssize_t)pem->size);
    gnutls_free(pem->data);
}

static void make_certificate(void)
{
    gnutls_x509_privkey_t key;
    gnutls_x509_crt_t certificate;
    gnutls_datum_t pem;
    char path[32], error[QUIC_REASON_SIZE];
    int fd = memfd_create("certificate", 0);
    gnutls_x509_privkey_init(&key);
    gnutls_x509_privkey_generate(key, GNUTLS_PK_ECDSA, 256, 0);
    gnutls_x509_crt_init(&certificate);
    gnutls_x509_crt_set_version(certificate, 3);
    gnutls_x509_crt_set_serial(certificate, "\1", 1);
    gnutls_x509_crt_set_dn_by_oid(certificate, GNUTLS_OID_X520_COMMON_NAME, 0, "server", 6);
    gnutls_x509_crt_set_activation_time(certificate, 1000000000);
    gnutls_x509_crt_set_expiration_time(certificate, 2000000000);
    gnutls_x509_crt_set_key(certificate, key);
    gnutls_x509_crt_set_key_usage(certificate, GNUTLS_KEY_DIGITAL_SIGNATURE);
    assert(gnutls_x509_crt_sign2(certificate, certificate, key, GNUTLS_DIG_SHA256, 0) == 0);
    gnutls_x509_crt_export2(certificate, GNUTLS_X509_FMT_PEM, &pem);
    write_pem(fd, &pem);
    gnutls_x509_privkey_export2(key, GNUTLS_X509_FMT_PEM, &pem);
    write_pem(fd, &pem);
    gnutls_x509_crt_deinit(certificate);
    gnutls_x509_privkey_deinit(key);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    server_tls = quic_tls_load(&(struct quic_tls_settings){.certfile = path, .keyfile = path}, error);
    client_tls = quic_tls_load(&(struct quic_tls_settings){0}, error);
    if (!server_tls || !client_tls)
        (void)fprintf(stderr, "%s\n", error);
    assert(server_tls && client_tls);
    close(fd);
}

static void ignore_wake(struct quic_context *context, struct quic_connection *connection)
{
    (void)context, (void)connection;
}

static void echo(struct quic_stream *stream, const uint8_t *bytes, size_t length)
{
    quic_stream_write(stream, bytes, length);
    quic_stream_consumed(stream, length);
}

static const struct quic_stream_events echoing = {.data = echo};

static void on_stream(struct quic_connection *connection, struct quic_stream *stream)
{
    (void)connection;
    stream->events = &echoing;
}

static void on_client_ready(struct quic_connection *connection)
{
    static const uint8_t greeting[3000];
    struct quic_stream *stream = quic_stream_open(connection, false, 0);
    assert(stream);
    stream->events = &echoing;
    quic_stream_write(stream, greeting, sizeof greeting);
}

struct trial {
    const uint8_t *data;
    size_t size;
    struct quic_server server;
    struct quic_connection *client;
    struct quic_path up, down;
    instant_t now;
};

static void give_server(struct trial *trial, const uint8_t *bytes, size_t length)
{
    uint8_t reply[QUIC_PACKET_BYTES];
    size_t reply_bytes = quic_server_receive(&trial->server, &trial->down, bytes, length, reply, trial->now);
    assert(reply_bytes <= length);
    if (reply_bytes > 0)
        quic_connection_receive(trial->client, &trial->up, reply, reply_bytes, trial->now);
}

static void meddle(struct trial *trial, uint8_t *bytes, size_t length)
{
    uint8_t step[STEP_BYTES] = {0};
    if (trial->size >= STEP_BYTES) {
        memcpy(step, trial->data, STEP_BYTES);
        trial->data += STEP_BYTES;
        trial->size -= STEP_BYTES;
    }
    size_t place = (size_t)(step[1] | step[2] << 8) % length;
    if (step[0] & 1)
        give_server(trial, trial->data, trial->size);
    if (step[0] & 2)
        give_server(trial, bytes, length);
    if (step[0] & 4)
        bytes[place] ^= step[3];
    if (step[0] & 8)
        trial->down.remote.in.sin_port++;
    if (step[0] & 16)
        trial->now += step[3] * (100 * MILLISECOND);
    if (!(step[0] & 32))
        give_server(trial, bytes, step[0] & 64 ? place : length);
}

static void answer(struct trial *trial, struct quic_connection *first)
{
    for (struct quic_connection *connection = first, *next; connection; connection = next) {
        next = connection->next;
        while (quic_connection_send(connection, &burst, trial->now))
            for (size_t at = 0; at < burst.length; at += burst.segment_bytes)
                quic_connection_receive(trial->client, &trial->up, burst.bytes + at,
                                        least(burst.segment_bytes, burst.length - at), trial->now);
        if (connection->end)
            quic_connection_free(connection);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct quic_events server_events = {.stream = on_stream}, client_events = {.ready = on_client_ready};
    if (!server_tls)
        make_certificate();
    bool undisturbed = size == 0;
    uint64_t budget_bytes = undisturbed || data[0] > 200 ? 1 << 24 : (uint64_t)data[0] * 2048;
    struct quic_context ours = {.pool.budget_bytes = budget_bytes, .wake = ignore_wake};
    struct quic_context theirs = {.pool.budget_bytes = 1 << 24, .wake = ignore_wake};
    ngtcp2_sockaddr_union near = {.in = {.sin_family = NGTCP2_AF_INET, .sin_port = 1}},
                          far = {.in = {.sin_family = NGTCP2_AF_INET, .sin_port = 2}};
    struct trial trial = {
        .data = undisturbed ? data : data + 1,
        .size = undisturbed ? 0 : size - 1,
        .server = {.context = &ours, .events = &server_events},
        .up = {.local = far, .remote = near},
        .down = {.local = near, .remote = far},
        .now = SECOND,
    };
    assert(quic_server_start(&trial.server, server_tls, "fuzz"));
    trial.client =
        quic_connect(&theirs, &(struct quic_dial){.tls = client_tls, .host = "server"}, &trial.up, trial.now);
    trial.client->events = &client_events;
    for (int round = 0; round < ROUNDS; round++, trial.now += 50 * MILLISECOND) {
        while (quic_connection_send(trial.client, &burst, trial.now))
            for (size_t at = 0; at < burst.length; at += burst.segment_bytes)
                meddle(&trial, burst.bytes + at, least(burst.segment_bytes, burst.length - at));
        answer(&trial, trial.server.handshaking);
        answer(&trial, trial.server.established);
        assert(ours.pool.bytes[QUIC_STATE] + ours.pool.bytes[QUIC_BUFFER] <= budget_bytes);
    }
    assert(!undisturbed || trial.client->acked_bytes > 3000);
    quic_server_close_all(&trial.server);
    answer(&trial, trial.server.handshaking);
    answer(&trial, trial.server.established);
    quic_connection_free(trial.client);
    assert(ours.pool.accounts == 0 && ours.pool.bytes[QUIC_STATE] + ours.pool.bytes[QUIC_BUFFER] == 0);
    quic_server_stop(&trial.server);
    return 0;
}
