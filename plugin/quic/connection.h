/*
 * One QUIC connection, a client's or a server's: ngtcp2, its TLS session, and what its streams have yet to deliver.
 *
 * Datagrams and the time go in; datagrams and a deadline come out. Its owner hears events and may call anything here
 * from them. It is never freed inside such a call: `closed` comes later, exactly once, and is the last event.
 */
#pragma once

#include <ngtcp2/ngtcp2.h>
#include <ngtcp2/ngtcp2_crypto.h>

#include "base/timers.h"
#include "quic/bytes.h"
#include "quic/tls.h"

/* How many streams a peer may have open at once. */
#define QUIC_MOST_STREAMS 64
#define QUIC_MOST_ONE_WAY_STREAMS 8
#define QUIC_HANDSHAKE_TIMEOUT (20 * SECOND)
/* With UDP and IPv6 this is 1,280 bytes, which every path carries. So a path that changes cannot swallow packets. */
#define QUIC_PACKET_BYTES 1232
#define QUIC_ID_BYTES 12
#define QUIC_NO_ROOM "memory_budget has no room for it"

struct quic_connection;
struct quic_server;
struct quic_stream;

struct quic_path {
    ngtcp2_sockaddr_union local, remote;
    void *socket; /* The caller's, given back with each datagram for this path */
};

/* Any may be NULL. */
struct quic_stream_events {
    /* Bytes in order. The peer may send as many more once they are passed to quic_stream_consumed(). */
    void (*data)(struct quic_stream *stream, const uint8_t *bytes, size_t length);
    /* No more will come. If `reset`, some may be missing. */
    void (*ended)(struct quic_stream *stream, bool reset);
    /* The peer takes no more. What it has not acknowledged may be lost. */
    void (*stopped)(struct quic_stream *stream);
    /* A packet is about to be made, `has_more` is set, and less than a packet is unsent. */
    void (*refill)(struct quic_stream *stream);
    /* Both directions are over, and it is about to be freed. Not called when the whole connection closes. */
    void (*closed)(struct quic_stream *stream);
};

struct quic_stream {
    const struct quic_stream_events *events;
    void *owner;
    bool has_more;

    /* Read only */
    struct quic_connection *connection;
    int64_t id;
    int priority; /* The lowest goes first. Equals take turns, a packet each */
    size_t unsent_bytes;
    struct byte_queue out; /* Unacknowledged, the unsent ones included */
    bool stopped;          /* The peer takes no more from it */

    struct byte_run *next_run; /* Where the unsent bytes start */
    uint32_t next_offset;
    bool blocked, finishing, finished;
    struct quic_stream *prev, *next;
};

/* Any may be NULL. */
struct quic_events {
    /* The handshake is done, and the peer is verified. */
    void (*ready)(struct quic_connection *connection);
    /* The peer opened it. Set its `events` and `owner`, or it is refused. */
    void (*stream)(struct quic_connection *connection, struct quic_stream *stream);
    /* RFC 9221. */
    void (*datagram)(struct quic_connection *connection, const uint8_t *bytes, size_t length);
    /* A packet could be sent now, and less than a packet is unsent on all streams together. */
    void (*dry)(struct quic_connection *connection);
    /* It has sent all that it can for now. Acknowledgements, too, are followed by this. */
    void (*sent)(struct quic_connection *connection);
    /* For a client: give it to a later connection, to resume TLS. */
    void (*ticket)(struct quic_connection *connection, const uint8_t *bytes, size_t length);
    /* See `end` and `reason`. */
    void (*closed)(struct quic_connection *connection);
};

enum quic_end {
    QUIC_OPEN,
    QUIC_CLOSED_HERE,
    QUIC_CLOSED_BY_PEER,
    QUIC_TIMED_OUT,
    QUIC_FAILED, /* TLS, the protocol or memory */
};

/* What the connections of one loop share. */
struct quic_context {
    struct quic_pool pool;
    duration_t calendar_offset; /* From our clock to the time of day */
    /* The connection has something to send, or to close: call quic_connection_send() soon, but not from here. */
    void (*wake)(struct quic_context *context, struct quic_connection *connection);
};

struct quic_connection {
    const struct quic_events *events;
    void *owner;
    double most_bytes_per_s; /* Of streams' bytes. 0 is no limit */
    struct timer timer;      /* These are for whoever drives it */
    struct quic_connection *woken_prev, *woken_next;

    /* Read only */
    struct quic_context *context;
    struct quic_account account;
    ngtcp2_conn *conn;
    struct quic_stream *streams; /* By priority */
    bool ready, resumed;
    enum quic_end end;
    char *reason;                                                    /* With `end`: see quic_connection_reason() */
    instant_t heard_at;                                              /* When any datagram last came */
    instant_t data_at;                                               /* When a stream's bytes did */
    uint64_t written_bytes, acked_bytes, unsent_bytes, unread_bytes; /* Of all streams */

