/* The dialling end of bridges with `bridge_transport quic`.
 *
 *   line.c   one address of one bridge: its ticket, and its way to TCP and back
 *   call.c   one QUIC connection on a line: its socket, its moves, and its silence */
#pragma once

#include "dial/fallback.h"
#include "transport/host/transport.h"

/* Of those that a name has. */
#define LINE_ADDRESSES 4

struct dial_line {
    struct lanes *lanes;
    struct dial_line *next;
    char *client_id, *host;
    uint16_t port;

    struct quic_tls *tls;
    ngtcp2_sockaddr_union addresses[LINE_ADDRESSES], from;
    unsigned address_count, address, refusals;
    uint8_t *ticket;
    size_t ticket_bytes;

    struct fallback fallback;
    char failure[QUIC_REASON_SIZE]; /* Of QUIC, the last time */
    struct call *call;              /* The bridge's connection, or a probe */
    bool spoiled;                   /* The last attempt ended before the far end could have answered its CONNECT */
    bool dialled;                   /* For the bridge's latest attempt */
    bool redials;                   /* When the timer fires */
    struct timer timer;
};

struct call {
    struct lanes *lanes;
    struct dial_line *line; /* NULL once the line has no use for it */
    struct call *prev, *next;
    struct quic_socket socket;
    struct mosquitto_watch watch;
    struct quic_connection *connection;
    bool is_probe;
    instant_t ready_at;
    instant_t unanswered_since; /* 0 while the far end answers */
    size_t timeouts;            /* As last seen */
    struct timer timer;
};

struct dialler {
    struct lanes *lanes;
    struct dial_line *lines;
    struct call *calls;
    const struct mosquitto *spoiled; /* See dial_spoiled_last_attempt() */
    int routes_fd;                   /* Tells of changes to addresses and routes; 0 until it is needed, or -1 */
    struct mosquitto_watch routes_watch;
};

extern const struct module dial_module;

/* For the CONNECT that follows a dial: whether the one before failed for want of a transport, and so says nothing of
 * what the far end thinks of it. */
bool dial_spoiled_last_attempt(struct lanes *lanes, const struct mosquitto *bridge);

/* line.c */
const char *line_name(const struct dial_line *line);
void line_keep_ticket(struct dial_line *line, const uint8_t *bytes, size_t length);
void line_ready(struct dial_line *line);
enum call_end {
    CALL_REFUSED, /* Nothing listens at that address */
    CALL_SILENT,
    CALL_FAILED,   /* In its handshake, with an answer */
    CALL_STRANDED, /* Our address is gone, and it cannot move */
    CALL_CLOSED,
};
/* The line's call is over, or as good as. */
void line_call_ended(struct dial_line *line, enum call_end end, const char *reason);

/* call.c: returns NULL with errno set. */
struct call *call_begin(struct dial_line *line, bool is_probe);
/* Returns NULL if that fails. */
struct quic_client *call_attach(struct call *call, struct mosquitto *bridge);
/* Leaves it to end by itself if the bridge has had it, and otherwise closes it. */
void call_abandon(struct call *call);
void calls_close_all(struct dialler *dialler);
