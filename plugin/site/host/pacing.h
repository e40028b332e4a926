/* Groups connected sessions into sites by address, and follows their large transfers through TCP. */
#pragma once

#include <netinet/in.h>
#include <uthash.h>

#include "link/host/measure.h"
#include "session/host/socket.h"
#include "site/options.h"
#include "site/site.h"

struct paced_site {
    UT_hash_handle hh;
    char name[INET6_ADDRSTRLEN + sizeof "/128"]; /* an address, or a prefix */
    struct lanes *lanes;
    struct site turns;
    instant_t busy_until; /* NEVER while it has a transfer */
    struct timer timer;
};

struct sites {
    struct site_prefix prefix;
    struct paced_site *by_name;
    instant_t no_bbr_until; /* 0 unless the kernel has refused it */
};

struct site_part {
    struct session *session;
    struct paced_site *site; /* NULL if it is in none */
    struct site_member member;
    duration_t least_round_trip;
    double limit;         /* on its socket's rate; 0 is none */
    uint32_t retransmits; /* TCP's counts at the last look */
    uint64_t delivered_bytes;
    uint64_t done_at_bytes;                /* what that count is when the transfer ends */
    struct socket_algorithm own_algorithm; /* while a transfer has BBR in its place */
};

extern const struct module site_module;

/* Whether it is the session's turn. If not, it is woken when it is. */
bool pacing_request(struct session *session, uint32_t bytes, instant_t waiting_since);
/* It does not want a turn at present. */
void pacing_withdraw(struct session *session);
void pacing_start(struct session *session, uint32_t bytes);
