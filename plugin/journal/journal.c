/* The journal as the broker's thread sees it. */
#include "journal/journal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/numbers.h"
#include "journal/catalog.h"
#include "journal/store.h"

/* Lazy steps wait this long for a commit that is needed anyway, or until they hold this much memory. */
#define LAZY_DELAY (200 * MILLISECOND)
#define LAZY_MAX_BYTES (512 << 10)
/* Of retries, and of looking at the disk while nothing is asked. */
#define REST SECOND
/* Steps kept for when memory is out. */
#define SPARE_STEPS 64

/*
 * An era is a range of ids and a random token. Each run begins one, above all that it knows of, and puts its token in
 * the names of its connections. A far end that names a token which is not here has had ids that this run may use too.
 * A far end that names none is protected only by the clock, from which the first release took its ids.
 */
#define ERA_IDS (UINT64_C(1) << 32)
#define ERAS_KEPT 1024
#define IDS_PER_MILLISECOND (UINT64_C(1) << 18)
/* Two runs that follow one era, because the first could not store its own, are set apart by up to this long. */
#define MOST_ELAPSED_MS (DAY / MILLISECOND)
#define CLOCK_ID_MAX (UINT64_C(1) << 62)
/* Below the token. The lowest is 0, and was 1 in the first release. */
#define COUNT_BITS 23

struct journal {
    struct job job;
    struct journal_status status;
    struct journal_step *gathered, *spares;
    const uint8_t *last_body;
    size_t spare_count, store_memory_bytes;
    uint64_t gathered_bytes, limit_bytes, reserve_bytes;
    enum journal_urgency urgency;
    bool working, busy, waiting, untidy, has_folder, migrated;
    instant_t lazy_since, worked_at, retried_at;
    char error[JOURNAL_ERROR_BYTES];

    uint64_t random, next_id, era_end_id, era_count, connection_count, began_ms;
    uint64_t tokens[ERAS_KEPT];
    bool era_unsaved;

    struct store store; /* The job's, while that is out */
};

static uint64_t next_random(struct journal *journal)
{
    uint64_t value = journal->random += 0x9E3779B97F4A7C15U;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9U;
    value = (value ^ value >> 27) * 0x94D049BB133111EBU;
    return value ^ value >> 31;
}

static uint64_t token_of(const struct journal *journal)
{
    return journal->tokens[journal->era_count % ERAS_KEPT];
}

static void save_era(struct journal *journal)
{
    struct journal_fact era = {
        0, JOURNAL_ERA_FACT, journal->era_count % ERAS_KEPT,
        .values = {token_of(journal), journal->era_end_id, journal->era_count, journal->began_ms}};
    journal->era_unsaved = !journal_add(journal, &(struct journal_step){JOURNAL_SET, JOURNAL_SYNCED, .fact = era});
}

static void begin_era(struct journal *journal)
{
    journal->tokens[++journal->era_count % ERAS_KEPT] = next_random(journal) >> (COUNT_BITS + 1) | 1;
    journal->era_end_id = journal->next_id + ERA_IDS;
    save_era(journal);
}

uint64_t journal_new_id(struct journal *journal)
{
    if (journal->era_end_id - journal->next_id < ERA_IDS / 2)
        begin_era(journal);
    return journal->next_id++;
}

uint64_t journal_new_connection(struct journal *journal)
{
    return token_of(journal) << COUNT_BITS | (++journal->connection_count << 1 & ((1U << COUNT_BITS) - 1));
}

bool journal_connection_is_current(const struct journal *journal, uint64_t connection)
{
    return connection >> COUNT_BITS == token_of(journal);
}

bool journal_made_connection(const struct journal *journal, uint64_t connection)
{
    if (connection & 1)
        return journal->migrated;
    /* A whole machine may have been put back, with this process in it. */
    if (journal_connection_is_current(journal, connection))
        return (connection & ((1U << COUNT_BITS) - 1)) >> 1 <= journal->connection_count;
    for (size_t i = 0; i < ERAS_KEPT; i++)
        if (journal->tokens[i] && journal->tokens[i] == connection >> COUNT_BITS)
            return true;
    return false;
}

static void save_run(struct journal *journal, bool running)
{
    struct journal_fact run = {0, JOURNAL_RUN_FACT, .values = {journal->status.crashes, running, journal->migrated}};
    journal_add(journal, &(struct journal_step){JOURNAL_SET, JOURNAL_SYNCED, .fact = run});
}

