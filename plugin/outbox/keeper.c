#include "outbox/keeper.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "outbox/spooled.h"

_Static_assert(sizeof(struct body) <= JOURNAL_HEADROOM_BYTES && offsetof(struct body, data) == sizeof(struct body),
               "a fetched row becomes a body where it lies");

static void release_body(struct journal_step *step)
{
    body_release(step->owner);
}

static struct journal_step *add(struct keeper *keeper, const struct journal_step *step)
{
    keeper->hooks->adding(keeper);
    return journal_add(*keeper->journal, step);
}

bool keeper_add(struct keeper *keeper, struct journal_step step, struct body *body)
{
    if (body) {
        step.bytes = body->data;
        step.length = body->bytes;
        step.source = body->source ? &body->source->source : body->stream ? &body->stream->source : NULL;
        step.done = release_body;
        step.owner = body;
    }
    bool added = add(keeper, &step);
    if (added && body)
        body_hold(body);
    return added;
}

bool keeper_note(struct keeper *keeper, struct journal_step step, const char *text)
{
    struct body *body = text ? body_new(keeper->total_bytes, strlen(text)) : NULL;
    if (body)
        memcpy(body->data, text, body->bytes);
    step.fact.bridge = keeper->number;
    bool added = (body || !text) && keeper_add(keeper, step, body);
    body_release(body);
    return added;
}

void keeper_clear_facts(struct keeper *keeper, enum journal_fact_kind kind, uint64_t first_value)
{
    bool follows_messages = kind == JOURNAL_MARK_FACT || kind == JOURNAL_RETAINED_FACT;
    struct journal_fact pattern = {.kind = kind, .values = {first_value}};
    keeper_note(keeper, (struct journal_step){JOURNAL_CLEAR, JOURNAL_PROMPT, follows_messages, .fact = pattern}, NULL);
}

/* If there is no memory even for this, the messages come back at the next start, as after a crash. */
void keeper_erase(struct keeper *keeper, uint64_t flow, uint64_t after_id, uint64_t through_id)
{
    struct journal_range range = {keeper->number, flow, after_id, .through_id = through_id};
    add(keeper, &(struct journal_step){JOURNAL_ERASE, flow == JOURNAL_ALL_FLOWS ? JOURNAL_PROMPT : JOURNAL_LAZY,
                                       .range = range});
}

static bool put(void *context, const struct parcel *parcel)
{
    struct keeper *keeper = context;
    struct carried_message message = {0};
    body_read(parcel->body, &message);
    uint64_t flags = parcel->qos | (parcel->retain ? STORED_RETAIN : 0) | (parcel->restores ? STORED_RESTORES : 0) |
                     (parcel->flow->urgent ? STORED_URGENT : 0) | (parcel->flow->keep_newest ? STORED_KEEP_NEWEST : 0) |
                     (parcel->flow->vital ? STORED_VITAL : 0);
    struct journal_step step = {
        JOURNAL_PUT,
        parcel->qos > 0 && keeper->durable ? JOURNAL_SYNCED : JOURNAL_PROMPT,
        .label = {keeper->number, parcel->flow->number, parcel->id, parcel->flow->key, flags, parcel->author,
                  (uint64_t)parcel->taken_at_ms, (uint64_t)parcel->expires_at_s, parcel->after_id},
        .payload_bytes = message.payload.bytes,
    };
    return keeper_add(keeper, step, parcel->body);
}

static void erase(void *keeper, uint32_t flow, uint64_t after_id, uint64_t through_id)
{
    keeper_erase(keeper, flow, after_id, through_id);
}

