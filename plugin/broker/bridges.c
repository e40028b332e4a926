#include "broker/bridges.h"

#include <stdlib.h>

#include "broker/peer.h"

static const struct mosquitto_carrier carrier = {
    .version = MOSQ_CARRIER_VERSION,
    .hello = peer_link_hello,
    .take = peer_take,
    .route_early = peer_take_route_early,
};

static int adopt_bridge(const struct mosquitto *client, void *bridges)
{
    peer_adopt_bridge(bridges, client);
    return MOSQ_ERR_SUCCESS;
}

/* Mosquitto has made its bridges by the first turn. Those that have not connected yet are shown too. */
static void adopt_bridges(struct timer *timer)
{
    struct bridges *bridges = container_of(timer, struct bridges, start_timer);
    mosquitto_apply_on_all_clients(adopt_bridge, bridges);
    bridges->started = true;
    for (struct peer *peer = bridges->by_id; peer; peer = peer->by_id.next) {
        peer_session_restore(peer);
        if (peer_is_abandoned(peer))
            peer_report_abandoned(peer);
        peer_review_soon(peer);
    }
}

int bridges_start(struct lanes *lanes)
{
    struct bridges *bridges = lanes->bridges = calloc(1, sizeof(*bridges));
    if (!bridges)
        return MOSQ_ERR_NOMEM;
    bridges->lanes = lanes;
    bridges->run = peer_random();
    bridges->start_timer.fire = adopt_bridges;
    timer_set(&lanes->timers, &bridges->start_timer, lanes->now);
    peer_journal_prepare(bridges);

    /* A broker with no bridges makes no journal. */
    const char *folder = peer_journal_folder(lanes);
    if (folder && journal_exists(folder) && !peer_journal_open(bridges)) {
        lanes_log(MOSQ_LOG_ERR, "Cannot open the bridge journal %s.", bridges->open_error);
        return MOSQ_ERR_INVAL;
    }
    int error = mosquitto_carrier_register(&carrier);
    return error ? error : mosquitto_intercept_register(lanes->identifier, WIRE_TOPIC, peer_link_intercept, lanes);
}

void bridges_stop(struct lanes *lanes)
{
    struct bridges *bridges = lanes->bridges;
    if (!bridges)
        return;
    bridges->stopping = true;
    struct peer *peer, *next;
    HASH_ITER(by_id, bridges->by_id, peer, next)
    {
        peer_free(peer);
    }
    peer_journal_close(bridges);
    timer_cancel(&lanes->timers, &bridges->start_timer);
    free(bridges);
    lanes->bridges = NULL;
}

void bridges_session_new(struct subscriber *subscriber)
{
    struct bridges *bridges = subscriber->lanes->bridges;
    struct peer *peer = bridges && bridges->by_id ? peer_find(bridges, subscriber_id(subscriber)) : NULL;
    if (peer)
        peer_attach(peer, subscriber);
}

void bridges_session_free(struct subscriber *subscriber)
{
    if (subscriber->peer)
        peer_detach(subscriber->peer);
    if (!subscriber->following_peers)
        return;
    for (struct peer *peer = subscriber->lanes->bridges->by_id; peer; peer = peer->by_id.next) {
        if (peer->fullest == subscriber)
            peer_in_unfollow(peer);
    }
}

void bridges_each(struct lanes *lanes, void (*visit)(void *context, const struct bridge_figures *), void *context)
{
    for (const struct peer *peer = lanes->bridges->by_id; peer; peer = peer->by_id.next) {
        struct bridge_figures figures = peer_figures(peer);
        visit(context, &figures);
    }
}
