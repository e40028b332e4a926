#include "site/host/pacing.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "session/host/stand_in.h"

/* A peer this close is on our own network, or is a proxy there, and TCP tells nothing of the link beyond it. */
#define NEARBY_ROUND_TRIP MILLISECOND
/* Transfers are looked at this often per round trip, so that the wanted queue lasts from one look to the next. */
#define LOOKS_PER_ROUND_TRIP 8
/* The loop sleeps in whole milliseconds. */
#define SHORTEST_LOOK MILLISECOND
/* A look is up to three system calls of about 1 us, so any number of transfers takes about 3% of the processor. */
#define LOOK_PER_TRANSFER 100
/* Asking for an algorithm that is not loaded can make the kernel run modprobe, which takes milliseconds. */
#define BBR_RETRY (60 * SECOND)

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

static struct session *session_of(struct site_member *member)
{
    return container_of(member, struct site_part, member)->session;
}

static bool read_socket(struct session *session, struct socket_state *socket)
{
    bool is_tcp = socket_read_state(mosquitto_client_socket(session->client), socket);
    session->site->least_round_trip = is_tcp ? socket->least_round_trip : 0;
    return is_tcp;
}

static void lend_bbr(struct session *session, int fd)
{
    struct lanes *lanes = session->lanes;
    if (!*session->site->own_algorithm.name)
        session->site->own_algorithm = socket_algorithm(fd);
    if (socket_restart_bbr(fd))
        return;
    if (!lanes->sites->no_bbr_until)
        lanes_log(MOSQ_LOG_NOTICE, "BBR is not available, so sites on far or lossy links gain less. Load tcp_bbr.");
    lanes->sites->no_bbr_until = lanes->now + BBR_RETRY;
}

static void apply_share(struct session *session)
{
    struct site_part *pacing = session->site;
    int fd = mosquitto_client_socket(session->client);
    if (pacing->member.share != pacing->limit)
        socket_limit_rate(fd, pacing->member.share);
    pacing->limit = pacing->member.share;
    if (session->lanes->now >= session->lanes->sites->no_bbr_until &&
        site_member_lags(&pacing->site->turns, &pacing->member))
        lend_bbr(session, fd);
}

/* The algorithm that the operator chose comes back. */
static void end_transfer(struct session *session)
{
    struct socket_algorithm *own = &session->site->own_algorithm;
    apply_share(session);
    if (*own->name)
        socket_set_algorithm(mosquitto_client_socket(session->client), own->name);
    *own->name = '\0';
}

static double wanted_rate(const struct site_part *pacing, const struct socket_state *socket, uint64_t remaining_bytes)
{
    if (remaining_bytes + socket->sacked_bytes <= socket->outstanding_bytes - socket->unsent_bytes)
        return 0;
    double by_window = (double)socket->window_bytes / to_seconds(later(socket->round_trip, 1));
    bool limited = pacing->limit > 0 && (double)socket->pacing_bytes_per_s + 1 >= pacing->limit;
    return limited || socket->pacing_bytes_per_s == 0 ? by_window : fmin(by_window, (double)socket->pacing_bytes_per_s);
}

static void look_at(struct session *session)
{
    struct site_part *pacing = session->site;
    struct socket_state socket;
    struct site_progress progress = {0};
    if (read_socket(session, &socket) && pacing->member.latest.remaining_bytes > 0) {
        /* Counting what is acknowledged out of order keeps the rate smooth while a loss is repaired. */
        uint64_t delivered = socket.acked_bytes + socket.sacked_bytes;
        /* A message that was denied or made shorter on its way out leaves the socket empty sooner. */
        bool done = socket.outstanding_bytes == 0 || delivered >= pacing->done_at_bytes;
        uint64_t remaining_bytes = done ? 0 : pacing->done_at_bytes - delivered;
        progress = (struct site_progress){
            .delivered_bytes = delivered > pacing->delivered_bytes ? delivered - pacing->delivered_bytes : 0,
            .resent_bytes = (uint64_t)(socket.retransmits - pacing->retransmits) * socket.segment_bytes,
            .remaining_bytes = remaining_bytes,
            .wanted_rate = wanted_rate(pacing, &socket, remaining_bytes),
            .round_trip = socket.round_trip,
            .least_round_trip = socket.least_round_trip,
            /* QUIC's congestion control finds the rate again by itself. */
            .speeding_up = socket.in_slow_start || stand_in_of(mosquitto_client_socket(session->client)),
            .restartable = session->lanes->now >= session->lanes->sites->no_bbr_until,
            .stuck = socket.stuck,
        };
        pacing->delivered_bytes += progress.delivered_bytes;
        pacing->retransmits = socket.retransmits;
    }
    site_report(&pacing->site->turns, &pacing->member, &progress, session->lanes->now);
    if (progress.remaining_bytes == 0)
        end_transfer(session);
}

