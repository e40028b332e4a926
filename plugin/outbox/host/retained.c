/* Which retained messages a far end has had. */
#include "outbox/host/outlet.h"

void outlet_forget_retained(struct outlet *outlet, struct retained *entry)
{
    struct journal_step step = {JOURNAL_ERASE_RETAINED, .values = {outlet->number, (int64_t)entry->key}};
    if (outlet->lanes->scribe->durable)
        outlet_store(outlet, step, NULL, JOURNAL_LAZY);
    retained_remove(&outlet->retained, entry);
}

bool outlet_note_retained(struct outlet *outlet, const struct mosquitto_base_msg *msg, uint64_t id, bool durable)
{
    struct retained *entry = retained_find_or_add(&outlet->retained, order_hash(msg->topic));
    if (!entry)
        return false;
    entry->id = id;
    entry->store_id = msg->store_id;
    struct journal_step step = {JOURNAL_RETAINED,
                                .values = {outlet->number, (int64_t)entry->key, (int64_t)id, (int64_t)msg->store_id}};
    if (durable)
        outlet_store(outlet, step, NULL, JOURNAL_LAZY);
    return true;
}

bool outlet_has_retained(const struct outlet *outlet, const struct mosquitto_base_msg *msg)
{
    const struct retained *entry = retained_find(outlet->retained, order_hash(msg->topic));
    if (entry && entry->store_id >= msg->store_id)
        return true;
    return !outlet->wants_own_retained && msg->source_id && strcmp(msg->source_id, outlet->client_id) == 0;
}

void outlet_resend_retained(struct outlet *outlet, bool has_restarted, bool its_own_too)
{
    struct retained *entry, *next;
    HASH_ITER (hh, outlet->retained, entry, next) {
        if (has_restarted && !outbox_may_hold(&outlet->outbox, entry->key, entry->id))
            outlet_forget_retained(outlet, entry);
    }
    outlet->wants_own_retained = its_own_too;
    mosquitto_client_queue_retained(outlet->session->client);
    outlet->wants_own_retained = false;
}
