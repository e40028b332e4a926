/* One job: takes in a group of steps, writes what it can, and answers the fetches. */
#include "journal/store.h"

#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "journal/catalog.h"

/* No less than a message's record adds to its body. */
#define RECORD_OVERHEAD_BYTES 128

void store_finish(struct store *store, struct journal_step **list, struct journal_step *step)
{
    if (list)
        DL_DELETE(*list, step);
    DL_APPEND(store->finished, step);
}

static bool change_facts(struct store *store, const struct journal_step *step)
{
    if (step->kind == JOURNAL_SET)
        return fact_set(store, &step->fact, step->bytes, step->length);
    if (step->kind == JOURNAL_UNSET)
        fact_remove(store, fact_find(store, step->fact.bridge, step->fact.kind, step->fact.key));
    else
        facts_clear(store, &step->fact);
    return true;
}

static void log_change(struct store *store, const struct journal_step *step, uint64_t intact_from)
{
    enum record_type type = step->kind == JOURNAL_SET     ? RECORD_SET
                            : step->kind == JOURNAL_UNSET ? RECORD_UNSET
                                                          : RECORD_CLEAR;
    log_fact(store, type, &step->fact, step->bytes, step->length, intact_from);
    store->needs_flush |= step->urgency == JOURNAL_SYNCED;
}

/* What goes from the front of a flow needs no record, for its floor says so. */
static void erase(struct store *store, const struct journal_range *range)
{
    const struct chain *chain = chain_find(store, range->bridge, range->flow);
    if (chain && index_first_id(&chain->index) <= range->after_id)
        log_record(store, &(struct segment_record){RECORD_ERASE, .numbers = {range->bridge, range->flow,
                                                                             range->after_id, range->through_id}});
    store_erase(store, range);
}

/* Returns the list that the step goes on, or NULL if out of memory. */
static struct journal_step **take_in(struct store *store, struct journal_step *step)
{
    switch (step->kind) {
    case JOURNAL_PUT: {
        struct chain *chain = chain_for(store, step->label.bridge, step->label.flow);
        struct place place = {step->label.id, pending_at(step), step->length, 0, step->label.expires_at_s};
        return chain && chain_place(store, chain, &place) ? &store->puts : NULL;
    }
    case JOURNAL_ERASE:
        erase(store, &step->range);
        return &store->finished;
    case JOURNAL_FETCH:
        return &store->fetches;
    case JOURNAL_SET_ASIDE:
        return &store->asides;
    case JOURNAL_BACKUP:
        return &store->backups;
    default:
        if (step->after_puts && (store->puts || store->dependents))
            return &store->dependents;
        if (!change_facts(store, step))
            return NULL;
        log_change(store, step, 0);
        return &store->finished;
    }
}

static bool is_unwritten(const struct store *store, const struct journal_step *put)
{
    const struct chain *chain = chain_find(store, put->label.bridge, put->label.flow);
    struct place place;
    return chain && index_find(&chain->index, put->label.id, &place) && place.at == pending_at(put);
}

/* Returns the bytes of the bodies that are left. */
static uint64_t finish_puts(struct store *store)
{
    uint64_t bytes = 0;
    const uint8_t *last = NULL;
    for (struct journal_step *put = store->puts, *next; put; put = next) {
        next = put->next;
        if (!is_unwritten(store, put)) {
            store_finish(store, &store->puts, put);
            continue;
        }
        bytes += RECORD_OVERHEAD_BYTES + (put->bytes == last ? 0 : put->length);
        last = put->bytes;
    }
    return bytes;
}

/* The reserve is held as a file while the disk has room, and given up once it has not. Then the journal can still
 * write its facts and Mosquitto its database, since no message is written into that room. */
bool store_has_room(struct store *store, uint64_t bytes)
{
    struct volume *volume = store->volume;
    uint64_t reserve = store->shift.reserve_bytes + (store->segment_count ? 2 * head_of(store)->facts_bytes : 0);
    uint64_t free_bytes = volume->free_bytes(volume);
    if (store->reserved_bytes > 0 && free_bytes < reserve + bytes) {
        volume->reserve(volume, store->reserved_bytes = 0);
        free_bytes = volume->free_bytes(volume);
    } else if (store->reserved_bytes < reserve - reserve / 4 && free_bytes >= 3 * reserve + bytes) {
        store->reserved_bytes = volume->reserve(volume, reserve) == 0 ? reserve : 0;
    }
    return free_bytes >= reserve + bytes;
}

