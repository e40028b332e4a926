/* The journal as an outbox's shelf. */
#include "outbox/host/outlet.h"

/* The part of memory_budget for messages that are kept ready to send. */
#define READY_PART 4

enum {
    STORED_QOS = 0x03,
    STORED_RETAIN = 0x04
};

uint64_t outlet_store(struct outlet *outlet, struct journal_step step, struct body *body, enum journal_urgency urgency)
{
    if (body) {
        step.bytes = body->data;
        step.length = body->bytes;
        step.owner = body_hold(body);
    }
    return scribe_add(outlet->lanes->scribe, &step, urgency);
}

void outlet_store_text(struct outlet *outlet, struct journal_step step, const char *text, enum journal_urgency urgency)
{
    size_t length = strlen(text);
    struct body *body = body_adopt(outlet_memory(outlet), malloc(sizeof(*body) + length + 1), length);
    if (!body)
        scribe_give_up();
    memcpy(body->data, text, length + 1);
    outlet_store(outlet, step, body, urgency);
    body_release(body);
}

void outlet_store_clearing(struct outlet *outlet, enum journal_step_kind kind)
{
    outlet_store(outlet, (struct journal_step){kind, .values = {outlet->number}}, NULL, JOURNAL_PROMPT);
}

static void put(void *context, const struct parcel *parcel)
{
    struct outlet *outlet = context;
    struct journal_step step = {
        JOURNAL_PUT,
        .values = {outlet->number, (int64_t)parcel->id, parcel->flow->number, (int64_t)parcel->flow->key,
                   parcel->qos | (parcel->retain ? STORED_RETAIN : 0), parcel->expires_at_s, (int64_t)parcel->after_id},
    };
    bool synced = parcel->qos > 0 && outlet_is_journaled(outlet);
    outlet_store(outlet, step, parcel->body, synced ? JOURNAL_SYNCED : JOURNAL_PROMPT);
}

static void erase(void *context, uint64_t id)
{
    struct outlet *outlet = context;
    outlet_store(outlet, (struct journal_step){JOURNAL_ERASE, .values = {(int64_t)id}}, NULL, JOURNAL_LAZY);
}

static void erase_after(void *context, uint32_t flow, uint64_t id)
{
    struct outlet *outlet = context;
    struct journal_step step = {JOURNAL_ERASE_AFTER, .values = {outlet->number, flow, (int64_t)id}};
    outlet_store(outlet, step, NULL, JOURNAL_LAZY);
}

static void fetch(void *context, uint32_t flow, uint64_t id, size_t bytes, bool big)
{
    struct outlet *outlet = context;
    struct journal_step step = {
        JOURNAL_FETCH,
        .values = {outlet->number, flow, (int64_t)id, (int64_t)bytes, OUTBOX_BIG_BYTES, big, outlet->generation},
        .owner = outlet->lanes,
    };
    outlet_store(outlet, step, NULL, JOURNAL_PROMPT);
}

static bool memory_to_spare(void *context)
{
    const struct memory *memory = ((struct outlet *)context)->lanes->memory;
    return memory->bridge_bytes < memory->budget.budget_bytes / READY_PART &&
           memory_used(memory) < memory->budget.spill_bytes;
}

const struct shelf journal_shelf = {put, erase, erase_after, fetch, memory_to_spare};

static void take_fetched(struct outlet *outlet, struct journal_step *step)
{
    static const enum fetch_end ends[] = {
        [JOURNAL_MORE] = FETCH_MORE, [JOURNAL_BIG_NEXT] = FETCH_BIG_NEXT, [JOURNAL_EXHAUSTED] = FETCH_EXHAUSTED};
    uint32_t flow = (uint32_t)step->values[1];
    enum fetch_end end = ends[step->end];
    for (struct journal_row *row = step->rows; row; row = row->next) {
        struct parcel *parcel = malloc(sizeof(*parcel));
        if (!parcel) {
            end = FETCH_MORE;
            break;
        }
        *parcel = (struct parcel){
            .id = (uint64_t)row->id,
            .after_id = (uint64_t)row->after_id,
            .expires_at_s = row->expires_at,
            .body = body_adopt(outlet_memory(outlet), row->block, row->bytes),
            .qos = row->flags & STORED_QOS,
            .retain = row->flags & STORED_RETAIN,
        };
        row->block = NULL;
        outbox_fetched(&outlet->outbox, flow, parcel);
    }
    outlet_count_discards(outlet, DISCARD_DAMAGED, outbox_fetch_ended(&outlet->outbox, flow, end));
    if (outlet->outbox.online)
        mosquitto_client_wake(outlet->session->client);
}

void outlet_step_done(void *lanes, struct journal_step *step)
{
    if (step->kind != JOURNAL_FETCH) {
        body_release(step->owner);
        return;
    }
    struct outlet *outlet = outlet_numbered(((struct lanes *)lanes)->outlets, step->values[0]);
    if (outlet && outlet->generation == step->values[6])
        take_fetched(outlet, step);
}