static void begin_run(struct journal *journal, int64_t now_ms)
{
    const struct store *store = &journal->store;
    journal->began_ms = (uint64_t)later(now_ms, 1);
    uint64_t clock_id = least(journal->began_ms, CLOCK_ID_MAX / IDS_PER_MILLISECOND) * IDS_PER_MILLISECOND;
    const struct fact *run = fact_find(store, 0, JOURNAL_RUN_FACT, 0);
    journal->migrated = run && run->fact.values[2];
    journal->next_id = most(clock_id + (journal->migrated ? SKIPPED_IDS : 0), store->highest_id + 1);
    for (uint64_t slot = 0; slot < ERAS_KEPT; slot++) {
        const struct fact *era = fact_find(store, 0, JOURNAL_ERA_FACT, slot);
        if (!era)
            continue;
        journal->tokens[slot] = era->fact.values[0];
        uint64_t elapsed_ms = least(journal->began_ms - least(journal->began_ms, era->fact.values[3]), MOST_ELAPSED_MS);
        journal->next_id = most(journal->next_id, era->fact.values[1] + elapsed_ms * IDS_PER_MILLISECOND);
        journal->era_count = most(journal->era_count, era->fact.values[2]);
    }
    journal->status.crashes = run ? run->fact.values[0] + run->fact.values[1] : 0;
    journal->status.last_bridge = store->last_bridge;
    begin_era(journal);
    save_run(journal, true);
}

static void note_store(struct journal *journal)
{
    const struct store *store = &journal->store;
    struct journal_status *status = &journal->status;
    status->disk_bytes = store->disk_bytes;
    status->live_bytes = store->live_bytes;
    status->memory_bytes += store->memory_bytes - journal->store_memory_bytes;
    journal->store_memory_bytes = store->memory_bytes;
    status->nameless = journal->has_folder && !store->catalog;
    status->error = store->failure ? strerror_r(store->failure, journal->error, sizeof(journal->error)) : NULL;
    journal->busy = store_is_busy(store);
    journal->waiting = store_is_waiting(store);
}

static void empty_store(struct store *store)
{
    store_free_state(store);
    for (size_t i = 0; i < store->segment_count; i++)
        shared_file_release(store->segments[i].file);
    free(store->segments);
    free(store->moves);
    *store = (struct store){store->volume, store->catalog, store->shift, .random = store->random};
}

static void free_journal(struct journal *journal)
{
    for (struct journal_step *step; (step = journal->spares); free(step))
        journal->spares = step->next;
    empty_store(&journal->store);
    catalog_close(journal->store.catalog);
    journal->store.volume->destroy(journal->store.volume);
    free(journal);
}

static void work(struct job *job)
{
    store_work(&((struct journal *)job)->store);
}

static bool read_back(struct journal *journal, const struct journal_settings *settings, char error[JOURNAL_ERROR_BYTES])
{
    struct store *store = &journal->store;
    if (store->catalog && !catalog_open(store->catalog, store, error))
        return false;
    empty_store(store);
    int result = store_load(store);
    if (!result)
        result = store_report(store, &settings->finder);
    if (result)
        snprintf(error, JOURNAL_ERROR_BYTES, "in %.300s: %s", store->catalog ? settings->folder : "", strerror(result));
    /* The reserve of the last run may be there still. */
    store->reserved_bytes = 1;
    return !result;
}

struct journal *journal_open(const struct journal_settings *settings, char error[JOURNAL_ERROR_BYTES])
{
    struct journal *journal = settings->volume ? calloc(1, sizeof(*journal)) : NULL;
    snprintf(error, JOURNAL_ERROR_BYTES, "out of memory");
    if (!journal) {
        if (settings->volume)
            settings->volume->destroy(settings->volume);
        return NULL;
    }
    journal->job.run = work;
    journal->status = (struct journal_status){.gathering = 1, .memory_bytes = sizeof(*journal)};
    journal->random = settings->seed;
    journal->has_folder = settings->folder != NULL;
    journal->store.volume = settings->volume;
    journal->store.random = next_random(journal);
    journal->store.shift.limit_bytes = journal->limit_bytes = UINT64_MAX;
    if ((settings->folder && !(journal->store.catalog = catalog_new(settings->folder))) ||
        (!settings->fresh && !read_back(journal, settings, error))) {
        free_journal(journal);
        return NULL;
    }
    *error = 0;
    begin_run(journal, settings->now_ms);
    note_store(journal);
    return journal;
}

const struct journal_status *journal_status(const struct journal *journal)
{
    return &journal->status;
}

void journal_set_room(struct journal *journal, uint64_t limit_bytes, uint64_t reserve_bytes)
{
    journal->limit_bytes = limit_bytes;
    journal->reserve_bytes = reserve_bytes;
}

void journal_give_up_reserve(struct journal *journal)
{
    journal->store.volume->reserve(journal->store.volume, journal->store.reserved_bytes = 0);
}

static void keep_spare(struct journal *journal, struct journal_step *step)
{
    LL_PREPEND(journal->spares, step);
    journal->spare_count++;
}

