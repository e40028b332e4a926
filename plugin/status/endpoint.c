#include "status/endpoint.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libwebsockets.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define DIGITS "0123456789"

/* What the name in the configuration meant when the process began to serve clients. */
static struct {
    bool ended;
    char name[HOST_BYTES], address[INET6_ADDRSTRLEN + IF_NAMESIZE];
} lookups;

/* Copies the host of HOST[:PORT] or [HOST][:PORT], and returns what follows it, or NULL if it is malformed. */
static const char *split_host(const char *text, char host[static HOST_BYTES])
{
    bool bracketed = text[0] == '[';
    const char *start = text + bracketed;
    size_t length = strcspn(start, bracketed ? "]" : ":");

    if (length >= HOST_BYTES || (bracketed && start[length] != ']'))
        return NULL;
    memcpy(host, start, length);
    host[length] = '\0';
    return start + length + bracketed;
}

static bool is_port(const char *text)
{
    size_t digits = strspn(text, DIGITS);
    unsigned long port = strtoul(text, NULL, 10);

    return text[digits] == '\0' && port >= 1 && port <= UINT16_MAX;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static const char *known_address(const char *host)
{
    if (strcasecmp(host, lookups.name) == 0)
        return lookups.address;
    return strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host;
}

static bool resolve(struct endpoint *endpoint, const char *port)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV}, *found;
    const char *host = endpoint->host[0] ? endpoint->host : NULL;

    if (host && lookups.ended) {
        host = known_address(host);
        hints.ai_flags |= AI_NUMERICHOST;
    }
    if (getaddrinfo(host, port, &hints, &found) != 0)
        return false;
    /* "localhost" has two addresses, and every client tries the IPv4 one. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *other = found->ai_next; other && chosen->ai_family != AF_INET; other = other->ai_next)
        if (other->ai_family == AF_INET)
            chosen = other;
    memcpy(&endpoint->address, chosen->ai_addr, chosen->ai_addrlen);
    endpoint->address_length = chosen->ai_addrlen;
    endpoint->loopback = is_loopback(&endpoint->address);
    freeaddrinfo(found);
    return true;
}

bool endpoint_parse(struct endpoint *endpoint, const char *text)
{
    *endpoint = (struct endpoint){.host = "127.0.0.1"};
    const char *port = text;

    if (text[strspn(text, DIGITS)] != '\0') {
        const char *rest = split_host(text, endpoint->host);
        if (!rest || rest[0] != ':')
            return false;
        port = rest + 1;
    }
    return is_port(port) && resolve(endpoint, port);
}

void endpoint_end_lookups(const struct endpoint *known)
{
    lookups.ended = true;
    if (getnameinfo((const struct sockaddr *)&known->address, known->address_length, lookups.address,
                    sizeof(lookups.address), NULL, 0, NI_NUMERICHOST) == 0)
        memcpy(lookups.name, known->host, sizeof(lookups.name));
}

void endpoint_format(const struct endpoint *endpoint, char text[static ENDPOINT_TEXT_BYTES])
{
    char address[INET6_ADDRSTRLEN + IF_NAMESIZE] = "", port[NI_MAXSERV] = "";
    bool bracketed = endpoint->address.ss_family == AF_INET6;

    getnameinfo((const struct sockaddr *)&endpoint->address, endpoint->address_length, address, sizeof(address), port,
                sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, ENDPOINT_TEXT_BYTES, bracketed ? "[%s]:%s" : "%s:%s", address, port);
}

int endpoint_listen(const struct endpoint *endpoint)
{
    int on = 1;
    int listener = socket(endpoint->address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (listener < 0)
        return -1;
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
        bind(listener, (const struct sockaddr *)&endpoint->address, endpoint->address_length) ||
        listen(listener, SOMAXCONN)) {
        int cause = errno;
        close(listener);
        errno = cause;
        return -1;
    }
    return listener;
}

bool endpoint_is_own_host(const struct endpoint *endpoint, const char *host_header)
{
    char host[HOST_BYTES];
    struct in6_addr literal;

    /* Browsers always send the header, so a request without one is not from a page. */
    if (host_header[0] == '\0')
        return true;
    return split_host(host_header, host) &&
           (inet_pton(AF_INET, host, &literal) == 1 || inet_pton(AF_INET6, host, &literal) == 1 ||
            strcasecmp(host, "localhost") == 0 || strcasecmp(host, endpoint->host) == 0);
}

bool credential_is_valid(const char *credential)
{
    const char *colon = strchr(credential, ':');

    return colon && colon != credential && colon[1] != '\0' && strlen(credential) <= CREDENTIAL_MAX_BYTES;
}

bool credential_matches(const char *credential, const char *authorization_header)
{
    static const char scheme[] = "Basic ";
    /* Whole zero-padded buffers are compared, so the time taken tells nothing, not even the length. */
    char expected[2 * CREDENTIAL_MAX_BYTES] = {0}, given[sizeof(expected)] = {0};

    if (strncasecmp(authorization_header, scheme, strlen(scheme)) != 0 ||
        lws_b64_encode_string(credential, (int)strlen(credential), expected, sizeof(expected)) < 0)
        return false;
    const char *token = authorization_header + strlen(scheme);
    snprintf(given, sizeof(given), "%s", token + strspn(token, " "));
    return lws_timingsafe_bcmp(expected, given, sizeof(expected)) == 0;
}
