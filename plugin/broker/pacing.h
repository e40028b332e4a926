/* Groups connected subscribers into sites by address, and follows their large transfers through TCP. */
#ifndef LANES_BROKER_PACING_H
#define LANES_BROKER_PACING_H

#include <netinet/in.h>

#include <uthash.h>

#include "broker/timers.h"
#include "site/site.h"

struct subscriber;

/* In lanes->sites. */
struct paced_site {
    UT_hash_handle hh;
    char name[INET6_ADDRSTRLEN + sizeof "/128"]; /* an address, or a prefix */
    struct lanes *lanes;
    uint32_t members;
    struct site turns;
    struct timer timer;
    instant_t probes_began_at; /* the latest run of probes that may share its queue */
    uint64_t probe_bytes;
    instant_t busy_at; /* when it last had a transfer */
};

struct pacing {
    struct paced_site *site; /* NULL if it is in none */
    struct site_member member;
    duration_t least_round_trip;
    bool is_limited;          /* its socket has a rate limit */
    uint64_t delivered_bytes; /* TCP's count at the last look */
    uint64_t done_at_bytes;   /* what that count is when the transfer ends */
};

void pacing_join(struct subscriber *subscriber);
void pacing_leave(struct subscriber *subscriber);

/* Whether it is the subscriber's turn. If not, it is woken when it is. */
bool pacing_request(struct subscriber *subscriber, uint32_t bytes, instant_t waiting_since);
/* It does not want a turn at present. */
void pacing_withdraw(struct subscriber *subscriber);
void pacing_start(struct subscriber *subscriber, uint32_t bytes);

/* Whether the site's own transfers, and not the link, may have delayed what was sent at `sent_at`. */
bool pacing_was_busy(const struct subscriber *subscriber, instant_t sent_at);

/* A small message, with nothing of this subscriber's ahead of it, has been acknowledged. */
void pacing_round_trip(struct subscriber *subscriber, instant_t sent_at, instant_t now);

#endif
