/* Runs QUIC connections on UDP sockets and a loop's timers. It knows nothing of Mosquitto: the lab uses it too. */
#pragma once

#include "quic/server.h"

struct quic_driver {
    struct quic_context context;
    struct timers *timers;
    struct quic_connection *woken;
    struct timer reminder; /* Keeps the loop from sleeping while any is woken */
};

/* Its owner watches `fd`, and closes it when no connection uses it any more. */
struct quic_socket {
    int fd;
    ngtcp2_sockaddr_union local;
    struct quic_server *server;         /* Who gets its datagrams: a server, */
    struct quic_connection *connection; /* or else a client, or nobody */
    int error;                          /* The errno of the latest send or read that failed. Its owner clears it */
    bool connected, cannot_segment;
};

void quic_driver_init(struct quic_driver *driver, struct timers *timers, uint64_t budget_bytes);
/* Sends for each woken connection, and frees those that have ended. Call it once in each turn of the loop. */
void quic_driver_flush(struct quic_driver *driver);

/* Takes over a UDP socket that is bound. */
bool quic_socket_adopt(struct quic_socket *socket, int fd);
/* Opens one towards `remote`, from the address `from` or else the one that routing chooses now, and fills in `path`.
 * Returns false with errno set. */
bool quic_socket_dial(struct quic_socket *socket, const struct sockaddr *remote, const struct sockaddr *from,
                      struct quic_path *path);
/* Reads a bounded number of datagrams. */
void quic_socket_read(struct quic_socket *socket);

instant_t quic_clock(void);
