/* What a connection has cost so far, in the IP bytes that a carrier bills. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct quic_connection;

struct traffic {
    uint64_t sent_bytes, received_bytes;
    bool has_unsent;
};

/* How far one socket has been counted. */
struct traffic_mark {
    uint64_t socket; /* Its inode, since descriptors are used again */
    uint64_t sent_bytes, received_bytes;
    uint32_t sent_segments, received_segments;
    uint32_t ip_header_bytes;
    bool closed;
};

/* Starts the mark anew, unless it is this socket's. */
void traffic_follow(struct traffic_mark *mark, int fd);
/* What has passed since the mark, which it moves. If `closing`, with what the close will take. False if not TCP. */
bool traffic_read(struct traffic_mark *mark, int fd, bool closing, struct traffic *traffic);
/* Likewise for QUIC, whose mark starts at zero. */
struct traffic traffic_read_quic(struct traffic_mark *mark, const struct quic_connection *connection);
