#include "broker/pacing.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "broker/socket.h"
#include "broker/subscriber.h"

/* A peer this close is on our own network, or is a proxy there, and TCP tells nothing of the link beyond it. */
#define NEARBY_ROUND_TRIP MILLISECOND
/* Transfers are looked at this often per round trip, so that a turn passes on with little delay. */
#define LOOKS_PER_ROUND_TRIP 4
#define SHORTEST_LOOK (2 * MILLISECOND)
/* A look is up to three system calls of about 1 us, so any number of transfers takes about 3% of the processor. */
#define LOOK_PER_TRANSFER 100

static bool name_site(const char *address, const struct site_prefix *prefix, char *name, size_t size)
{
    struct in6_addr binary;
    uint8_t *bytes = binary.s6_addr;
    if (!address || !prefix->enabled)
        return false;
    int family = strchr(address, ':') ? AF_INET6 : AF_INET;
    if (inet_pton(family, address, bytes) != 1)
        return false;
    if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&binary)) {
        family = AF_INET;
        bytes += 12;
    }

    unsigned all_bits = family == AF_INET ? 32 : 128;
    unsigned bits = family == AF_INET ? prefix->ipv4_bits : prefix->ipv6_bits;
    for (unsigned bit = bits; bit < all_bits; bit++)
        bytes[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
    char text[INET6_ADDRSTRLEN];
    inet_ntop(family, bytes, text, sizeof text);
    return (bits == all_bits ? snprintf(name, size, "%s", text) : snprintf(name, size, "%s/%u", text, bits)) > 0;
}

static struct subscriber *subscriber_of(struct site_member *member)
{
    return container_of(member, struct subscriber, pacing.member);
}

static bool read_socket(struct subscriber *subscriber, struct socket_state *socket)
{
    bool is_tcp = socket_read_state(mosquitto_client_socket(subscriber->client), socket);
    subscriber->pacing.least_round_trip = is_tcp ? socket->least_round_trip : 0;
    return is_tcp;
}

static void apply_share(struct subscriber *subscriber)
{
    struct pacing *pacing = &subscriber->pacing;
    double share = site_share(&pacing->site->turns, &pacing->member);
    if (share > 0 || pacing->is_limited)
        socket_limit_rate(mosquitto_client_socket(subscriber->client), share);
    pacing->is_limited = share > 0;
}

static void look_at(struct subscriber *subscriber)
{
    struct pacing *pacing = &subscriber->pacing;
    struct socket_state socket;
    struct site_progress progress = {0};
    if (read_socket(subscriber, &socket) && pacing->member.remaining_bytes > 0) {
        /* Counting what is acknowledged out of order keeps the rate smooth while a loss is repaired. */
        uint64_t delivered = socket.acked_bytes + socket.sacked_bytes;
        /* A message that was denied or made shorter on its way out leaves the socket empty sooner. */
        bool done = socket.acked_bytes >= pacing->done_at_bytes || socket.outstanding_bytes == 0;
        progress = (struct site_progress){
            .delivered_bytes = delivered > pacing->delivered_bytes ? delivered - pacing->delivered_bytes : 0,
            .remaining_bytes = done || delivered >= pacing->done_at_bytes ? 0 : pacing->done_at_bytes - delivered,
            .flight_bytes = socket.outstanding_bytes - socket.unsent_bytes,
            .window_bytes = socket.window_bytes,
            .round_trip = socket.round_trip,
            .least_round_trip = socket.least_round_trip,
            .stuck = socket.stuck,
        };
        pacing->delivered_bytes += progress.delivered_bytes;
    }
    site_report(&pacing->site->turns, &pacing->member, &progress, subscriber->lanes->now);
    if (pacing->member.remaining_bytes == 0)
        apply_share(subscriber);
}

static void look_soon(struct paced_site *site, duration_t round_trip)
{
    duration_t interval = later(round_trip / LOOKS_PER_ROUND_TRIP, SHORTEST_LOOK);
    /* Only stalled subscribers are left, and nobody waits for them. */
    if (site->turns.load == 0 && site->turns.waiting_count == 0)
        interval = SECOND;
    instant_t deadline = site->lanes->now + later(interval, (duration_t)site->turns.sending_count * LOOK_PER_TRANSFER);
    if (!timer_is_set(&site->lanes->timers, &site->timer) || deadline < site->timer.node.key)
        timer_set(&site->lanes->timers, &site->timer, deadline);
}

