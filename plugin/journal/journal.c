#include "journal/journal.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "disk/worker.h"
#include "journal/file.h"

/* Lazy steps start a group of their own once they hold this much memory. */
#define LAZY_MAX_BYTES (512 << 10)
#define RETRY_INTERVAL_S 1

struct group {
    struct journal_step *steps;
    size_t count, capacity;
    uint64_t bytes;
    enum journal_urgency urgency;
};

struct journal {
    struct job job;
    struct worker worker;
    struct journal_settings settings;
    struct journal_status status;
    struct group gathering;
    char error[JOURNAL_ERROR_BYTES];
    bool started; /* The thread has `working` */

    /* The thread's, until its job is collected. */
    struct journal_file *file;
    struct group working;
    bool failed;
    uint64_t disk_bytes;
    char working_error[JOURNAL_ERROR_BYTES];
};

static void commit(struct journal *journal)
{
    struct group *group = &journal->working;
    journal->failed = !journal_file_commit(journal->file, group->steps, group->count, group->urgency == JOURNAL_SYNCED,
                                           journal->working_error);
    journal->disk_bytes = journal_file_bytes(journal->file);
}

static void work(struct job *job)
{
    struct journal *journal = (struct journal *)job;
    if (journal->failed)
        nanosleep(&(struct timespec){.tv_sec = RETRY_INTERVAL_S}, NULL);
    commit(journal);
}

bool journal_exists(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", folder, JOURNAL_FILE);
    return access(path, F_OK) == 0;
}

struct journal *journal_open(const struct journal_settings *settings, char error[JOURNAL_ERROR_BYTES])
{
    struct journal *journal = calloc(1, sizeof(*journal));
    if (!journal) {
        snprintf(error, JOURNAL_ERROR_BYTES, "out of memory");
        return NULL;
    }
    journal->settings = *settings;
    journal->status.gathering = 1;
    journal->job.run = work;
    journal->file = journal_file_open(settings, &journal->status, error);
    if (journal->file) {
        int result = worker_start(&journal->worker);
        if (result == 0)
            return journal;
        snprintf(error, JOURNAL_ERROR_BYTES, "no thread for it: %s", strerror(result));
        journal_file_close(journal->file, true);
    }
    free(journal);
    return NULL;
}

bool journal_add(struct journal *journal, const struct journal_step *step, enum journal_urgency urgency)
{
    struct group *group = &journal->gathering;
    if (group->count == group->capacity) {
        size_t capacity = 2 * group->capacity + 64;
        struct journal_step *steps = realloc(group->steps, capacity * sizeof(*steps));
        if (!steps)
            return false;
        group->steps = steps;
        group->capacity = capacity;
    }
    group->steps[group->count++] = *step;
    group->bytes += sizeof(*step) + step->length;
    journal->status.pending_bytes += sizeof(*step) + step->length;
    if (urgency == JOURNAL_LAZY && group->bytes > LAZY_MAX_BYTES)
        urgency = JOURNAL_PROMPT;
    if (urgency > group->urgency)
        group->urgency = urgency;
    return true;
}

static void retire(struct journal *journal)
{
    struct group *group = &journal->working;
    for (size_t i = 0; i < group->count; i++) {
        if (group->steps[i].owner)
            journal->settings.done(journal->settings.context, &group->steps[i]);
        journal_free_rows(&group->steps[i]);
    }
    journal->status.pending_bytes -= group->bytes;
    free(group->steps);
    *group = (struct group){0};
}

static void take_next_group(struct journal *journal)
{
    journal->working = journal->gathering;
    journal->gathering = (struct group){0};
    journal->status.gathering++;
}

void journal_poll(struct journal *journal, bool flush)
{
    struct journal_status *status = &journal->status;
    if (journal->started && worker_collect(&journal->worker)) {
        status->disk_bytes = journal->disk_bytes;
        status->error = journal->failed ? memcpy(journal->error, journal->working_error, JOURNAL_ERROR_BYTES) : NULL;
        if (journal->failed) {
            worker_submit(&journal->worker, &journal->job);
        } else {
            journal->started = false;
            status->committed++;
            retire(journal);
        }
    }
    if (!journal->started && journal->gathering.count > 0 && (flush || journal->gathering.urgency > JOURNAL_LAZY)) {
        take_next_group(journal);
        journal->started = true;
        worker_submit(&journal->worker, &journal->job);
    }
    status->busy = journal->started;
    status->lazy = journal->gathering.count > 0;
}

const struct journal_status *journal_status(const struct journal *journal)
{
    return &journal->status;
}

bool journal_close(struct journal *journal)
{
    worker_wait(&journal->worker);
    worker_stop(&journal->worker);
    if (journal->failed)
        commit(journal);
    retire(journal);
    take_next_group(journal);
    if (!journal->failed)
        commit(journal);
    retire(journal);

    bool clean = !journal->failed;
    journal_file_close(journal->file, clean);
    free(journal);
    return clean;
}
