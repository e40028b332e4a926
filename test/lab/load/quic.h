/* One stream of a QUIC connection, by the plugin's own connection layer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>

struct quic_link;

/* Returns false if the certificate cannot be loaded. */
bool quic_links_start(const char *ca_path);
/* Sends all that is due. Returns when to call again, on the monotonic clock. */
int64_t quic_links_turn_ns(void);

/* Returns NULL with errno set. */
struct quic_link *quic_link_open(const struct sockaddr *source, const struct sockaddr *target);
int quic_link_fd(const struct quic_link *link);
/* Takes in what the socket has. Returns 1 if the stream is open, 0 if not yet, and -1 once it has ended. */
int quic_link_receive(struct quic_link *link);
size_t quic_link_read(struct quic_link *link, uint8_t *bytes, size_t capacity);
bool quic_link_has_unread(const struct quic_link *link);
/* Returns how many it took, or -1 once it has ended. */
ssize_t quic_link_write(struct quic_link *link, const uint8_t *bytes, size_t length);
void quic_link_close(struct quic_link *link);
