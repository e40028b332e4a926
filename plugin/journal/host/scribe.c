#include "journal/host/scribe.h"

#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

/* The part of memory_budget for what waits to be written. */
#define LAG_PART 16
#define LAG_MAX_BYTES (32 << 20)
/* The parts for what bridges keep beside their messages, and for the journal's index. */
#define STATE_PART 4
#define INDEX_PART 4
#define STATE_MIN_BYTES (256 << 10)
/* Kept free beside the room for mosquitto.db, which gets at most this part of the limit. */
#define RESERVE_BYTES (128 << 10)
#define RESERVE_PART 4

static bool has_disk(const struct memory *memory)
{
    return memory->spool->limit_bytes > 0 && *memory->spool_folder;
}

/* A persistence plugin would have kept a bridge's queue, and does not allow `persistence true` beside it. */
static void choose_folder(struct scribe *scribe)
{
    const char *location = mosquitto_persistence_location(), *file = mosquitto_persistence_plugin_file();
    char copy[PATH_MAX];
    snprintf(copy, sizeof(copy), "%s", file ? file : "");
    const char *folder = scribe->lanes->memory->journal_folder;
    if (!*folder && file)
        folder = location && *location ? location : dirname(copy);
    snprintf(scribe->folder, sizeof(scribe->folder), "%s", folder);

    char path[PATH_MAX + 32];
    struct stat about;
    snprintf(path, sizeof(path), "%s/mosquitto.db", folder);
    if (*folder && mosquitto_persistence_enabled() && stat(path, &about) == 0)
        scribe->database_bytes = (uint64_t)about.st_size;
}

bool scribe_has_file(struct scribe *scribe)
{
    return *scribe->folder && journal_exists(scribe->folder);
}

/* With no spool, the journal may hold what would have waited in RAM. */
uint64_t scribe_limit_bytes(const struct scribe *scribe)
{
    const struct memory *memory = scribe->lanes->memory;
    if (has_disk(memory))
        return memory->spool->disk_limit_bytes;
    return memory->budget.spill_bytes;
}

uint64_t scribe_room_bytes(const struct scribe *scribe)
{
    const struct memory *memory = scribe->lanes->memory;
    const struct journal_status *status = journal_status(scribe->journal);
    uint64_t used = status->live_bytes + status->pending_bytes;
    if (has_disk(memory))
        used += spool_used_bytes(memory->spool) - memory->spool->journal_bytes;
    else if (!scribe->durable)
        used = memory_used(memory);
    return scribe_limit_bytes(scribe) - least(used, scribe_limit_bytes(scribe));
}

bool scribe_can_index(const struct scribe *scribe, bool needed)
{
    uint64_t bytes = most(scribe->lanes->memory->budget.budget_bytes / INDEX_PART, STATE_MIN_BYTES);
    return journal_status(scribe->journal)->memory_bytes < (needed ? bytes + bytes / 8 : bytes);
}

bool scribe_lags(const struct scribe *scribe)
{
    uint64_t budget_bytes = scribe->lanes->memory->budget.budget_bytes;
    return journal_status(scribe->journal)->pending_bytes > least(LAG_MAX_BYTES, budget_bytes / LAG_PART);
}

void scribe_look_soon(struct scribe *scribe)
{
    timer_set_by(&scribe->lanes->timers, &scribe->timer, scribe->lanes->now);
}

static void charge(struct scribe *scribe)
{
    struct memory *memory = scribe->lanes->memory;
    const struct journal_status *status = journal_status(scribe->journal);
    size_t bytes = status->memory_bytes + (has_disk(memory) || scribe->durable ? 0 : status->disk_bytes);
    memory->bridge_bytes += bytes - scribe->charged_bytes;
    scribe->charged_bytes = bytes;
    if (has_disk(memory))
        memory_set_journal_bytes(memory, status->disk_bytes + status->pending_bytes);
}

