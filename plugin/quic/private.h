/* What the files of this folder share. */
#pragma once

#include "quic/server.h"

struct quic_datagram {
    struct quic_datagram *prev, *next;
    size_t length;
    uint8_t bytes[];
};

static inline ngtcp2_tstamp to_ngtcp2(instant_t time)
{
    return (ngtcp2_tstamp)time * NGTCP2_MICROSECONDS;
}

static inline instant_t from_ngtcp2(ngtcp2_tstamp time)
{
    return time == UINT64_MAX ? NEVER : (instant_t)((time + NGTCP2_MICROSECONDS - 1) / NGTCP2_MICROSECONDS);
}

/* It points into `path`. */
ngtcp2_path quic_path_view(const struct quic_path *path);
struct quic_path quic_path_copy(const ngtcp2_path *path);

/* `original` is the id from before a Retry, or NULL if the address is not validated. */
struct quic_connection *quic_accept(struct quic_server *server, const ngtcp2_pkt_hd *header, const ngtcp2_cid *original,
                                    const struct quic_path *path, instant_t now);
/* The first cause stands. */
void quic_connection_end(struct quic_connection *connection, enum quic_end end, bool tell_peer, const char *reason);
void quic_connection_end_by_error(struct quic_connection *connection, int error);

void quic_streams_set_callbacks(ngtcp2_callbacks *callbacks);
/* Some unsent bytes have been put in a packet. */
void quic_stream_sent(struct quic_stream *stream, size_t length);
void quic_stream_stop(struct quic_stream *stream);
void quic_stream_free(struct quic_stream *stream);

void quic_server_adopt(struct quic_server *server, struct quic_connection *connection);
bool quic_server_add_id(struct quic_connection *connection, const ngtcp2_cid *id);
void quic_server_remove_id(struct quic_connection *connection, const ngtcp2_cid *id);
void quic_server_establish(struct quic_connection *connection);
void quic_server_forget(struct quic_connection *connection);

/* control.c */
void quic_control_install(struct quic_connection *connection);
