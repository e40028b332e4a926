/* For a reader of many streams, which must bound what they hold together. */
#pragma once

#include "quic/connection.h"

/* In place of quic_stream_consumed(): the peer may send `window_bytes` past what has been read, which is all but
 * `unread_bytes`, or as much as it was allowed before. The window does not grow by itself. */
void quic_stream_consumed_within(struct quic_stream *stream, size_t length, size_t unread_bytes, uint64_t window_bytes);
/* Gives a stream that the peer opened with a small window the usual one, which grows. */
void quic_stream_widen(struct quic_stream *stream);
/* The peer may open another two-way stream. One with a `closed` event keeps its place until this is called. */
void quic_connection_allow_stream(struct quic_connection *connection);
