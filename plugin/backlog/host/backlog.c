#include "backlog/host/backlog.h"

#include <utlist.h>

#include "outbox/flow.h"

#define PAGE_BYTES (64 << 10)

static struct outbox *outbox_of(const struct backlog_walk *walk)
{
    return &walk->keeper->outbox;
}

static struct flow *flow_numbered(const struct backlog_walk *walk, uint32_t number)
{
    const struct outbox *outbox = outbox_of(walk);
    return number < outbox->number_capacity ? outbox->numbered[number] : NULL;
}

static struct tally unframed(struct tally tally)
{
    return (struct tally){tally.messages, tally.bytes - BODY_FRAMING_BYTES * tally.messages};
}

static bool item_of_parcel(const struct parcel *parcel, struct backlog_item *item)
{
    *item = (struct backlog_item){{.qos = parcel->qos, .retain = parcel->retain},
                                  parcel->body->stream,
                                  parcel->taken_at_ms,
                                  parcel->expires_at_s,
                                  unframed(one(parcel))};
    return body_read(parcel->body, &item->oldest);
}

static bool item_of_row(const struct journal_row *row, struct backlog_item *item)
{
    const struct journal_label *label = &row->label;
    *item = (struct backlog_item){{.qos = label->flags & STORED_QOS, .retain = label->flags & STORED_RETAIN},
                                  row->stream,
                                  (int64_t)label->taken_at_ms,
                                  (int64_t)label->expires_at_s,
                                  unframed((struct tally){1, row->bytes})};
    return row_read(row, &item->oldest);
}

/* Returns false if the flow must be read to its end. `oldest` is its oldest message. */
static bool visit_whole(struct backlog_walk *walk, struct flow *flow, struct backlog_item *oldest)
{
    bool one_topic = ((flow->key ^ order_hash((const char *)oldest->oldest.topic.at)) & ~AHEAD_KEY_BIT) == 0;
    if (walk->depth == BACKLOG_MESSAGES_ALL || (walk->depth == BACKLOG_TOPICS && !one_topic))
        return false;
    oldest->tally = unframed(waiting_in(flow));
    if (walk->visit(walk, oldest))
        walk->purged_messages += outbox_purge_flow(outbox_of(walk), flow);
    return true;
}

/* It may free the flow. */
static void visit_memory(struct backlog_probe *probe, struct flow *flow)
{
    struct backlog_walk *walk = probe->walk;
    struct parcel *parcel, *next;
    struct backlog_item item;
    probe->mixed = true;
    probe->after_id = flow->shelved_after_id;
    DL_FOREACH_SAFE (flow->parcels, parcel, next) {
        if (item_of_parcel(parcel, &item) && walk->visit(walk, &item)) {
            flow_drop(outbox_of(walk), parcel);
            walk->purged_messages++;
        }
    }
    flow_place(outbox_of(walk), flow);
}

static void take_answer(struct journal_step *step);

static void fetch(struct backlog_probe *probe)
{
    struct backlog_walk *walk = probe->walk;
    struct keeper *keeper = walk->keeper;
    struct journal_range range = {keeper->number, probe->number, probe->after_id, probe->through_id,
                                  .wanted_bytes = probe->mixed ? PAGE_BYTES : 1};
    keeper->hooks->adding(keeper);
    probe->fetch = journal_add(*keeper->journal, &(struct journal_step){JOURNAL_FETCH, JOURNAL_PROMPT, .range = range,
                                                                        .done = take_answer, .owner = probe});
    walk->failed |= !probe->fetch;
}

static void begin_flow(struct backlog_probe *probe, struct flow *flow)
{
    struct backlog_item item;
    *probe = (struct backlog_probe){probe->walk,   NULL, flow->number, flow->key, flow->shelved_after_id,
                                    flow->last_id, false};
    bool shelved = flow->shelved.messages > 0;
    if (flow->parcels && item_of_parcel(flow->parcels, &item) && visit_whole(probe->walk, flow, &item))
        return;
    if (flow->parcels)
        visit_memory(probe, flow);
    if (shelved)
        fetch(probe);
}

static void end(struct backlog_walk *walk, bool whole)
{
    for (size_t i = 0; i < BACKLOG_PROBES; i++)
        if (walk->probes[i].fetch)
            walk->probes[i].fetch->owner = NULL;
    DL_DELETE(*walk->list, walk);
    walk->ended(walk, whole);
}

static void go_on(struct backlog_walk *walk)
{
    bool busy = false;
    for (struct backlog_probe *probe = walk->probes; probe < walk->probes + BACKLOG_PROBES; probe++) {
        while (!probe->fetch && walk->next_number < outbox_of(walk)->number_capacity) {
            struct flow *flow = flow_numbered(walk, walk->next_number++);
            if (flow)
                begin_flow(probe, flow);
        }
        busy |= probe->fetch != NULL;
    }
    if (!busy)
        end(walk, !walk->failed);
}

/* Returns false if the outbox is fetching from the flow itself, so that the page must be read again. */
static bool visit_rows(struct backlog_probe *probe, const struct journal_row *rows)
{
    struct backlog_walk *walk = probe->walk;
    struct backlog_item item;
    struct flow *flow = flow_numbered(walk, probe->number);
    if (flow->fetching)
        return false;
    for (const struct journal_row *row = rows; row && flow; row = row->next) {
        probe->after_id = row->label.id;
        if (item_of_row(row, &item) && walk->visit(walk, &item))
            walk->purged_messages += outbox_purge_one(outbox_of(walk), flow, row->label.id, row->bytes);
        flow = flow_numbered(walk, probe->number);
    }
    return true;
}

static void take_answer(struct journal_step *step)
{
    struct backlog_probe *probe = step->owner;
    struct backlog_walk *walk = probe->walk;
    const struct journal_row *rows = step->answer.rows;
    struct flow *flow = flow_numbered(walk, probe->number);
    struct backlog_item item;
    probe->fetch = NULL;
    if (!flow || flow->key != probe->key) {
        /* It has drained. */
    } else if (probe->mixed) {
        if (!visit_rows(probe, rows) || !step->answer.exhausted)
            fetch(probe);
    } else if (flow->parcels || flow->shelved_after_id != probe->after_id) {
        begin_flow(probe, flow);
    } else if (rows ? !item_of_row(rows, &item) || !visit_whole(walk, flow, &item) : !step->answer.exhausted) {
        probe->mixed = true;
        fetch(probe);
    }
    go_on(walk);
}

void backlog_visit_taken(struct backlog_walk *walk, const struct parcel *parcel)
{
    struct backlog_item item;
    if (parcel && item_of_parcel(parcel, &item))
        walk->visit(walk, &item);
}

void backlog_begin(struct backlog_walk **list, struct backlog_walk *walk)
{
    walk->list = list;
    walk->next_number = 0;
    walk->purged_messages = 0;
    walk->failed = false;
    for (size_t i = 0; i < BACKLOG_PROBES; i++)
        walk->probes[i] = (struct backlog_probe){.walk = walk};
    DL_APPEND(*list, walk);
    go_on(walk);
}

void backlog_end_all(struct backlog_walk **list)
{
    while (*list)
        end(*list, false);
}
