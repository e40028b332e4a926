#include "broker/peer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <utlist.h>

#include "broker/discards.h"
#include "broker/memory.h"

/* About 4 KB each. Further clients are answered as ordinary ones. */
#define MAX_PEERS 20000
/* A flow that has this many small messages' worth waiting is a backlog. */
#define LIVE_FLOW_MIN_BYTES (32 << 10)
/* After a cut, what was about to be sent stays in memory for this long, and half a message for that long. */
#define KEEP_IN_MEMORY (60 * SECOND)
#define KEEP_PARTIAL (3600 * SECOND)
/* A bridge that is away pauses nobody, but one that was just cut is given time to come back. */
#define KEEP_PAUSING (5 * SECOND)

static void review(struct timer *timer);

uint64_t peer_random(void)
{
    uint64_t value = 0;
    mosquitto_getrandom(&value, sizeof(value));
    return value >> 1 | 1;
}

struct peer *peer_find(struct bridges *bridges, const char *client_id)
{
    struct peer *peer = NULL;
    HASH_FIND(by_id, bridges->by_id, client_id, strlen(client_id), peer);
    return peer;
}

struct peer *peer_numbered(struct bridges *bridges, int64_t number)
{
    struct peer *peer = NULL;
    HASH_FIND(by_number, bridges->by_number, &number, sizeof(number), peer);
    return peer;
}

struct peer *peer_new(struct bridges *bridges, const char *client_id, int64_t number)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    if (!peer || !(peer->client_id = strdup(client_id))) {
        free(peer);
        return NULL;
    }
    peer->bridges = bridges;
    peer->number = number;
    peer->stream = peer_random();
    peer->seen_at_s = time(NULL);
    peer->offline_at = bridges->lanes->now;
    peer->timer.fire = review;
    peer->outbox = (struct outbox){
        .shelf = &peer_shelf,
        .context = peer,
        .live_flow_bytes = LIVE_FLOW_MIN_BYTES,
        .live_bytes = 2 * LIVE_FLOW_MIN_BYTES,
    };
    peer->sender = (struct sender){
        .hooks = &peer_sender_hooks,
        .context = peer,
        .counters = &peer->counters,
        .outbox = &peer->outbox,
    };
    peer->receiver = (struct receiver){.hooks = &peer_receiver_hooks, .context = peer, .counters = &peer->counters};
    if (number > bridges->last_number)
        bridges->last_number = number;
    HASH_ADD_KEYPTR(by_id, bridges->by_id, peer->client_id, strlen(client_id), peer);
    if (peer->by_id.tbl)
        HASH_ADD(by_number, bridges->by_number, number, sizeof(peer->number), peer);
    if (peer->by_number.tbl)
        return peer;
    if (peer->by_id.tbl)
        HASH_DELETE(by_id, bridges->by_id, peer);
    free(peer->client_id);
    free(peer);
    return NULL;
}

struct peer *peer_for(struct bridges *bridges, const char *client_id)
{
    struct peer *peer = peer_find(bridges, client_id);
    if (peer || bridges->stopping || HASH_CNT(by_id, bridges->by_id) >= MAX_PEERS)
        return peer;
    if (!bridges->journal && !peer_journal_open(bridges))
        return NULL;
    peer = peer_find(bridges, client_id);
    if (!peer && (peer = peer_new(bridges, client_id, bridges->last_number + 1))) {
        peer_journal_save(peer);
        peer_review_soon(peer);
    }
    return peer;
}

const char *peer_bridge_name(const struct peer *peer)
{
    struct mosquitto_client_terms terms = {0};
    const struct mosquitto *client = peer->subscriber ? peer->subscriber->client : mosquitto_client(peer->client_id);
    if (client)
        mosquitto_client_terms(client, &terms);
    return terms.bridge_name;
}

bool peer_is_abandoned(const struct peer *peer)
{
    return peer->outgoing && peer->bridges->started && !peer_bridge_name(peer);
}

void peer_adopt_bridge(struct bridges *bridges, const struct mosquitto *client)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    if (!terms.bridge_name || mosquitto_client_protocol_version(client) != MQTT_PROTOCOL_V5 || *bridges->open_error)
        return;
    struct peer *peer = peer_for(bridges, mosquitto_client_id(client));
    if (!peer)
        return;
    if (mosquitto_client_session(client))
        peer_attach(peer, mosquitto_client_session(client));
    peer->outgoing = true;
    peer_set_terms(peer, peer->ordinary, terms.clean_start ? 0 : bridges->lanes->options.bridge_expiry / SECOND);
}

void peer_attach(struct peer *peer, struct subscriber *subscriber)
{
    if (peer->subscriber == subscriber)
        return;
    if (peer->subscriber)
        peer_detach(peer);
    peer->subscriber = subscriber;
    subscriber->peer = peer;
    subscriber->counters.offered += peer->outbox.all.messages;
}

void peer_detach(struct peer *peer)
{
    peer->subscriber->peer = NULL;
    peer->subscriber = NULL;
    peer_review_soon(peer);
}

bool peer_is_journaled(const struct peer *peer)
{
    return peer->bridges->durable && peer->keep_s > 0 && !peer->ordinary;
}

void peer_set_terms(struct peer *peer, bool ordinary, int64_t keep_s)
{
    peer->bridges->keeping_count -= peer_is_journaled(peer);
    peer->ordinary = ordinary;
    peer->keep_s = keep_s;
    peer->bridges->keeping_count += peer_is_journaled(peer);
    peer_journal_save(peer);
}

