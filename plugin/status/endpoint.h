/* Where the status server listens, and whom it answers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

/* Far above any generated password, and short enough for one request header. */
#define CREDENTIAL_MAX_BYTES 512
#define HOST_BYTES 256 /* The longest name in DNS */

struct endpoint {
    char host[HOST_BYTES]; /* As configured */
    struct sockaddr_storage address;
    socklen_t address_length;
    bool loopback;
};

/* Reads ADDRESS:PORT, [ADDRESS]:PORT, :PORT (every address) or PORT (loopback). A name is resolved, which may block. */
bool endpoint_parse(struct endpoint *endpoint, const char *text);

/* From now on endpoint_parse() never blocks, and knows no name but this endpoint's and localhost. */
void endpoint_end_lookups(const struct endpoint *known);

#define ENDPOINT_TEXT_BYTES 128

/* As in a URL. */
void endpoint_format(const struct endpoint *endpoint, char text[static ENDPOINT_TEXT_BYTES]);

/* Returns a non-blocking listening socket, or -1 with errno set. */
int endpoint_listen(const struct endpoint *endpoint);

/* Whether a request's Host header names this machine in a way that no other site's DNS can. Otherwise a page in the
 * operator's browser could read a loopback server by pointing its own name at it. */
bool endpoint_is_own_host(const struct endpoint *endpoint, const char *host_header);

/* Whether this is USER:PASSWORD, with neither part empty. */
bool credential_is_valid(const char *credential);

/* Whether an Authorization header holds this credential (RFC 7617). */
bool credential_matches(const char *credential, const char *authorization_header);