bool scribe_open(struct scribe *scribe, const struct journal_finder *finder)
{
    struct memory *memory = scribe->lanes->memory;
    scribe->durable = *scribe->folder;
    struct journal_settings settings = {
        .folder = scribe->durable ? scribe->folder : NULL,
        .fresh = !finder,
        .now_ms = calendar_ms(),
        .finder = finder ? *finder : (struct journal_finder){0},
    };
    mosquitto_getrandom(&settings.seed, sizeof(settings.seed));
    scribe->open_is_news = true;
    scribe_look_soon(scribe);
    int error = scribe->writer.started ? 0 : worker_start(&scribe->writer);
    if (error || (!scribe->reader.started && (error = worker_start(&scribe->reader)))) {
        snprintf(scribe->open_error, sizeof(scribe->open_error), "no thread for it: %s", strerror(error));
        return false;
    }
    settings.volume = scribe->durable ? folder_volume(scribe->folder, false)
                                      : folder_volume(has_disk(memory) ? memory->spool_folder : NULL, true);
    if (!(scribe->journal = journal_open(&settings, scribe->open_error)))
        return false;
    /* The automatic limit is a part of the disk that was free before the journal took any. */
    if (memory->options.spool_limit_bytes == SPOOL_LIMIT_AUTO && has_disk(memory))
        spool_set_limit(memory->spool,
                        memory->spool->disk_limit_bytes + journal_status(scribe->journal)->disk_bytes / 2);
    charge(scribe);
    return true;
}

void scribe_read(struct scribe *scribe, struct job *job, bool delayed)
{
    if (!delayed) {
        worker_submit(&scribe->reader, job);
        return;
    }
    DL_APPEND(scribe->retries, job);
    timer_set_by(&scribe->lanes->timers, &scribe->retry_timer, scribe->lanes->now + SECOND);
}

static void retry_reads(struct timer *timer)
{
    struct scribe *scribe = container_of(timer, struct scribe, retry_timer);
    for (struct job *job; (job = scribe->retries);) {
        DL_DELETE(scribe->retries, job);
        scribe_read(scribe, job, false);
    }
}

static void log_state(struct scribe *scribe)
{
    const struct journal_status *status = scribe->journal ? journal_status(scribe->journal) : NULL;
    if (status && status->nameless && scribe->durable) {
        scribe->durable = false;
        lanes_log(MOSQ_LOG_ERR,
                  "Cannot keep the bridge journal in %s: it is not writable, or another broker uses it. "
                  "Bridges lose what waits at a restart.",
                  scribe->folder);
    } else if (scribe->open_is_news && !status) {
        lanes_log(MOSQ_LOG_ERR, "Bridges are ordinary ones, for their journal cannot be opened: %s.",
                  scribe->open_error);
    } else if (scribe->open_is_news && scribe->durable) {
        lanes_log(MOSQ_LOG_INFO, "Bridges keep their journal in %s/" JOURNAL_FILE ".", scribe->folder);
    } else if (scribe->open_is_news) {
        lanes_log(MOSQ_LOG_INFO, "Bridges have no journal, and lose what waits at a restart. "
                                 "Set plugin_opt_spool_dir, or persistence true, and restart.");
    }
    scribe->open_is_news = false;
    const char *error = status ? status->error : NULL;
    if (scribe->logged_failure == (error != NULL))
        return;
    scribe->logged_failure = error != NULL;
    if (error)
        lanes_log(MOSQ_LOG_ERR,
                  "Cannot write the bridge journal in %s: %s. What waits is still sent, and a new message is "
                  "acknowledged once it is written or the far end has it.",
                  scribe->durable ? scribe->folder : scribe->lanes->memory->spool_folder, error);
    else
        lanes_log(MOSQ_LOG_NOTICE, "The bridge journal can be written again.");
}