struct journal_step *journal_add(struct journal *journal, const struct journal_step *step)
{
    /* A message can be refused, but little else can. So it does not get the last spares. */
    for (struct journal_step *spare; journal->spare_count <= SPARE_STEPS && (spare = malloc(sizeof(*spare)));) {
        keep_spare(journal, spare);
        journal->status.memory_bytes += sizeof(*spare);
    }
    if (journal->spare_count <= (step->kind == JOURNAL_PUT ? SPARE_STEPS / 2 : 0))
        return NULL;
    struct journal_step *added = journal->spares;
    journal->spares = added->next;
    journal->spare_count--;
    *added = *step;
    /* A body is charged to the first of the puts that share it. */
    bool shared = step->kind == JOURNAL_PUT && step->bytes == journal->last_body;
    added->charged_bytes = sizeof(*step) + (shared ? 0 : step->length);
    if (step->kind == JOURNAL_PUT)
        journal->last_body = step->bytes;
    DL_APPEND(journal->gathered, added);
    journal->gathered_bytes += added->charged_bytes;
    journal->status.pending_bytes += added->charged_bytes;
    if (step->urgency > journal->urgency)
        journal->urgency = step->urgency;
    return added;
}

static void retire(struct journal *journal, struct journal_step **list)
{
    for (struct journal_step *step; (step = *list);) {
        DL_DELETE(*list, step);
        if (step->owner)
            step->done(step);
        journal_free_rows(step);
        journal->status.pending_bytes -= step->charged_bytes;
        if (journal->spare_count <= 4 * SPARE_STEPS) {
            keep_spare(journal, step);
        } else {
            journal->status.memory_bytes -= sizeof(*step);
            free(step);
        }
    }
}

instant_t journal_due(const struct journal *journal)
{
    if (journal->working)
        return NEVER;
    if (journal->busy || journal->urgency > JOURNAL_LAZY || journal->gathered_bytes > LAZY_MAX_BYTES)
        return 0;
    instant_t due = journal->gathered ? journal->lazy_since + LAZY_DELAY : NEVER;
    if (journal->waiting)
        return earlier(due, journal->retried_at + REST);
    /* While messages wait, another program may fill the disk. */
    return journal->untidy || journal->status.live_bytes ? earlier(due, journal->worked_at + REST) : due;
}

static void hand_over(struct journal *journal, bool retry, bool idle)
{
    journal->store.shift = (struct shift){journal->gathered, retry, idle, journal->limit_bytes, journal->reserve_bytes};
    journal->gathered = NULL;
    journal->last_body = NULL;
    journal->gathered_bytes = 0;
    journal->lazy_since = 0;
    journal->urgency = JOURNAL_LAZY;
    journal->status.gathering++;
    journal->working = true;
}

struct job *journal_next_job(struct journal *journal, instant_t now)
{
    if (journal->era_unsaved)
        save_era(journal);
    if (journal->gathered && !journal->lazy_since)
        journal->lazy_since = now;
    if (journal_due(journal) > now)
        return NULL;
    bool retry = now >= journal->retried_at + REST;
    if (retry || !journal->waiting)
        journal->retried_at = now;
    journal->untidy = journal->gathered || journal->busy;
    hand_over(journal, retry, !journal->untidy);
    return &journal->job;
}

void journal_job_done(struct journal *journal, instant_t now)
{
    struct store *store = &journal->store;
    struct journal_status *status = &journal->status;
    journal->working = false;
    journal->worked_at = now;
    status->worked = status->gathering - 1;
    if (!store->incoming && !store->puts)
        status->committed = status->worked;
    note_store(journal);
    retire(journal, &store->finished);
}

const struct journal_step *journal_unwritten(const struct journal *journal)
{
    return journal->store.incoming ? NULL : journal->store.puts;
}

bool journal_close(struct journal *journal)
{
    struct store *store = &journal->store;
    /* So the next run's ids follow the clock, however soon it starts. */
    journal->era_end_id = journal->next_id;
    save_era(journal);
    save_run(journal, false);
    hand_over(journal, true, false);
    store_work(store);
    store_end_backup(store, false);
    bool clean = store->has_head && !store->incoming && !store->puts;
    /* The facts and tallies are then in another file than the last messages, should either be damaged. */
    if (store->has_head && (store->live_bytes || head_of(store)->bytes > 2 * head_of(store)->facts_bytes)) {
        log_roll(store);
        store_tidy(store);
    }
    for (struct journal_step *step = store->backups; step; step = step->next)
        step->answer.error = ECANCELED;
    struct journal_step **lists[] = {&store->finished, &store->puts,    &store->dependents, &store->fetches,
                                     &store->incoming, &store->backups, &journal->gathered};
    for (size_t i = 0; i < sizeof(lists) / sizeof(*lists); i++)
        retire(journal, lists[i]);
    free(store->reader.window);
    free_journal(journal);
    return clean;
}
