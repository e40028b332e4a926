#include "broker/peer.h"

void peer_retained_forget(struct peer *peer, struct retained *entry)
{
    struct journal_step step = {JOURNAL_ERASE_RETAINED, .values = {peer->number, (int64_t)entry->key}};
    if (peer->bridges->durable)
        peer_journal_add(peer->bridges, step, NULL, JOURNAL_LAZY);
    retained_remove(&peer->retained, entry);
}

bool peer_retained_note(struct peer *peer, const struct mosquitto_base_msg *msg, uint64_t id, bool durable)
{
    struct retained *entry = retained_find_or_add(&peer->retained, hash_of(msg->topic));
    if (!entry)
        return false;
    entry->id = id;
    entry->store_id = msg->store_id;
    struct journal_step step = {JOURNAL_RETAINED,
                                .values = {peer->number, (int64_t)entry->key, (int64_t)id, (int64_t)msg->store_id}};
    if (durable)
        peer_journal_add(peer->bridges, step, NULL, JOURNAL_LAZY);
    return true;
}

bool peer_retained_has(const struct peer *peer, const struct mosquitto_base_msg *msg)
{
    const struct retained *entry = retained_find(peer->retained, hash_of(msg->topic));
    if (entry && entry->store_id >= msg->store_id)
        return true;
    return !peer->wants_own_retained && msg->source_id && strcmp(msg->source_id, peer->client_id) == 0;
}

void peer_retained_resend(struct peer *peer, bool its_own_too)
{
    struct retained *entry, *next;
    HASH_ITER(hh, peer->retained, entry, next)
    {
        if (peer->far_run && !outbox_may_hold(&peer->outbox, entry->key, entry->id))
            peer_retained_forget(peer, entry);
    }
    peer->wants_own_retained = its_own_too;
    mosquitto_client_queue_retained(peer->subscriber->client);
    peer->wants_own_retained = false;
}
