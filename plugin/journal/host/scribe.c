#include "journal/host/scribe.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The loop cannot be woken by a thread, and sleeps in whole milliseconds. */
#define POLL_INTERVAL MILLISECOND
#define FAILING_POLL_INTERVAL (100 * MILLISECOND)
/* Erasures wait this long for a commit that is needed anyway. */
#define LAZY_DELAY (200 * MILLISECOND)
/* The part of memory_budget for what waits to be written. */
#define LAG_PART 16
#define LAG_MAX_BYTES (32 << 20)

static bool has_disk(const struct memory *memory)
{
    return memory->spool->limit_bytes > 0 && *memory->spool_folder;
}

/* NULL if there is to be no journal. SQLite persistence would have kept a bridge's queue, and does not allow
 * `persistence true` beside it. */
static const char *folder_of(const struct memory *memory)
{
    char path[PATH_MAX + 32];
    if (*memory->journal_folder)
        return memory->journal_folder;
    snprintf(path, sizeof(path), "%s/mosquitto.sqlite3", memory->spool_folder);
    return access(path, F_OK) == 0 ? memory->spool_folder : NULL;
}

bool scribe_has_file(const struct scribe *scribe)
{
    const char *folder = folder_of(scribe->lanes->memory);
    return folder && journal_exists(folder);
}

bool scribe_has_room(const struct scribe *scribe, size_t bytes)
{
    const struct memory *memory = scribe->lanes->memory;
    if (has_disk(memory))
        return spool_room_bytes(memory->spool) >= most(bytes, 1);
    return memory_used(memory) + bytes < memory->budget.spill_bytes;
}

bool scribe_lags(const struct scribe *scribe)
{
    uint64_t budget_bytes = scribe->lanes->memory->budget.budget_bytes;
    return journal_status(scribe->journal)->pending_bytes > least(LAG_MAX_BYTES, budget_bytes / LAG_PART);
}

static void poll_soon(struct scribe *scribe)
{
    timer_set_by(&scribe->lanes->timers, &scribe->timer, scribe->lanes->now);
}

bool scribe_open(struct scribe *scribe, struct journal_settings settings)
{
    const struct memory *memory = scribe->lanes->memory;
    settings.durable = scribe->durable = scribe_has_file(scribe) || (folder_of(memory) && has_disk(memory));
    settings.folder = scribe->durable ? folder_of(memory) : has_disk(memory) ? memory->spool_folder : NULL;
    settings.now_ms = calendar_ms();
    *scribe->open_error = 0;
    scribe->open_is_news = true;
    poll_soon(scribe);
    scribe->journal = journal_open(&settings, scribe->open_error);
    if (scribe->journal)
        scribe->next_id = journal_status(scribe->journal)->first_id;
    return scribe->journal != NULL;
}

/* To go on would be to acknowledge what was not stored. The journal is made for a sudden end. */
_Noreturn void scribe_give_up(void)
{
    fputs("lanes: No memory is left for the bridge journal.\n", stderr);
    _Exit(EXIT_FAILURE);
}

uint64_t scribe_add(struct scribe *scribe, const struct journal_step *step, enum journal_urgency urgency)
{
    if (!journal_add(scribe->journal, step, urgency))
        scribe_give_up();
    poll_soon(scribe);
    return journal_status(scribe->journal)->gathering;
}

uint64_t scribe_new_id(struct scribe *scribe)
{
    uint64_t id = scribe->next_id++;
    if (id % (JOURNAL_RESERVED_IDS / 4) == JOURNAL_RESERVED_IDS / 4 - 1)
        scribe_add(scribe, &(struct journal_step){JOURNAL_RESERVE_IDS, .values = {(int64_t)id + JOURNAL_RESERVED_IDS}},
                   JOURNAL_SYNCED);
    return id;
}

static void charge(struct scribe *scribe, const struct journal_status *status)
{
    struct memory *memory = scribe->lanes->memory;
    if (has_disk(memory)) {
        memory_set_journal_bytes(memory, status->disk_bytes + status->pending_bytes);
        return;
    }
    memory->bridge_bytes += status->disk_bytes - scribe->in_memory_bytes;
    scribe->in_memory_bytes = status->disk_bytes;
}

static void log_state(struct scribe *scribe)
{
    const char *folder = folder_of(scribe->lanes->memory);
    if (scribe->open_is_news) {
        scribe->open_is_news = false;
        if (!scribe->journal)
            lanes_log(MOSQ_LOG_ERR, "Bridges are ordinary ones, for their journal cannot be opened: %s.",
                      scribe->open_error);
        else if (scribe->durable)
            lanes_log(MOSQ_LOG_INFO, "Bridges keep their journal in %s/" JOURNAL_FILE ".", folder);
        else
            lanes_log(MOSQ_LOG_INFO, "Bridges have no journal, and lose what waits at a restart. "
                                     "Set plugin_opt_spool_dir, or persistence true.");
    }
    const char *error = scribe->journal ? journal_status(scribe->journal)->error : NULL;
    if (scribe->logged_failure == (error != NULL))
        return;
    scribe->logged_failure = error != NULL;
    if (error)
        lanes_log(MOSQ_LOG_ERR, "Cannot write the bridge journal %s. Its publishers wait until it can be.", error);
    else
        lanes_log(MOSQ_LOG_NOTICE, "The bridge journal can be written again.");
}

static void poll_journal(struct scribe *scribe)
{
    struct lanes *lanes = scribe->lanes;
    const struct journal_status *status = journal_status(scribe->journal);
    journal_poll(scribe->journal, scribe->lazy_since && lanes->now >= scribe->lazy_since + LAZY_DELAY);
    scribe->lazy_since = !status->lazy ? 0 : scribe->lazy_since ? scribe->lazy_since : lanes->now;
    if (status->busy)
        timer_set(&lanes->timers, &scribe->timer, lanes->now + (status->error ? FAILING_POLL_INTERVAL : POLL_INTERVAL));
    else if (status->lazy)
        timer_set(&lanes->timers, &scribe->timer, scribe->lazy_since + LAZY_DELAY);

    charge(scribe, status);
    if (status->committed > scribe->known_commit) {
        scribe->known_commit = status->committed;
        TELL(lanes->started, committed, lanes, status->committed);
    }
}

static void poll_due(struct timer *timer)
{
    struct scribe *scribe = container_of(timer, struct scribe, timer);
    if (scribe->journal)
        poll_journal(scribe);
    log_state(scribe);
}

static int start(struct lanes *lanes)
{
    *lanes->scribe = (struct scribe){lanes, .timer.fire = poll_due};
    return MOSQ_ERR_SUCCESS;
}

static void stop(struct lanes *lanes)
{
    if (lanes->scribe->journal && !journal_close(lanes->scribe->journal))
        lanes_log(MOSQ_LOG_ERR, "Cannot write the bridge journal. What it lacks was not acknowledged.");
}

const struct module journal_module = {.state = SLOT(lanes, scribe), .start = start, .stop = stop};
