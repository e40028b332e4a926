/* Reads the segments that an earlier run left, passing over what is damaged. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/numbers.h"
#include "journal/store.h"

struct scan {
    struct segment *segment;
    uint64_t offset;
    uint64_t damaged_to; /* The end of the last damage, or 0 */
    uint64_t origin;     /* Of the last RECORD_MESSAGE */
    uint64_t facts;
};

static bool load_message(struct store *store, struct scan *scan, const struct segment_record *record)
{
    struct journal_label label = label_of(record);
    const struct fact *floor = fact_find(store, label.bridge, JOURNAL_FLOOR_FACT, label.flow);
    store->highest_id = most(store->highest_id, label.id);
    if (record->type == RECORD_MESSAGE)
        scan->origin = scan->offset;
    if (label.id <= (floor ? floor->fact.values[0] : 0) || record_next(record) > scan->segment->bytes ||
        (record->type == RECORD_COPY && record->numbers[NUMBER_ORIGIN] != scan->origin))
        return true;
    struct chain *chain = chain_for(store, label.bridge, label.flow);
    struct place place;
    if (!chain || (!chain->found && !(chain->found = calloc(1, sizeof(*chain->found)))))
        return false;
    /* It was being copied, and the copy may not have been flushed. */
    if (index_find(&chain->index, label.id, &place))
        return true;
    if (label.id > chain->found->last_id) {
        chain->found->last_id = label.id;
        chain->found->key = label.key;
        chain->found->flags = label.flags;
    }
    authors_note(&chain->found->authors, (uint32_t)label.author, label.id, 0);
    place = (struct place){label.id, position_of(scan->segment->ordinal, scan->offset),
                           record->numbers[NUMBER_BODY_BYTES], record->numbers[NUMBER_CHARGE], label.expires_at_s};
    return chain_place(store, chain, &place);
}

static bool load_fact(struct store *store, struct scan *scan, const struct segment_record *record)
{
    struct journal_fact fact = {record->numbers[0], record->numbers[1], .key = record->numbers[2]};
    memcpy(fact.values, record->numbers + 4, sizeof(fact.values));
    if (record->type == RECORD_CLEAR) {
        facts_clear(store, &fact);
        if (fact.kind == JOURNAL_ALL_FACTS)
            store_erase(store, &(struct journal_range){fact.bridge, JOURNAL_ALL_FLOWS, .through_id = UINT64_MAX});
        return true;
    }
    if (record->type == RECORD_UNSET) {
        fact_remove(store, fact_find(store, fact.bridge, fact.kind, fact.key));
        return true;
    }
    if (record->numbers[3] && record->numbers[3] < scan->damaged_to)
        return true;
    struct fact *kept = fact_set(store, &fact, record->bytes, record->length);
    if (!kept)
        return false;
    kept->generation = scan->segment->ordinal;
    scan->facts++;
    if (fact.kind == JOURNAL_FLOOR_FACT) {
        store->highest_id = most(store->highest_id, fact.values[0]);
        store_erase(store, &(struct journal_range){fact.bridge, fact.key, .through_id = fact.values[0]});
    }
    return true;
}

/* The facts at a segment's start replace all earlier ones, unless some are missing. */
static void load_state_end(struct store *store, struct scan *scan, uint64_t count)
{
    scan->segment->facts_bytes = scan->offset;
    if (scan->damaged_to || scan->facts != count)
        return;
    for (struct fact *fact = store->facts, *next; fact; fact = next) {
        next = fact->hh.next;
        if (fact->generation != scan->segment->ordinal)
            fact_remove(store, fact);
    }
    /* A bridge that is not named has been erased. */
    for (struct account *account = store->accounts; account; account = account->hh.next)
        if (!account->facts)
            store_erase(store, &(struct journal_range){account->bridge, JOURNAL_ALL_FLOWS, .through_id = UINT64_MAX});
    store_untouch(store);
}

static bool load_record(struct store *store, struct scan *scan, const struct segment_record *record)
{
    const uint64_t *numbers = record->numbers;
    struct account *account;
    switch (record->type) {
    case RECORD_MESSAGE:
    case RECORD_COPY:
        return load_message(store, scan, record);
    case RECORD_SET:
    case RECORD_UNSET:
    case RECORD_CLEAR:
        return load_fact(store, scan, record);
    case RECORD_ERASE:
        store_erase(store, &(struct journal_range){numbers[0], numbers[1], numbers[2], .through_id = numbers[3]});
        return true;
    case RECORD_TALLY:
        if ((account = account_find(store, numbers[0])))
            account->missing = numbers[1] - least(numbers[1], account->written[0]) + numbers[2] -
                               least(numbers[2], account->written[1]);
        return true;
    case RECORD_STATE_END:
        load_state_end(store, scan, numbers[0]);
        return true;
    default:
        return true;
    }
}