static void look_due(struct timer *timer)
{
    struct paced_site *site = container_of(timer, struct paced_site, timer);
    if (site->turns.load > 0)
        site->busy_at = site->lanes->now;
    for (struct site_member *member = site->turns.sending, *next; member; member = next) {
        next = member->next;
        look_at(subscriber_of(member));
    }
    site_review(&site->turns, site->lanes->now);
    for (struct site_member *member = site->turns.sending; member; member = member->next)
        apply_share(subscriber_of(member));
    for (struct site_member *member; (member = site_grant(&site->turns));)
        mosquitto_client_wake(subscriber_of(member)->client);
    if (site->turns.sending)
        look_soon(site, subscriber_of(site->turns.sending)->pacing.least_round_trip);
}

void pacing_join(struct subscriber *subscriber)
{
    struct lanes *lanes = subscriber->lanes;
    struct paced_site *site;
    struct socket_state socket;
    char name[sizeof site->name];
    if (!name_site(mosquitto_client_address(subscriber->client), &lanes->options.site_prefix, name, sizeof name) ||
        !read_socket(subscriber, &socket))
        return;

    HASH_FIND_STR(lanes->sites, name, site);
    if (!site) {
        site = calloc(1, sizeof *site);
        if (!site)
            return;
        memcpy(site->name, name, strlen(name) + 1);
        site->lanes = lanes;
        site->timer.fire = look_due;
        site_init(&site->turns);
        HASH_ADD_STR(lanes->sites, name, site);
        if (!site->hh.tbl) {
            free(site);
            return;
        }
    }
    site->members++;
    subscriber->pacing.site = site;
}

void pacing_leave(struct subscriber *subscriber)
{
    struct paced_site *site = subscriber->pacing.site;
    if (!site)
        return;
    site_leave(&site->turns, &subscriber->pacing.member);
    subscriber->pacing = (struct pacing){0};
    if (--site->members == 0) {
        timer_cancel(&site->lanes->timers, &site->timer);
        HASH_DELETE(hh, site->lanes->sites, site);
        free(site);
    }
}

static bool is_paced(const struct pacing *pacing)
{
    return pacing->site && pacing->site->members > 1 && pacing->least_round_trip >= NEARBY_ROUND_TRIP;
}

bool pacing_request(struct subscriber *subscriber, uint32_t bytes, instant_t waiting_since)
{
    struct pacing *pacing = &subscriber->pacing;
    if (!is_paced(pacing) || site_request(&pacing->site->turns, &pacing->member, bytes, waiting_since))
        return true;
    look_soon(pacing->site, pacing->least_round_trip);
    return false;
}

void pacing_withdraw(struct subscriber *subscriber)
{
    if (subscriber->pacing.site)
        site_withdraw(&subscriber->pacing.site->turns, &subscriber->pacing.member);
}

void pacing_start(struct subscriber *subscriber, uint32_t bytes)
{
    struct pacing *pacing = &subscriber->pacing;
    struct socket_state socket;
    if (!is_paced(pacing) || !read_socket(subscriber, &socket) || !is_paced(pacing)) {
        pacing_withdraw(subscriber);
        return;
    }
    if (pacing->member.remaining_bytes == 0)
        pacing->delivered_bytes = socket.acked_bytes + socket.sacked_bytes;
    pacing->done_at_bytes = socket.acked_bytes + socket.outstanding_bytes + bytes;
    site_start(&pacing->site->turns, &pacing->member, bytes, socket.window_bytes, subscriber->lanes->now);
    apply_share(subscriber);
    look_soon(pacing->site, pacing->least_round_trip);
}

bool pacing_was_busy(const struct subscriber *subscriber, instant_t sent_at)
{
    const struct paced_site *site = subscriber->pacing.site;
    return site && (site->turns.load > 0 || site->busy_at >= sent_at);
}

void pacing_round_trip(struct subscriber *subscriber, instant_t sent_at, instant_t now)
{
    struct pacing *pacing = &subscriber->pacing;
    if (pacing->site && heap_holds(&pacing->site->turns.waiting, &pacing->member.place))
        site_width_neighbour(&pacing->site->turns.width, sent_at, now - sent_at - pacing->least_round_trip);
}