/* Saving mosquitto.db takes as much again as it holds, which is no more than what the broker holds now. */
static uint64_t reserve_bytes(const struct scribe *scribe)
{
    const struct memory *memory = scribe->lanes->memory;
    uint64_t saved = mosquitto_persistence_enabled() ? most(scribe->database_bytes, memory->heap_bytes) : 0;
    return scribe->durable ? RESERVE_BYTES + least(saved, scribe_limit_bytes(scribe) / RESERVE_PART) : 0;
}

static void look(struct timer *timer)
{
    struct scribe *scribe = container_of(timer, struct scribe, timer);
    struct lanes *lanes = scribe->lanes;
    if (scribe->journal) {
        journal_set_room(scribe->journal, scribe_limit_bytes(scribe), reserve_bytes(scribe));
        struct job *job = journal_next_job(scribe->journal, lanes->now);
        if (job)
            worker_submit(&scribe->writer, job);
        timer_set(&lanes->timers, timer, journal_due(scribe->journal));
        charge(scribe);
    }
    log_state(scribe);
}

static bool turn(struct lanes *lanes)
{
    struct scribe *scribe = lanes->scribe;
    for (struct job *job; (job = worker_collect(&scribe->reader));)
        scribe->read_done(job);
    if (!worker_collect(&scribe->writer))
        return false;
    journal_job_done(scribe->journal, lanes->now);
    charge(scribe);
    scribe_look_soon(scribe);
    TELL(lanes->started, committed, lanes, journal_status(scribe->journal)->committed);
    return false;
}

static uint64_t state_limit_bytes(const struct lanes *lanes)
{
    return most(lanes->memory->budget.budget_bytes / STATE_PART, STATE_MIN_BYTES);
}

static void reconfigured(struct lanes *lanes)
{
    lanes->scribe->state.limit_bytes = most(lanes->scribe->state.limit_bytes, state_limit_bytes(lanes));
    scribe_look_soon(lanes->scribe);
}

static int start(struct lanes *lanes)
{
    struct scribe *scribe = lanes->scribe;
    *scribe = (struct scribe){lanes, .timer.fire = look, .retry_timer.fire = retry_reads};
    scribe->state = (struct purse){0, state_limit_bytes(lanes), &lanes->memory->bridge_bytes};
    choose_folder(scribe);
    return MOSQ_ERR_SUCCESS;
}

uint64_t scribe_finish(struct scribe *scribe)
{
    if (!scribe->journal)
        return 0;
    /* The last writes are made on this thread, where one past RLIMIT_FSIZE must merely fail too. */
    signal(SIGXFSZ, SIG_IGN);
    instant_t now = scribe->lanes->now;
    if (scribe->writer.uncollected) {
        worker_wait(&scribe->writer);
        worker_collect(&scribe->writer);
        journal_job_done(scribe->journal, now);
    }
    struct job *job = journal_next_job(scribe->journal, now);
    if (job) {
        job->run(job);
        journal_job_done(scribe->journal, now);
    }
    return journal_status(scribe->journal)->committed;
}

/* The disk may have filled since the journal last looked. */
static void make_room_for_save(struct lanes *lanes)
{
    scribe_finish(lanes->scribe);
    if (lanes->scribe->journal)
        journal_give_up_reserve(lanes->scribe->journal);
}

static void stop(struct lanes *lanes)
{
    struct scribe *scribe = lanes->scribe;
    retry_reads(&scribe->retry_timer);
    while (scribe->reader.uncollected) {
        worker_wait(&scribe->reader);
        scribe->read_done(worker_collect(&scribe->reader));
    }
    scribe_finish(scribe);
    worker_stop(&scribe->reader);
    worker_stop(&scribe->writer);
    if (scribe->journal && !journal_close(scribe->journal))
        lanes_log(MOSQ_LOG_ERR, "Cannot write the bridge journal. What it lacks was not acknowledged.");
}

const struct module journal_module = {
    .state = SLOT(lanes, scribe),
    .start = start,
    .stop = stop,
    .reconfigured = reconfigured,
    .turn = turn,
    .last_save = make_room_for_save,
};