static int load_segment(struct store *store, struct segment *segment)
{
    struct scan scan = {.segment = segment};
    struct segment_record record;
    int error = segment_read(store, segment);
    store->reader.has_read = false;
    for (uint64_t expected = 0; !error && !(error = reader_find(&store->reader, &scan.offset, &record));) {
        if (scan.offset != expected)
            scan.damaged_to = scan.offset;
        error = load_record(store, &scan, &record) ? 0 : ENOMEM;
        expected = scan.offset = record_next(&record);
    }
    if (error != EBADMSG)
        return error;
    /* What a killed run wrote is about to be relied on. */
    if (segment == head_of(store))
        store->volume->flush(store->volume, segment->file->file);
    shared_file_release(segment->file);
    segment->file = NULL;
    return 0;
}

static int found_segment(void *store, uint64_t name, uint64_t bytes)
{
    return segment_add(store, name, least(bytes, UINT32_MAX)) ? 0 : -ENOMEM;
}

static int compare_names(const void *a, const void *b)
{
    const struct segment *left = a, *right = b;
    return (left->name > right->name) - (left->name < right->name);
}

int store_load(struct store *store)
{
    int error = -store->volume->list(store->volume, found_segment, store);
    if (store->segment_count > 0)
        qsort(store->segments, store->segment_count, sizeof(*store->segments), compare_names);
    for (size_t i = 0; i < store->segment_count; i++)
        store->segments[i].ordinal = i + 1;
    bool has_read = false;
    store->reader.forgiving = true;
    for (size_t i = 0; !error && i < store->segment_count; i++) {
        error = load_segment(store, &store->segments[i]);
        has_read |= store->reader.has_read;
        /* On a full disk these must be free to go before a new head can be begun. */
        if (store->segments[i].facts_bytes)
            store->anchor = i + 1;
    }
    free(store->reader.window);
    store->reader = (struct segment_reader){0};
    store->has_dead = true;
    /* With a disk that has gone, all would be taken for damaged. */
    return error || has_read || store->disk_bytes <= RECORD_HEADER_BYTES * store->segment_count ? error : EIO;
}

static int compare_kinds(const struct fact *a, const struct fact *b)
{
    return (a->fact.kind > b->fact.kind) - (a->fact.kind < b->fact.kind);
}

static int compare_ages(const struct chain *a, const struct chain *b)
{
    return (a->found->last_id > b->found->last_id) - (a->found->last_id < b->found->last_id);
}

static bool report_flow(struct chain *chain, const struct journal_finder *finder)
{
    struct journal_flow flow = *chain->found;
    struct place places[INDEX_BLOCK_PLACES];
    free(chain->found);
    chain->found = NULL;
    flow.bridge = chain->bridge;
    flow.number = chain->flow;
    flow.first_id = index_read(&chain->index, 0, places) ? places[0].id : 0;
    for (size_t count = index_read(&chain->index, 0, places); count > 0;
         count = index_read(&chain->index, places[count - 1].id, places))
        for (size_t i = 0; i < count; i++)
            gain(&flow.tally, (struct tally){1, places[i].body_bytes});
    return finder->flow(finder->context, &flow);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the sorts are macros
static bool report_account(struct account *account, const struct journal_finder *finder)
{
    DL_SORT(account->facts, compare_kinds);
    DL_SORT(account->chains, compare_ages);
    for (const struct fact *fact = account->facts; fact; fact = fact->next)
        if (fact->fact.kind >= JOURNAL_BRIDGE_FACT && !finder->fact(finder->context, &fact->fact, fact->text))
            return false;
    for (struct chain *chain = account->chains; chain; chain = chain->next)
        if (!report_flow(chain, finder))
            return false;
    return true;
}

int store_report(struct store *store, const struct journal_finder *finder)
{
    store_untouch(store);
    for (struct account *account = store->accounts; account; account = account->hh.next) {
        uint64_t lost = account->missing;
        if (fact_find(store, account->bridge, JOURNAL_BRIDGE_FACT, 0)) {
            if (!report_account(account, finder))
                return ENOMEM;
        } else if (account->bridge) {
            lost += account->written[0] + account->written[1];
            facts_clear(store, &(struct journal_fact){.bridge = account->bridge});
            store_erase(store, &(struct journal_range){account->bridge, JOURNAL_ALL_FLOWS, .through_id = UINT64_MAX});
        }
        if (lost)
            finder->damaged(finder->context, account->bridge, lost);
    }
    return 0;
}
