#include "outbox/host/outlet.h"

/* A flow that has this many small messages' worth waiting is a backlog. */
#define LIVE_FLOW_MIN_BYTES (32 << 10)

struct outlet *outlet_find(const struct outlets *outlets, const char *client_id)
{
    struct outlet *outlet = NULL;
    HASH_FIND(by_id, outlets->by_id, client_id, strlen(client_id), outlet);
    return outlet;
}

struct outlet *outlet_numbered(const struct outlets *outlets, int64_t number)
{
    struct outlet *outlet = NULL;
    HASH_FIND(by_number, outlets->by_number, &number, sizeof(number), outlet);
    return outlet;
}

bool outlet_open(struct outlet *outlet, struct lanes *lanes, const char *client_id, int64_t number)
{
    struct outlets *outlets = lanes->outlets;
    outlet->lanes = lanes;
    outlet->client_id = strdup(client_id);
    outlet->number = number;
    outlet->seen_at_s = time(NULL);
    outlet->outbox = (struct outbox){&journal_shelf, outlet, .live_flow_bytes = LIVE_FLOW_MIN_BYTES,
                                     .live_bytes = 2 * LIVE_FLOW_MIN_BYTES};
    outlets->last_number = later(outlets->last_number, number);
    if (outlet->client_id)
        HASH_ADD_KEYPTR(by_id, outlets->by_id, outlet->client_id, strlen(client_id), outlet);
    if (outlet->by_id.tbl)
        HASH_ADD(by_number, outlets->by_number, number, sizeof(outlet->number), outlet);
    if (outlet->by_number.tbl)
        return true;
    if (outlet->by_id.tbl)
        HASH_DELETE(by_id, outlets->by_id, outlet);
    free(outlet->client_id);
    return false;
}

void outlet_close(struct outlet *outlet)
{
    struct outlets *outlets = outlet->lanes->outlets;
    outlet_attach(outlet, NULL);
    outlet_set_terms(outlet, true, 0);
    outbox_clear(&outlet->outbox);
    subscriptions_free_found(outlet);
    retained_clear(&outlet->retained);
    HASH_DELETE(by_id, outlets->by_id, outlet);
    HASH_DELETE(by_number, outlets->by_number, outlet);
    free(outlet->client_id);
}

void outlet_attach(struct outlet *outlet, struct session *session)
{
    if (outlet->session == session)
        return;
    if (outlet->session)
        outlet->session->outlet = NULL;
    outlet->session = session;
    if (session) {
        session->outlet = outlet;
        session->counters.offered += outlet->outbox.all.messages;
    }
}

const char *outlet_bridge_name(const struct outlet *outlet)
{
    struct mosquitto_client_terms terms = {0};
    const struct mosquitto *client = outlet->session ? outlet->session->client : mosquitto_client(outlet->client_id);
    if (client)
        mosquitto_client_terms(client, &terms);
    return terms.bridge_name;
}

bool outlet_is_journaled(const struct outlet *outlet)
{
    return outlet->lanes->scribe->durable && outlet->keep_s > 0 && !outlet->ordinary;
}

void outlet_set_terms(struct outlet *outlet, bool ordinary, int64_t keep_s)
{
    outlet->lanes->outlets->journaled_count -= outlet_is_journaled(outlet);
    outlet->ordinary = ordinary;
    outlet->keep_s = keep_s;
    outlet->lanes->outlets->journaled_count += outlet_is_journaled(outlet);
}

void outlet_count_discards(struct outlet *outlet, enum discard_reason reason, uint64_t count)
{
    /* The bridge counts refusals by themselves. */
    outlet->discarded_messages += reason == DISCARD_REFUSED ? 0 : count;
    if (outlet->session && count > 0)
        session_count_discards(outlet->session, reason, count);
    else
        outlet->lanes->counters.discarded[reason] += count;
}

void outlet_discard_all(struct outlet *outlet, enum discard_reason reason)
{
    if (outlet->outbox.flows)
        outlet_store_clearing(outlet, JOURNAL_CLEAR_MESSAGES);
    if (outlet->retained)
        outlet_store_clearing(outlet, JOURNAL_CLEAR_RETAINED);
    outlet_count_discards(outlet, reason, outlet->outbox.all.messages);
    outbox_clear(&outlet->outbox);
    retained_clear(&outlet->retained);
    outlet->generation++;
}

static void release_body(struct lanes *lanes)
{
    body_release(lanes->publish.body);
}

const struct module outbox_module = {
    .state = SLOT(lanes, outlets),
    .options = outbox_options,
    .published = release_body,
    .subscribes = subscriptions_change,
};
