/* A stored body begins with a note in the place of its properties:  | client id | 0 | reason | 0 | properties | */
#include "aside/host/aside.h"

#include <xxhash.h>

#include "outbox/host/outlet.h"
#include "outbox/spooled.h"

/* Of the journal's room. */
#define ROOM_PART 8
#define MOST_MESSAGES 100000
/* A trim leaves so much of both free, so that the next is some way off. */
#define SLACK_PART 16
#define DRAWER_BYTES (sizeof(struct drawer) + 32)
#define TRIM_LOG_INTERVAL (60 * SECOND)

/* In a label's flags, beside QoS and retain. */
enum {
    STORED_CUT = 0x08,
    STORED_ORIGIN_SHIFT = 8,
    STORED_OWNER_SHIFT = 64 - ASIDE_OWNER_BITS,
};

uint64_t aside_key(const char *client_id)
{
    return XXH3_64bits(client_id, strlen(client_id)) | 1;
}

static struct drawer *find_drawer(const struct aside *aside, uint64_t key)
{
    struct drawer *drawer = NULL;
    HASH_FIND_BYHASHVALUE(hh, aside->drawers, &key, sizeof(key), (unsigned)(key >> 1), drawer);
    return drawer;
}

const struct drawer *aside_drawer(const struct aside *aside, const char *client_id)
{
    return find_drawer(aside, aside_key(client_id));
}

static struct drawer *new_drawer(struct aside *aside, uint64_t key, uint32_t flow)
{
    struct drawer *drawer = calloc(1, sizeof(*drawer));
    if (!drawer)
        return NULL;
    *drawer = (struct drawer){key, .flow = flow};
    HASH_ADD_BYHASHVALUE(hh, aside->drawers, key, sizeof(key), (unsigned)(key >> 1), drawer);
    if (!drawer->hh.tbl) {
        free(drawer);
        return NULL;
    }
    aside->flow_count = (uint32_t)most(aside->flow_count, flow + 1);
    purse_charge(&aside->lanes->scribe->state, DRAWER_BYTES);
    return drawer;
}

bool aside_found_fact(struct aside *aside, const struct journal_fact *fact)
{
    if (fact->kind == JOURNAL_BRIDGE_FACT && fact->values[3] & JOURNAL_ASIDE_ACCOUNT)
        aside->number = fact->bridge;
    return aside->number == fact->bridge;
}

bool aside_found_flow(struct aside *aside, const struct journal_flow *flow)
{
    if (flow->bridge != aside->number)
        return false;
    struct drawer *drawer = new_drawer(aside, flow->key, (uint32_t)flow->number);
    if (drawer) {
        drawer->held = flow->tally;
        drawer->last_id = flow->last_id;
        gain(&aside->held, flow->tally);
    }
    return true;
}

static uint64_t limit_bytes(const struct aside *aside)
{
    return scribe_limit_bytes(aside->lanes->scribe) / ROOM_PART;
}

static bool is_too_full(const struct aside *aside, bool with_slack)
{
    uint64_t bytes = limit_bytes(aside);
    return aside->held.bytes > bytes - (with_slack ? bytes / SLACK_PART : 0) ||
           aside->held.messages > MOST_MESSAGES - (with_slack ? MOST_MESSAGES / SLACK_PART : 0);
}

static enum aside_verdict trim_one(struct aside_walk *walk, const struct aside_message *message)
{
    struct aside *aside = container_of(walk, struct aside, trim);
    if (!is_too_full(aside, true))
        return ASIDE_STOP;
    aside->drawer->forgotten_messages++;
    if (aside->lanes->now >= aside->next_trim_log_at) {
        aside->next_trim_log_at = aside->lanes->now + TRIM_LOG_INTERVAL;
        lanes_log(MOSQ_LOG_WARNING, "There is no room for more set-aside messages: the oldest of bridge %s are gone.",
                  message->client_id);
    }
    return ASIDE_REMOVE;
}

static void trim_if_full(struct aside *aside)
{
    if (aside->trim.key || !is_too_full(aside, false))
        return;
    bool by_count = aside->held.messages > MOST_MESSAGES;
    const struct drawer *fullest = aside->drawers;
    for (const struct drawer *each = aside->drawers; each; each = each->hh.next)
        if (by_count ? each->held.messages > fullest->held.messages : each->held.bytes > fullest->held.bytes)
            fullest = each;
    aside->trim.key = fullest->key; // NOLINT(clang-analyzer-core.NullDereference): what is held is in a drawer
    aside_walk(aside, &aside->trim);
}

static void trim_ended(struct aside_walk *walk, bool whole)
{
    walk->key = 0;
    if (whole)
        trim_if_full(container_of(walk, struct aside, trim));
}

static bool open_account(struct aside *aside)
{
    if (aside->number)
        return true;
    uint64_t number = ++aside->lanes->outlets->last_number;
    struct journal_fact fact = {number, JOURNAL_BRIDGE_FACT, .values[3] = JOURNAL_ASIDE_ACCOUNT};
    if (journal_add(aside->lanes->scribe->journal, &(struct journal_step){JOURNAL_SET, JOURNAL_PROMPT, .fact = fact}))
        aside->number = number;
    return aside->number;
}

/* What a put keeps until it is written. The original has the payload, if that is in the spool or the journal. */
struct writing {
    struct body *noted, *original;
};

static void free_writing(struct writing *writing)
{
    body_release(writing->noted);
    body_release(writing->original);
    free(writing);
}

