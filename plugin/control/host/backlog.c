/* listBacklog and purgeBacklog, one outbox after another: those before transforms, and then the bridges' own. */
#include <inttypes.h>

#include "control/host/bridges.h"

/* Beyond these, topics for which the budget has no room count only in the totals. */
#define ROWS_ALWAYS_PAID 1000

struct topic_row {
    struct tally tally;
    uint64_t transform_messages; /* Of those */
    int64_t oldest_ms;           /* 0 if it is not known */
    UT_hash_handle hh;
    size_t key_bytes;
    char key[]; /* The bridge's name and the topic, each with a 0 */
};

struct backlog_errand {
    struct errand errand; /* First, so that one converts to the other */
    bool purges;
    struct backlog_walk walk;
    struct bridge *bridge; /* It is at this one's outbox, or else at the intake */
    struct intake *intake;
    bool walking, beginning, whole;
    uint64_t *numbers; /* Of the keepers that are left */
    size_t left;
    struct topic_row *rows;
    struct tally total;
};

static struct backlog_errand *errand_of(struct backlog_walk *walk)
{
    return container_of(walk, struct backlog_errand, walk);
}

static struct topic_row *row_for(struct backlog_errand *own, const char *name, struct span topic)
{
    struct purse *purse = &own->errand.lanes->scribe->state;
    size_t name_bytes = strlen(name) + 1, key_bytes = name_bytes + topic.bytes + 1;
    struct topic_row *row = calloc(1, sizeof(*row) + key_bytes), *found = NULL;
    if (!row)
        return NULL;
    row->key_bytes = key_bytes;
    memcpy(mempcpy(row->key, name, name_bytes), topic.at, topic.bytes);
    HASH_FIND(hh, own->rows, row->key, key_bytes, found);
    if (!found && (HASH_COUNT(own->rows) < ROWS_ALWAYS_PAID || purse_can_pay(purse, sizeof(*row) + key_bytes)))
        HASH_ADD_KEYPTR(hh, own->rows, row->key, key_bytes, row);
    if (!row->hh.tbl) {
        free(row);
        return found;
    }
    purse_charge(purse, sizeof(*row) + key_bytes);
    return row;
}

static bool visit(struct backlog_walk *walk, const struct backlog_item *item)
{
    struct backlog_errand *own = errand_of(walk);
    if (!errand_is_about(&own->errand, (const char *)item->oldest.topic.at))
        return false;
    if (own->purges)
        return true;
    gain(&own->total, item->tally);
    const char *name = own->bridge ? bridge_name(own->bridge) : intake_party(own->intake).name;
    struct topic_row *row = row_for(own, name, item->oldest.topic);
    if (row) {
        row->transform_messages += own->bridge ? 0 : item->tally.messages;
        gain(&row->tally, item->tally);
        if (item->taken_at_ms && (!row->oldest_ms || item->taken_at_ms < row->oldest_ms))
            row->oldest_ms = item->taken_at_ms;
    }
    return false;
}

static int largest_first(const struct topic_row *a, const struct topic_row *b)
{
    int order = (a->tally.bytes < b->tally.bytes) - (a->tally.bytes > b->tally.bytes);
    return order ? order : memcmp(a->key, b->key, least(a->key_bytes, b->key_bytes));
}