void peer_free(struct peer *peer)
{
    struct bridges *bridges = peer->bridges;
    if (peer->subscriber)
        peer->subscriber->peer = NULL;
    if (peer->settling_prev)
        DL_DELETE2(bridges->settling, peer, settling_prev, settling_next);
    bridges->keeping_count -= peer_is_journaled(peer);
    peer_in_unfollow(peer);
    timer_cancel(&bridges->lanes->timers, &peer->timer);
    sender_recall(&peer->sender);
    outbox_clear(&peer->outbox);
    receiver_free(&peer->receiver);
    peer_session_free_found(peer);
    retained_clear(&peer->retained);
    HASH_DELETE(by_id, bridges->by_id, peer);
    HASH_DELETE(by_number, bridges->by_number, peer);
    free(peer->client_id);
    free(peer);
}

void peer_count_discards(struct peer *peer, enum discard_reason reason, uint64_t count)
{
    struct lanes *lanes = peer->bridges->lanes;
    if (count == 0)
        return;
    peer->counters.discarded_messages += count;
    lanes->counters.discarded[reason] += count - (peer->subscriber != NULL);
    if (peer->subscriber) {
        peer->subscriber->counters.discarded[reason] += count - 1;
        subscriber_count_discard(peer->subscriber, reason);
    }
}

void peer_discard_all(struct peer *peer, enum discard_reason reason)
{
    sender_recall(&peer->sender);
    if (peer->outbox.flows)
        peer_journal_clear(peer, JOURNAL_CLEAR_MESSAGES);
    if (peer->retained)
        peer_journal_clear(peer, JOURNAL_CLEAR_RETAINED);
    peer_count_discards(peer, reason, peer->outbox.all.messages);
    outbox_clear(&peer->outbox);
    retained_clear(&peer->retained);
    peer->generation++;
}

void peer_review_soon(struct peer *peer)
{
    struct lanes *lanes = peer->bridges->lanes;
    timer_set(&lanes->timers, &peer->timer, lanes->now);
}

static instant_t let_go(struct peer *peer)
{
    instant_t now = peer->bridges->lanes->now;
    if (peer->has_paused_publishers) {
        if (now < peer->offline_at + KEEP_PAUSING)
            return peer->offline_at + KEEP_PAUSING;
        peer->has_paused_publishers = false;
        memory_resume_for_spool(peer->bridges->lanes);
    }
    if (now < peer->offline_at + KEEP_IN_MEMORY)
        return peer->offline_at + KEEP_IN_MEMORY;
    sender_recall(&peer->sender);
    outbox_shelve(&peer->outbox);
    if (now < peer->offline_at + KEEP_PARTIAL)
        return peer->offline_at + KEEP_PARTIAL;
    receiver_drop_partials(&peer->receiver);
    return NEVER;
}

/* Mosquitto restores a bridge's session for ever, whether or not it is still configured. */
static bool has_abandoned_session(const struct peer *peer)
{
    return peer_is_abandoned(peer) && !peer->ordinary && mosquitto_client(peer->client_id);
}

static bool holds_nothing(const struct peer *peer)
{
    return !peer->outbox.flows && !peer->receiver.marks && !peer->subscriber && !peer->session_is_stored &&
           !has_abandoned_session(peer);
}

/* Returns 0 if the peer is gone.
 * Its messages go when its session would. Its marks stay for bridge_expiry at least, since it may yet send again. */
static instant_t expire(struct peer *peer)
{
    struct lanes *lanes = peer->bridges->lanes;
    int64_t away_s = time(NULL) - peer->seen_at_s;
    int64_t remember_s = later(peer->keep_s, lanes->options.bridge_expiry / SECOND);
    if (away_s > peer->keep_s || !mosquitto_client(peer->client_id))
        peer_session_forget(peer);
    if (away_s > peer->keep_s && peer->outbox.flows) {
        uint64_t count = peer->outbox.all.messages;
        peer_discard_all(peer, DISCARD_SESSION_ENDED);
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s has been away for %" PRId64 " s: its %" PRIu64 " message(s) have expired.",
                  peer->client_id, away_s, count);
    }
    if (away_s <= remember_s && !holds_nothing(peer))
        return lanes->now + ((away_s > peer->keep_s ? remember_s : peer->keep_s) - away_s + 1) * SECOND;

    if (!holds_nothing(peer))
        lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has been away for %" PRId64 " s, and is forgotten.", peer->client_id,
                  away_s);
    peer_discard_all(peer, DISCARD_SESSION_ENDED);
    peer_journal_clear(peer, JOURNAL_CLEAR_MARKS);
    /* Persistence may bring the session back, so the record stays until a start finds none. */
    if (has_abandoned_session(peer))
        mosquitto_persist_client_delete(peer->client_id);
    else
        peer_journal_clear(peer, JOURNAL_ERASE_PEER);
    peer_free(peer);
    return 0;
}

static void review(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, timer);
    struct lanes *lanes = peer->bridges->lanes;
    /* The first turn has every peer reviewed, once it is known which have sessions. */
    if (!peer->bridges->started)
        return;
    peer_in_settle(peer);
    instant_t due = peer_report_review(peer);
    if (peer->online) {
        due = earlier(due, peer_link_review(peer));
    } else {
        due = earlier(due, let_go(peer));
    }
    bool in_use = peer->online || peer_bridge_name(peer);
    if (in_use != (peer->seen_at_s == 0)) {
        peer->seen_at_s = in_use ? 0 : time(NULL);
        peer_journal_save(peer);
    }
    if (!in_use) {
        instant_t expiry = expire(peer);
        if (expiry == 0)
            return;
        due = earlier(due, expiry);
    }
    /* Something above may have asked for another review. */
    if (!timer_is_set(&lanes->timers, timer))
        timer_set(&lanes->timers, timer, due);
}