static void written(struct journal_step *step)
{
    free_writing(step->owner);
}

static struct body *noted_body(size_t *total_bytes, struct carried_message message, const char *client_id,
                               const char *reason)
{
    size_t id_bytes = strlen(client_id) + 1, reason_bytes = strnlen(reason, ASIDE_REASON_MAX_BYTES);
    size_t bytes = id_bytes + reason_bytes + 1 + message.properties.bytes;
    uint8_t *note = calloc(1, bytes);
    if (!note)
        return NULL;
    uint8_t *at = mempcpy(mempcpy(note, client_id, id_bytes), reason, reason_bytes);
    memcpy(at + 1, message.properties.at, message.properties.bytes);
    message.properties = (struct span){note, bytes};
    struct body *body = body_of(total_bytes, &message);
    free(note);
    return body;
}

void aside_put(struct lanes *lanes, const char *client_id, uint64_t owner, const struct parcel *parcel,
               enum aside_origin origin, const char *reason)
{
    struct aside *aside = lanes->aside;
    struct body *body = parcel->body;
    struct carried_message message;
    uint64_t key = aside_key(client_id);
    struct drawer *drawer = find_drawer(aside, key);
    if (!body_read(body, &message) || !(drawer || (drawer = new_drawer(aside, key, aside->flow_count))))
        return;
    bool cut = body->bytes > limit_bytes(aside) / 2;
    if (cut)
        message.payload = (struct span){body->data, 0};
    struct writing *writing = open_account(aside) ? calloc(1, sizeof(*writing)) : NULL;
    if (!writing || !(writing->noted = noted_body(&lanes->memory->bridge_bytes, message, client_id, reason))) {
        drawer->forgotten_messages++;
        free(writing);
        return;
    }
    uint64_t flags = parcel->qos | (parcel->retain ? STORED_RETAIN : 0) | (cut ? STORED_CUT : 0) |
                     (uint64_t)origin << STORED_ORIGIN_SHIFT | owner << STORED_OWNER_SHIFT;
    struct journal_step step = {
        JOURNAL_PUT,
        lanes->scribe->durable ? JOURNAL_SYNCED : JOURNAL_PROMPT,
        .label = {aside->number, drawer->flow, journal_new_id(lanes->scribe->journal), key, flags, parcel->author,
                  (uint64_t)calendar_ms(), .expires_at_s = (uint64_t)parcel->expires_at_s},
        .bytes = writing->noted->data,
        .length = writing->noted->bytes,
        .payload_bytes = message.payload.bytes,
        .done = written,
        .owner = writing,
    };
    if (!message.payload.at) {
        writing->original = body_hold(body);
        step.source = body->stream ? &body->stream->source : &body->source->source;
    }
    if (!journal_add(lanes->scribe->journal, &step)) {
        drawer->forgotten_messages++;
        free_writing(writing);
        return;
    }
    drawer->last_id = step.label.id;
    gain(&drawer->held, (struct tally){1, step.length});
    gain(&aside->held, (struct tally){1, step.length});
    scribe_look_soon(lanes->scribe);
    trim_if_full(aside);
}

static const char *take_text(struct span *note)
{
    const uint8_t *text = note->at, *end = memchr(text, 0, note->bytes);
    if (!end)
        return NULL;
    *note = (struct span){end + 1, note->bytes - (size_t)(end + 1 - text)};
    return (const char *)text;
}

bool aside_read(struct journal_row *row, struct aside_message *found)
{
    uint64_t flags = row->label.flags;
    *found = (struct aside_message){
        .origin = (enum aside_origin)(flags >> STORED_ORIGIN_SHIFT & 0xFF),
        .owner = flags >> STORED_OWNER_SHIFT,
        .at_ms = (int64_t)row->label.taken_at_ms,
        .cut = flags & STORED_CUT,
        .message = {.id = row->label.id, .qos = flags & STORED_QOS, .retain = flags & STORED_RETAIN},
        .row = row,
    };
    return row_read(row, &found->message) && (found->client_id = take_text(&found->message.properties)) &&
           (found->reason = take_text(&found->message.properties));
}

struct parcel *aside_parcel(struct lanes *lanes, const struct aside_message *found)
{
    const struct journal_row *row = found->row;
    struct body *body = body_of(&lanes->memory->bridge_bytes, &found->message);
    if (body && (body->stream = row->stream))
        row->stream->references++;
    return parcel_new(&(struct parcel){journal_new_id(lanes->scribe->journal), 0, (int64_t)row->label.expires_at_s,
                                       body, (uint32_t)row->label.author, .qos = found->message.qos,
                                       .retain = found->message.retain, .taken_at_ms = calendar_ms()});
}

static int start(struct lanes *lanes)
{
    struct aside *aside = lanes->aside;
    aside->lanes = lanes;
    aside->timer.fire = walk_go_on;
    aside->trim = (struct aside_walk){.visit = trim_one, .ended = trim_ended};
    return MOSQ_ERR_SUCCESS;
}

static void stop(struct lanes *lanes)
{
    struct aside *aside = lanes->aside;
    walk_stop_all(aside);
    struct drawer *drawer = aside->drawers;
    HASH_CLEAR(hh, aside->drawers);
    for (struct drawer *next; drawer; drawer = next) {
        next = drawer->hh.next;
        purse_refund(&lanes->scribe->state, DRAWER_BYTES);
        free(drawer);
    }
}

const struct module aside_module = {
    .state = SLOT(lanes, aside), .start = start, .stop = stop, .committed = walk_committed};