static void write_row(struct json *json, const struct topic_row *row)
{
    json_open_object(json, NULL);
    json_string(json, "bridge", row->key);
    json_string(json, "topic", row->key + strlen(row->key) + 1);
    json_count(json, "count", row->tally.messages);
    json_count(json, "bytes", row->tally.bytes);
    json_count(json, "transformCount", row->transform_messages);
    if (row->oldest_ms)
        json_count(json, "oldestSeconds", (uint64_t)later(calendar_ms() - row->oldest_ms, 0) / 1000);
    else
        json_literal(json, "oldestSeconds", "null");
    json_close_object(json);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the sort is a macro
static void write_list(struct json *json, void *errand)
{
    struct backlog_errand *own = errand;
    HASH_SORT(own->rows, largest_first);
    json_count(json, "count", own->total.messages);
    json_count(json, "bytes", own->total.bytes);
    json_count(json, "totalCount", HASH_COUNT(own->rows));
    json_open_array(json, "topics");
    size_t index = 0;
    for (const struct topic_row *row = own->rows; row; row = row->hh.next, index++)
        if (index >= own->errand.offset && index - own->errand.offset < own->errand.count && json_has_room(json))
            write_row(json, row);
    json_close_array(json);
}

static void write_purged(struct json *json, void *errand)
{
    json_count(json, "purged", ((struct backlog_errand *)errand)->total.messages);
}

static void finish(struct backlog_errand *own)
{
    struct errand *errand = &own->errand;
    if (own->purges)
        lanes_log(MOSQ_LOG_NOTICE, "User %s purged %" PRIu64 " message(s) of bridge %s%s%s.", errand->user,
                  own->total.messages, errand->bridge, errand->topic ? " on " : "", errand->topic ? errand->topic : "");
    errand_close(errand, own->whole, own->purges ? write_purged : write_list);
    struct topic_row *row = own->rows;
    HASH_CLEAR(hh, own->rows);
    for (struct topic_row *next; row; row = next) {
        next = row->hh.next;
        purse_refund(&errand->lanes->scribe->state, sizeof(*row) + row->key_bytes);
        free(row);
    }
    free(own->numbers);
    free(own);
}

static bool is_to_be_purged(void *errand, const struct parcel *parcel)
{
    struct carried_message message;
    return body_read(parcel->body, &message) && errand_is_about(errand, (const char *)message.topic.at);
}

static void begin_bridge(struct backlog_errand *own, struct bridge *bridge)
{
    own->walk.keeper = &bridge->outlet.keeper;
    if (!own->purges) {
        bridge_visit_sent(bridge, &own->walk);
    } else if (!bridge->outlet.keeper.outbox.online) {
        /* What was on its way when the link broke would be sent again. */
        sender_recall(&bridge->sender);
        courier_recall(&bridge->courier, is_to_be_purged, own);
    }
    backlog_begin(&bridge->walks, &own->walk);
}

static void begin_intake(struct backlog_errand *own, struct intake *intake)
{
    own->walk.keeper = &intake->keeper;
    if (!own->purges)
        pump_visit(intake, &own->walk);
    else if (intake->keeper.outbox.flows)
        pump_recall(intake->transforms);
    backlog_begin(&intake->walks, &own->walk);
}

static void go_on(struct backlog_errand *own)
{
    while (!own->walking && own->whole && own->left > 0) {
        uint64_t number = own->numbers[--own->left];
        struct outlet *outlet = outlet_numbered(own->errand.lanes->outlets, number);
        own->bridge = outlet ? bridge_of(outlet) : NULL;
        own->intake = intake_numbered(own->errand.lanes->transforms, number);
        own->walking = own->beginning = own->bridge || own->intake;
        if (own->bridge)
            begin_bridge(own, own->bridge);
        else if (own->intake)
            begin_intake(own, own->intake);
        own->beginning = false;
    }
    if (!own->walking)
        finish(own);
}

static void ended(struct backlog_walk *walk, bool whole)
{
    struct backlog_errand *own = errand_of(walk);
    own->walking = false;
    own->whole &= whole;
    own->total.messages += walk->purged_messages;
    if (own->bridge)
        outlet_count_discards(&own->bridge->outlet, DISCARD_PURGED, walk->purged_messages);
    else
        intake_count_removed(own->intake, DISCARD_PURGED, walk->purged_messages);
    if (own->bridge && whole && walk->purged_messages) {
        bridge_find_oldest(own->bridge, true);
        bridge_review_soon(own->bridge);
    }
    if (!own->beginning)
        go_on(own);
}

bool backlog_command(struct lanes *lanes, const struct bridge_command *command)
{
    struct backlog_errand *own = malloc(sizeof(*own));
    if (!own)
        return false;
    *own = (struct backlog_errand){.purges = command->action == PURGE_BACKLOG, .whole = true};
    own->walk = (struct backlog_walk){
        .depth = own->purges && !command->topic ? BACKLOG_FRONTS : BACKLOG_TOPICS, .visit = visit, .ended = ended};
    size_t keepers = HASH_CNT(by_id, lanes->outlets->by_id) + HASH_CNT(by_key, lanes->transforms->by_key);
    own->numbers = calloc(keepers + 1, sizeof(*own->numbers));
    if (!errand_open(&own->errand, lanes, command)) {
        errand_close(&own->errand, false, NULL);
        free(own->numbers);
        free(own);
        return false;
    }
    own->whole = own->numbers;
    FOR_EACH_BRIDGE (lanes, bridge)
        if (own->numbers && is_bridge_called(bridge, command->bridge))
            own->numbers[own->left++] = bridge->outlet.keeper.number;
    for (const struct intake *intake = lanes->transforms->by_key; intake; intake = intake->by_key.next)
        if (own->numbers && is_intake_called(intake, command->bridge))
            own->numbers[own->left++] = intake->keeper.number;
    go_on(own);
    return true;
}