static void look_soon(struct paced_site *site, duration_t round_trip)
{
    /* Until then the rate comes from bursts of a few milliseconds. */
    duration_t interval = site->turns.flow.was_full ? round_trip / LOOKS_PER_ROUND_TRIP : 0;
    /* Only stalled subscribers are left, and nobody waits for them. */
    if (site->turns.moving_count == 0 && site->turns.waiting_count == 0)
        interval = SECOND;
    interval = later(later(interval, SHORTEST_LOOK), (duration_t)site->turns.sending_count * LOOK_PER_TRANSFER);
    timer_set_by(&site->lanes->timers, &site->timer, site->lanes->now + interval);
}

static void note_load(struct paced_site *site)
{
    site->busy_until = site->turns.moving_count > 0 ? NEVER : earlier(site->busy_until, site->lanes->now);
}

static void look_due(struct timer *timer)
{
    struct paced_site *site = container_of(timer, struct paced_site, timer);
    lanes_read_clock(site->lanes);
    for (struct site_member *member = site->turns.sending, *next; member; member = next) {
        next = member->next;
        look_at(session_of(member));
    }
    site_review(&site->turns, site->lanes->now);
    for (struct site_member *member = site->turns.sending; member; member = member->next)
        apply_share(session_of(member));
    for (struct site_member *member; (member = site_grant(&site->turns));)
        mosquitto_client_wake(session_of(member)->client);
    note_load(site);
    if (site->turns.sending)
        look_soon(site, session_of(site->turns.sending)->site->least_round_trip);
}

static void join(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    struct lanes *lanes = session->lanes;
    struct paced_site *site;
    struct socket_state socket;
    char name[sizeof site->name];
    if (!name_site(mosquitto_client_address(session->client), &lanes->sites->prefix, name, sizeof name) ||
        !read_socket(session, &socket))
        return;

    HASH_FIND_STR(lanes->sites->by_name, name, site);
    if (!site) {
        site = calloc(1, sizeof *site);
        if (!site)
            return;
        memcpy(site->name, name, strlen(name) + 1);
        site->lanes = lanes;
        site->timer.fire = look_due;
        site_init(&site->turns);
        HASH_ADD_STR(lanes->sites->by_name, name, site);
        if (!site->hh.tbl) {
            free(site);
            return;
        }
    }
    site->turns.member_count++;
    session->site->site = site;
    session->link->site_busy_until = &site->busy_until;
}

static void leave(struct session *session)
{
    struct paced_site *site = session->site->site;
    if (!site)
        return;
    site_leave(&site->turns, &session->site->member);
    note_load(site);
    *session->site = (struct site_part){.session = session};
    session->link->site_busy_until = NULL;
    if (--site->turns.member_count == 0) {
        timer_cancel(&site->lanes->timers, &site->timer);
        HASH_DELETE(hh, site->lanes->sites->by_name, site);
        free(site);
    }
}

const struct module site_module = {
    .state = SLOT(lanes, sites),
    .part = SLOT(session, site),
    .options = site_options,
    .connected = join,
    .disconnected = leave,
};

static bool is_paced(const struct site_part *pacing)
{
    return pacing->site && pacing->site->turns.member_count > 1 && pacing->least_round_trip >= NEARBY_ROUND_TRIP;
}

bool pacing_request(struct session *session, uint32_t bytes, instant_t waiting_since)
{
    struct site_part *pacing = session->site;
    if (!is_paced(pacing) || site_request(&pacing->site->turns, &pacing->member, bytes, waiting_since))
        return true;
    look_soon(pacing->site, pacing->least_round_trip);
    return false;
}

void pacing_withdraw(struct session *session)
{
    struct site_part *pacing = session->site;
    if (pacing->site) {
        site_withdraw(&pacing->site->turns, &pacing->member);
        note_load(pacing->site);
    }
}

void pacing_start(struct session *session, uint32_t bytes)
{
    struct site_part *pacing = session->site;
    struct socket_state socket;
    if (!is_paced(pacing) || !read_socket(session, &socket) || !is_paced(pacing)) {
        pacing_withdraw(session);
        return;
    }
    if (pacing->member.latest.remaining_bytes == 0) {
        pacing->delivered_bytes = socket.acked_bytes + socket.sacked_bytes;
        pacing->retransmits = socket.retransmits;
    }
    pacing->done_at_bytes = socket.acked_bytes + socket.outstanding_bytes + bytes;
    site_start(&pacing->site->turns, &pacing->member, bytes, session->lanes->now);
    note_load(pacing->site);
    apply_share(session);
    look_soon(pacing->site, pacing->least_round_trip);
}
