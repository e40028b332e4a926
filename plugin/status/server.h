/* Serves /metrics, /status.json and the page from a thread of its own.
 *
 *     server's thread                     broker's thread
 *     a request takes ticket 7    --->    server_ticket() has moved on: take a snapshot
 *     answer tickets up to 7      <---    server_deliver(snapshot, 7)
 *
 * The thread never sees the broker's state, an answer is never older than its request, and with no request neither
 * thread does anything. */
#pragma once

#include "status/endpoint.h"
#include "status/snapshot.h"

struct server;

/* Starts listening. `credential` may be NULL. Returns NULL with errno set. */
struct server *server_open(const struct endpoint *endpoint, const char *credential);

/* Starts the thread, and returns 0 or an errno value. libwebsockets has one logger for the whole process, so call this
 * after any other user of the library has set its level: lines from the caller's thread go to `log`, and no others. */
int server_start(struct server *server, void (*log)(const char *line));

/* The ticket of the newest request, or 0 before the first. */
uint64_t server_ticket(const struct server *server);

/* Hands over a snapshot that was begun after `ticket` was read. The server frees it. */
void server_deliver(struct server *server, struct snapshot *snapshot, uint64_t ticket);

void server_close(struct server *server);
