/* Mosquitto saves sessions late or never. Without its subscriptions, a far end that connects to this broker would miss
 * what is published here between a restart and its next connection. */
#include <stdlib.h>
#include <time.h>
#include <utlist.h>
#include <xxhash.h>

#include "outbox/host/outlet.h"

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

void subscriptions_connected(struct outlet *outlet, const struct mosquitto_client_terms *terms)
{
    bool wanted = !terms->bridge_name && outlet_is_journaled(outlet);
    if (!wanted || terms->clean_start)
        subscriptions_forget(outlet);
    if (!wanted)
        return;
    const struct mosquitto *client = outlet->session->client;
    const char *username = mosquitto_client_username(client);
    struct journal_fact fact = {0, JOURNAL_SESSION_FACT,
                                .values = {(uint64_t)mosquitto_client_port(client), username != NULL}};
    keeper_note(&outlet->keeper, (struct journal_step){JOURNAL_SET, JOURNAL_PROMPT, .fact = fact}, username);
    outlet->session_is_stored = true;
}

void subscriptions_change(struct session *session, const struct mosquitto_subscription *subscription, bool added)
{
    struct outlet *outlet = session->outlet;
    if (!outlet || !outlet->session_is_stored)
        return;
    const char *filter = subscription->topic_filter;
    struct journal_fact fact = {0, JOURNAL_SUBSCRIPTION_FACT, XXH3_64bits(filter, strlen(filter)),
                                .values = {subscription->options, subscription->identifier}};
    /* With no room for it, the subscription lasts only as long as Mosquitto keeps it. */
    if (!added || scribe_can_index(outlet->lanes->scribe, false))
        keeper_note(&outlet->keeper,
                    (struct journal_step){added ? JOURNAL_SET : JOURNAL_UNSET, JOURNAL_SYNCED, .fact = fact},
                    added ? filter : NULL);
}

void subscriptions_forget(struct outlet *outlet)
{
    if (!outlet->session_is_stored)
        return;
    outlet->session_is_stored = false;
    keeper_clear_facts(&outlet->keeper, JOURNAL_SUBSCRIPTION_FACT, 0);
    keeper_clear_facts(&outlet->keeper, JOURNAL_SESSION_FACT, 0);
}

bool subscriptions_found_session(struct outlet *outlet, const uint64_t *values, const char *username)
{
    size_t bytes = strlen(username) + 1;
    struct found_session *session = malloc(sizeof(*session) + bytes);
    if (!session)
        return false;
    *session = (struct found_session){.listener_port = (uint16_t)values[0], .has_username = values[1]};
    memcpy(session->username, username, bytes);
    outlet->found_session = session;
    outlet->session_is_stored = true;
    return true;
}

bool subscriptions_found(struct outlet *outlet, const uint64_t *values, const char *filter)
{
    size_t bytes = strlen(filter) + 1;
    if (!outlet->found_session)
        return true;
    struct found_subscription *subscription = malloc(sizeof(*subscription) + bytes);
    if (!subscription)
        return false;
    *subscription = (struct found_subscription){.options = (uint8_t)values[0], .identifier = (uint32_t)values[1]};
    memcpy(subscription->filter, filter, bytes);
    LL_PREPEND(outlet->found_session->subscriptions, subscription);
    return true;
}

void subscriptions_free_found(struct outlet *outlet)
{
    if (!outlet->found_session)
        return;
    struct found_subscription *subscription, *next;
    LL_FOREACH_SAFE (outlet->found_session->subscriptions, subscription, next) {
        free(subscription);
    }
    free(outlet->found_session);
    outlet->found_session = NULL;
}

static int add_client(const struct outlet *outlet, time_t expires_at_s)
{
    const struct found_session *session = outlet->found_session;
    /* Mosquitto takes the strings that it keeps, and leaves NULL. */
    struct mosquitto_client client = {
        .clientid = mosquitto_strdup(outlet->client_id),
        .username = session->has_username ? mosquitto_strdup(session->username) : NULL,
        .session_expiry_time = expires_at_s,
        .session_expiry_interval = (uint32_t)outlet->keep_s,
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
static int recreate(struct outlet *outlet, time_t expires_at_s)
{
    int error = mosquitto_client(outlet->client_id) ? MOSQ_ERR_SUCCESS : add_client(outlet, expires_at_s);
    for (struct found_subscription *found = outlet->found_session->subscriptions; found && !error;
         found = found->next) {
        struct mosquitto_subscription subscription = {
            .clientid = outlet->client_id,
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

void subscriptions_restore(struct outlet *outlet)
{
    if (!outlet->found_session)
        return;
    time_t now_s = time(NULL);
    time_t expires_at_s = (outlet->seen_at_s ? outlet->seen_at_s : now_s) + outlet->keep_s;
    int error = MOSQ_ERR_SUCCESS;
    if (expires_at_s < now_s || outlet_bridge_name(outlet))
        subscriptions_forget(outlet);
    else
        error = recreate(outlet, expires_at_s);
    if (error)
        lanes_log(MOSQ_LOG_ERR, "Cannot restore the subscriptions of bridge %s: %s", outlet->client_id,
                  mosquitto_strerror(error));
    subscriptions_free_found(outlet);
}