/* Writes the body of `put` once, for it and those after it that share it. Returns the next. */
static struct journal_step *write_put(struct store *store, struct journal_step *put)
{
    size_t count = 0;
    struct journal_step *end = put;
    for (; end && end->bytes == put->bytes; end = end->next)
        count++;
    struct journal_label *labels = count > 1 ? malloc(count * sizeof(*labels)) : &put->label;
    if (!labels) {
        store->error = ENOMEM;
        return end;
    }
    struct journal_step *each = put;
    for (size_t i = 0; i < count; i++, each = each->next) {
        labels[i] = each->label;
        store->needs_flush |= each->urgency == JOURNAL_SYNCED;
    }
    /* If its source is damaged, a fetch finds it gone, and it is counted then. */
    if (!log_message(store, labels, count, put))
        for (size_t i = 0; i < count; i++)
            chain_erase(store, chain_find(store, labels[i].bridge, labels[i].flow), labels[i].id - 1, labels[i].id);
    if (count > 1)
        free(labels);
    return end;
}

/* Returns whether all are written, unless the commit fails. */
static bool write_puts(struct store *store)
{
    bool streamed = false;
    for (struct journal_step *put = store->puts; put && store->has_head && !store->error;) {
        if (head_of(store)->bytes >= segment_target_bytes(store)) {
            store->needs_flush = true;
            if (!log_commit(store))
                return false;
            log_roll(store);
            streamed = false;
        }
        streamed |= put->payload_bytes > JOURNAL_STREAMED_BYTES;
        put = write_put(store, put);
    }
    /* A streamed payload is not checked when the journal is opened. */
    if (streamed && store->dependents)
        log_flush(store);
    return store->has_head;
}

static void write_group(struct store *store)
{
    uint64_t bytes = finish_puts(store);
    bool fits = store_has_room(store, bytes) || bytes == 0;
    if (!store->has_head && (!store->failure || store->shift.retry))
        log_roll(store);
    if (store->has_head)
        store->failure = fits ? 0 : ENOSPC;
    bool whole = fits && write_puts(store);
    for (struct journal_step *step = whole ? store->dependents : NULL; step; step = step->next)
        log_change(store, step, store->puts ? store->write_began_at : 0);
    if (!log_commit(store) && store->reserved_bytes > 0 && (store->failure == ENOSPC || store->failure == EDQUOT))
        store->volume->reserve(store->volume, store->reserved_bytes = 0);
    finish_puts(store);
    while (!store->puts && store->dependents && change_facts(store, store->dependents))
        store_finish(store, &store->dependents, store->dependents);
}

void store_work(struct store *store)
{
    DL_CONCAT(store->incoming, store->shift.steps);
    store->shift.steps = NULL;
    for (struct journal_step *step, **list; (step = store->incoming) && (list = take_in(store, step));) {
        DL_DELETE(store->incoming, step);
        DL_APPEND(*list, step);
    }
    if (store->catalog && !catalog_make(store->catalog)) {
        folder_make_nameless(store->volume);
        catalog_close(store->catalog);
        store->catalog = NULL;
    }
    write_group(store);

    for (struct journal_step *step = store->fetches, *next; step; step = next) {
        next = step->next;
        if ((step->failures == 0 || store->shift.retry) && store_fetch(store, step))
            store_finish(store, &store->fetches, step);
    }
    if (store->asides && store->catalog)
        catalog_set_aside(store->catalog, store->asides);
    while (store->asides)
        store_finish(store, &store->asides, store->asides);
    store_back_up(store);
    store_tidy(store);

    free(store->moves);
    free(store->reader.window);
    store->moves = NULL;
    store->move_capacity = 0;
    store->reader = (struct segment_reader){0};
}

bool store_is_busy(const struct store *store)
{
    return store->backups || store->compacting;
}

bool store_is_waiting(const struct store *store)
{
    return store->failure || store->incoming || store->puts || store->dependents || store->fetches;
}
