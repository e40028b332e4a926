/* Which retained messages a far end has had. */
#include "outbox/host/outlet.h"

static void store(struct outlet *outlet, enum journal_step_kind kind, const struct retained *entry)
{
    struct journal_fact fact = {0, JOURNAL_RETAINED_FACT, entry->key, .values = {entry->id, entry->store_id}};
    keeper_note(&outlet->keeper, (struct journal_step){kind, JOURNAL_LAZY, .after_puts = true, .fact = fact}, NULL);
}

void outlet_forget_retained(struct outlet *outlet, struct retained *entry)
{
    if (outlet->lanes->scribe->durable)
        store(outlet, JOURNAL_UNSET, entry);
    retained_remove(&outlet->retained, entry, &outlet->lanes->scribe->state);
}

void outlet_clear_retained(struct outlet *outlet)
{
    if (outlet->retained)
        keeper_clear_facts(&outlet->keeper, JOURNAL_RETAINED_FACT, 0);
    retained_clear(&outlet->retained, &outlet->lanes->scribe->state);
}

bool outlet_can_note_retained(struct outlet *outlet, const struct mosquitto_base_msg *msg)
{
    struct purse *purse = &outlet->lanes->scribe->state;
    /* The other half is for what bridges cannot do without. */
    if (!purse_can_pay(purse, purse->limit_bytes / 2))
        return retained_find(outlet->retained, order_hash(msg->topic));
    return retained_find_or_add(&outlet->retained, order_hash(msg->topic), purse);
}

void outlet_note_retained(struct outlet *outlet, const struct mosquitto_base_msg *msg, uint64_t id, bool durable)
{
    if (!outlet_can_note_retained(outlet, msg))
        return;
    struct retained *entry = retained_find(outlet->retained, order_hash(msg->topic));
    entry->id = id;
    entry->store_id = msg->store_id;
    if (durable)
        store(outlet, JOURNAL_SET, entry);
}

bool outlet_is_source_of(const struct outlet *outlet, const struct mosquitto_base_msg *msg)
{
    return msg->source_id && strcmp(msg->source_id, outlet->client_id) == 0;
}

bool outlet_has_retained(const struct outlet *outlet, const struct mosquitto_base_msg *msg)
{
    const struct retained *entry = retained_find(outlet->retained, order_hash(msg->topic));
    if (entry && entry->store_id >= msg->store_id)
        return true;
    return !outlet->wants_own_retained && outlet_is_source_of(outlet, msg);
}

void outlet_resend_retained(struct outlet *outlet, bool has_restarted, bool lost_state, bool can_restore)
{
    struct retained *entry, *next;
    HASH_ITER (hh, outlet->retained, entry, next) {
        if (has_restarted && !outbox_may_hold(&outlet->keeper.outbox, entry->key, entry->id))
            outlet_forget_retained(outlet, entry);
    }
    outlet->wants_own_retained = lost_state || (has_restarted && can_restore);
    outlet->restores_retained = can_restore;
    mosquitto_client_queue_retained(outlet->session->client);
    outlet->wants_own_retained = outlet->restores_retained = false;
}
