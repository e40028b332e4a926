/* A connection that is no socket, such as QUIC's, answers the questions of socket.h itself. It has a descriptor. */
#pragma once

#include "session/host/socket.h"

struct stand_in {
    const struct stand_in_calls *calls;
};

struct stand_in_calls {
    bool (*read_state)(const struct stand_in *stand_in, struct socket_state *state);
    void (*limit_rate)(struct stand_in *stand_in, double bytes_per_s);
    bool (*has_unread)(const struct stand_in *stand_in);
    bool (*was_closed)(const struct stand_in *stand_in);
    /* For how long a client that is not being read has shown no sign of life. */
    duration_t (*silence)(const struct stand_in *stand_in, instant_t now);
};

/* NULL takes it away. Returns false if memory is out. */
bool stand_in_set(int fd, struct stand_in *stand_in);
/* NULL for a socket. */
struct stand_in *stand_in_of(int fd);