    struct quic_server *server;
    struct quic_id *ids;
    struct quic_connection *prev, *next; /* In one of the server's lists */
    bool validated, unread;
    struct quic_tls *tls;
    gnutls_session_t session;
    char *host;
    ngtcp2_crypto_conn_ref reference;
    ngtcp2_mem allocator;
    ngtcp2_ccerr error;
    bool owes_close;
    struct quic_datagram *datagrams;
    size_t datagram_count, unpaced_bytes;
    duration_t ping_interval;
    instant_t now, began_at, close_by, paced_until, busy_since;
    duration_t busy;
};

struct quic_dial {
    struct quic_tls *tls;
    const char *host; /* The name that the certificate must have */
    const uint8_t *ticket;
    size_t ticket_bytes;
    duration_t ping_interval;     /* While it is idle. 0 is only as the peer needs */
    duration_t handshake_timeout; /* 0 is QUIC_HANDSHAKE_TIMEOUT */
};

struct quic_figures {
    duration_t round_trip, least_round_trip;
    duration_t busy; /* With bytes unacknowledged, since it began */
    uint64_t window_bytes, flight_bytes, delivery_bytes_per_s;
    uint64_t sent_packets, sent_bytes, received_packets, received_bytes, lost_packets; /* UDP's payloads */
    size_t timeouts; /* In a row, of packets that were not acknowledged */
    bool stuck;      /* The peer's window is shut, or it is backing off after a timeout */
};

/* Returns NULL if memory is out. Then set `events` and `owner`. */
struct quic_connection *quic_connect(struct quic_context *context, const struct quic_dial *dial,
                                     const struct quic_path *path, instant_t now);
/* A client goes on by another path, at once. Returns false if it cannot yet, or the server forbids it. */
bool quic_connection_migrate(struct quic_connection *connection, const struct quic_path *path, instant_t now);
struct quic_path quic_connection_path(const struct quic_connection *connection);

/* Closes once all that was written has been acknowledged, but no later than `deadline`. */
void quic_connection_close(struct quic_connection *connection, instant_t deadline);
/* Closes at once, and tells the peer why. */
void quic_connection_fail(struct quic_connection *connection, const char *reason);
const char *quic_connection_reason(const struct quic_connection *connection);
/* Says that its owner has stopped reading, or reads again. Meanwhile the peer is pinged, for `heard_at`. */
void quic_connection_set_unread(struct quic_connection *connection, bool unread);
/* Asks for a turn at sending, and so for `refill` and `dry`. */
void quic_connection_wake(struct quic_connection *connection);
/* During a server's `ready`: the client's certificate as DER, which is empty if it has none. */
gnutls_datum_t quic_connection_certificate(const struct quic_connection *connection);
struct quic_figures quic_connection_figures(const struct quic_connection *connection);
/* Lets so many bytes pass a full congestion window, up to a few packets in all. */
void quic_connection_hurry(struct quic_connection *connection, size_t bytes);
/* Whether it has lost more than about one packet in 300 of late, or has sent too few to tell. */
bool quic_connection_is_lossy(const struct quic_connection *connection);

/* Returns NULL before `ready`, or if the peer allows no more. */
struct quic_stream *quic_stream_open(struct quic_connection *connection, bool one_way, int priority);
/* Copies the bytes. If memory is out it fails the connection, and returns false. */
bool quic_stream_write(struct quic_stream *stream, const void *bytes, size_t length);
void quic_stream_finish(struct quic_stream *stream);
void quic_stream_consumed(struct quic_stream *stream, size_t length);
/* Whether more should be written now. It should not while memory is short and much is unacknowledged. */
bool quic_connection_has_room(const struct quic_connection *connection);

/* Sends it once, ahead of all streams. Returns false if it is too long, the peer takes none, or too many wait. */
bool quic_datagram_send(struct quic_connection *connection, const void *bytes, size_t length);

/* ---- For whoever drives it ---- */

/* Datagrams for one path. All but the last are `segment_bytes` long. */
struct quic_burst {
    struct quic_path path;
    size_t length, segment_bytes;
    uint8_t bytes[52 * QUIC_PACKET_BYTES];
};

void quic_connection_receive(struct quic_connection *connection, const struct quic_path *path, const uint8_t *bytes,
                             size_t length, instant_t now);
/* Does what is due, and returns whether it filled `burst`. After false, free it if it has an `end`. */
bool quic_connection_send(struct quic_connection *connection, struct quic_burst *burst, instant_t now);
instant_t quic_connection_deadline(const struct quic_connection *connection);
void quic_connection_free(struct quic_connection *connection);
