/* Mosquitto saves sessions late or never. Without its subscriptions, a far end that connects to this broker would miss
 * what is published here between a restart and its next connection. */
#include <stdlib.h>
#include <time.h>
#include <utlist.h>

#include "broker/bridges.h"
#include "broker/peer.h"

struct found_subscription {
    struct found_subscription *next;
    uint32_t identifier;
    uint8_t options;
    char filter[];
};

struct found_session {
    struct found_subscription *subscriptions;
    uint16_t listener_port;
    bool has_username;
    char username[];
};

void peer_session_connected(struct peer *peer, const struct mosquitto_client_terms *terms)
{
    bool wanted = !terms->bridge_name && peer_is_journaled(peer);
    if (!wanted || terms->clean_start)
        peer_session_forget(peer);
    if (!wanted)
        return;
    const struct mosquitto *client = peer->subscriber->client;
    const char *username = mosquitto_client_username(client);
    struct journal_step step = {JOURNAL_SESSION,
                                .values = {peer->number, mosquitto_client_port(client), username != NULL}};
    peer_journal_add_text(peer->bridges, step, username ? username : "", JOURNAL_PROMPT);
    peer->session_is_stored = true;
}

void bridges_subscription_changes(struct subscriber *subscriber, const struct mosquitto_subscription *subscription,
                                  bool added)
{
    struct peer *peer = subscriber->peer;
    if (!peer || !peer->session_is_stored)
        return;
    struct journal_step step = {
        added ? JOURNAL_SUBSCRIBE : JOURNAL_UNSUBSCRIBE,
        .values = {peer->number, subscription->options, subscription->identifier},
    };
    peer_journal_add_text(peer->bridges, step, subscription->topic_filter, JOURNAL_SYNCED);
}

void peer_session_forget(struct peer *peer)
{
    if (!peer->session_is_stored)
        return;
    peer->session_is_stored = false;
    peer_journal_clear(peer, JOURNAL_CLEAR_SUBSCRIPTIONS);
    peer_journal_clear(peer, JOURNAL_ERASE_SESSION);
}

bool peer_session_found(struct peer *peer, const int64_t *values, const char *username)
{
    size_t bytes = strlen(username) + 1;
    struct found_session *session = malloc(sizeof(*session) + bytes);
    if (!session)
        return false;
    *session = (struct found_session){.listener_port = (uint16_t)values[1], .has_username = values[2]};
    memcpy(session->username, username, bytes);
    peer->found_session = session;
    peer->session_is_stored = true;
    return true;
}

bool peer_session_found_subscription(struct peer *peer, const int64_t *values, const char *filter)
{
    size_t bytes = strlen(filter) + 1;
    struct found_subscription *subscription = peer->found_session ? malloc(sizeof(*subscription) + bytes) : NULL;
    if (!subscription)
        return false;
    *subscription = (struct found_subscription){.options = (uint8_t)values[1], .identifier = (uint32_t)values[2]};
    memcpy(subscription->filter, filter, bytes);
    LL_PREPEND(peer->found_session->subscriptions, subscription);
    return true;
}

void peer_session_free_found(struct peer *peer)
{
    if (!peer->found_session)
        return;
    struct found_subscription *subscription, *next;
    LL_FOREACH_SAFE(peer->found_session->subscriptions, subscription, next)
    {
        free(subscription);
    }
    free(peer->found_session);
    peer->found_session = NULL;
}

static int add_client(const struct peer *peer, time_t expires_at_s)
{
    const struct found_session *session = peer->found_session;
    /* Mosquitto takes the strings that it keeps, and leaves NULL. */
    struct mosquitto_client client = {
        .clientid = mosquitto_strdup(peer->client_id),
        .username = session->has_username ? mosquitto_strdup(session->username) : NULL,
        .session_expiry_time = expires_at_s,
        .session_expiry_interval = (uint32_t)peer->keep_s,
        .listener_port = session->listener_port,
        .max_qos = 2,
        .retain_available = true,
    };
    int error = session->has_username && !client.username ? MOSQ_ERR_NOMEM : mosquitto_persist_client_add(&client);
    mosquitto_free(client.clientid);
    mosquitto_free(client.username);
    return error;
}

/* A session that Mosquitto has restored may be older than some of its subscriptions, so it gets them too. */
static int recreate(struct peer *peer, time_t expires_at_s)
{
    int error = mosquitto_client(peer->client_id) ? MOSQ_ERR_SUCCESS : add_client(peer, expires_at_s);
    for (struct found_subscription *found = peer->found_session->subscriptions; found && !error; found = found->next) {
        struct mosquitto_subscription subscription = {
            .clientid = peer->client_id,
            .topic_filter = found->filter,
            .identifier = found->identifier,
            .options = found->options,
        };
        error = mosquitto_subscription_add(&subscription);
        if (error == MOSQ_ERR_SUB_EXISTS)
            error = MOSQ_ERR_SUCCESS;
    }
    return error;
}

void peer_session_restore(struct peer *peer)
{
    if (!peer->found_session)
        return;
    time_t now_s = time(NULL);
    time_t expires_at_s = (peer->seen_at_s ? peer->seen_at_s : now_s) + peer->keep_s;
    int error = MOSQ_ERR_SUCCESS;
    if (expires_at_s < now_s || peer_bridge_name(peer))
        peer_session_forget(peer);
    else
        error = recreate(peer, expires_at_s);
    if (error)
        lanes_log(MOSQ_LOG_ERR, "Cannot restore the subscriptions of bridge %s: %s", peer->client_id,
                  mosquitto_strerror(error));
    peer_session_free_found(peer);
}