static bool take_row(struct keeper *keeper, struct journal_row *row)
{
    const struct journal_label *label = &row->label;
    uint8_t *block = row->data - JOURNAL_HEADROOM_BYTES;
    if (sizeof(struct body) != JOURNAL_HEADROOM_BYTES)
        memmove(block + sizeof(struct body), row->data, row->data_bytes);
    struct body *body = body_adopt(keeper->total_bytes, (struct body *)(void *)block, row->data_bytes);
    body->bytes = row->bytes;
    body->stream = row->stream;
    row->data = NULL;
    row->stream = NULL;
    struct parcel *parcel = parcel_new(
        &(struct parcel){label->id, label->after_id, (int64_t)label->expires_at_s, body, (uint32_t)label->author,
                         .qos = label->flags & STORED_QOS, .retain = label->flags & STORED_RETAIN,
                         .restores = label->flags & STORED_RESTORES, .taken_at_ms = (int64_t)label->taken_at_ms});
    if (parcel)
        outbox_fetched(&keeper->outbox, (uint32_t)label->flow, parcel);
    return parcel;
}

static void end_fetch(struct keeper *keeper, struct journal_step *step)
{
    DL_DELETE2(keeper->fetches, step, prev_owned, next_owned);
    *keeper->total_bytes -= step->range.wanted_bytes;
    step->owner = NULL;
}

static void take_answer(struct journal_step *step)
{
    struct keeper *keeper = step->owner;
    struct outbox *outbox = &keeper->outbox;
    const struct journal_answer *answer = &step->answer;
    uint32_t flow = (uint32_t)step->range.flow;
    end_fetch(keeper, step);
    struct journal_row *row = answer->rows;
    while (row && take_row(keeper, row))
        row = row->next;
    uint64_t expired = outbox_fetch_lost(outbox, flow, answer->expired);
    uint64_t damaged =
        outbox_fetch_lost(outbox, flow, answer->exhausted && !row ? (struct tally){UINT64_MAX, 0} : answer->damaged);
    if (step->range.shed_bytes)
        outbox_fetch_shed(outbox, flow, answer->shed, answer->next_id);
    outbox_fetch_ended(outbox, flow, (int64_t)answer->next_expiry_s);
    keeper->hooks->fetched(keeper, expired, damaged);
}

static bool fetch(void *context, const struct flow *flow, size_t bytes)
{
    struct keeper *keeper = context;
    struct journal_range range = {keeper->number,
                                  flow->number,
                                  flow->shelved_after_id,
                                  flow->last_id,
                                  bytes,
                                  (uint64_t)keeper->hooks->now_s(keeper),
                                  bytes ? 0 : flow->owed_bytes};
    struct journal_step *step = add(keeper, &(struct journal_step){JOURNAL_FETCH, JOURNAL_PROMPT, .range = range,
                                                                   .done = take_answer, .owner = keeper});
    if (!step)
        return false;
    DL_APPEND2(keeper->fetches, step, prev_owned, next_owned);
    *keeper->total_bytes += bytes;
    return true;
}

static void read_window(void *context, struct window *window)
{
    struct keeper *keeper = context;
    keeper->hooks->read(keeper, window);
}

static bool can_spare(void *context, size_t bytes, enum need need)
{
    struct keeper *keeper = context;
    return keeper->hooks->can_spare(keeper, bytes, need);
}

const struct shelf keeper_shelf = {put, erase, fetch, read_window, can_spare};

bool keeper_restore(struct keeper *keeper, const struct journal_flow *flow)
{
    if (!outbox_restore(&keeper->outbox, (uint32_t)flow->number, flow->key, flow->tally, flow->last_id, &flow->authors))
        return false;
    struct arrival latest = {.urgent = flow->flags & STORED_URGENT,
                             .vital = flow->flags & (STORED_URGENT | STORED_VITAL),
                             .keep_newest = flow->flags & STORED_KEEP_NEWEST};
    outbox_restore_kind(&keeper->outbox, (uint32_t)flow->number, &latest, flow->first_id);
    return true;
}

void keeper_let_go(struct keeper *keeper)
{
    while (keeper->fetches)
        end_fetch(keeper, keeper->fetches);
    outbox_clear(&keeper->outbox);
}

void keeper_discard_all(struct keeper *keeper)
{
    if (keeper->outbox.flows)
        keeper_erase(keeper, JOURNAL_ALL_FLOWS, 0, UINT64_MAX);
    keeper_let_go(keeper);
}
