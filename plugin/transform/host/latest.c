/* A retained message that is set aside must not replace a newer one when it is retried. Its outputs may be on any
 * topic, so the retained store cannot tell. An intake therefore marks the topics whose latest retained message has
 * failed:
 *
 *   id         the set-aside copy has a higher one
 *   store_id   the last message that waited behind it, or 0 */
#include "outbox/flow.h"
#include "transform/host/transform.h"

static struct purse *purse_of(const struct intake *intake)
{
    return &intake->transforms->lanes->scribe->state;
}

static void store(struct intake *intake, enum journal_step_kind kind, const struct retained *mark)
{
    struct journal_fact fact = {0, JOURNAL_RETAINED_FACT, mark->key, .values = {mark->id, mark->store_id}};
    keeper_note(&intake->keeper, (struct journal_step){kind, JOURNAL_PROMPT, .fact = fact}, NULL);
}

void latest_failed(const struct task *task)
{
    struct intake *intake = task->intake;
    const struct parcel *parcel = task->parcel;
    struct carried_message message;
    if (!parcel->retain || !body_read(parcel->body, &message))
        return;
    struct purse *purse = purse_of(intake);
    uint64_t key = order_hash((const char *)message.topic.at);
    /* The other half is for what bridges cannot do without. */
    struct retained *mark = purse_can_pay(purse, purse->limit_bytes / 2)
                                ? retained_find_or_add(&intake->failed_retained, key, purse)
                                : retained_find(intake->failed_retained, key);
    if (!mark)
        return;
    mark->id = journal_new_id(*intake->keeper.journal);
    mark->store_id = parcel->flow->last_id > parcel->id ? parcel->flow->last_id : 0;
    store(intake, JOURNAL_SET, mark);
}

void latest_replaced(struct intake *intake, const char *topic)
{
    struct retained *mark = intake->failed_retained ? retained_find(intake->failed_retained, order_hash(topic)) : NULL;
    if (!mark)
        return;
    store(intake, JOURNAL_UNSET, mark);
    retained_remove(&intake->failed_retained, mark, purse_of(intake));
}

enum standing latest_standing(const struct intake *intake, const struct carried_message *aside, uint64_t flow_key)
{
    const struct retained *mark = retained_find(intake->failed_retained, order_hash((const char *)aside->topic.at));
    if (!mark || aside->id < mark->id)
        return STANDING_REPLACED;
    bool followed = mark->store_id && outbox_may_hold(&intake->keeper.outbox, flow_key, mark->store_id);
    return followed ? STANDING_NOT_YET_KNOWN : STANDING_LATEST;
}

void latest_found(struct intake *intake, const struct journal_fact *fact)
{
    struct retained *mark = retained_find_or_add(&intake->failed_retained, fact->key, purse_of(intake));
    if (mark) {
        mark->id = fact->values[0];
        mark->store_id = fact->values[1];
    }
}
