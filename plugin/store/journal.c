#include "store/journal.h"

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "store/journal_file.h"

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
    struct journal_settings settings;
    struct journal_status status;
    struct group gathering;
    char error[JOURNAL_ERROR_BYTES];
    bool started; /* The thread has `working` */

    /* The thread's, from the post of `start` until it sets `finished`. */
    struct journal_file *file;
    struct group working;
    bool failed;
    uint64_t disk_bytes;
    char working_error[JOURNAL_ERROR_BYTES];

    pthread_t thread;
    sem_t start;
    atomic_bool finished, closing;
};

static void commit(struct journal *journal)
{
    struct group *group = &journal->working;
    journal->failed = !journal_file_commit(journal->file, group->steps, group->count, group->urgency == JOURNAL_SYNCED,
                                           journal->working_error);
    journal->disk_bytes = journal_file_bytes(journal->file);
}

static void *work(void *argument)
{
    struct journal *journal = argument;
    while (sem_wait(&journal->start) == 0 && !atomic_load(&journal->closing)) {
        if (journal->failed)
            nanosleep(&(struct timespec){.tv_sec = RETRY_INTERVAL_S}, NULL);
        commit(journal);
        atomic_store(&journal->finished, true);
    }
    return NULL;
}

bool journal_exists(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", folder, JOURNAL_FILE);
    return access(path, F_OK) == 0;
}

/* Signals are for the broker's thread. */
static int start_thread(struct journal *journal)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = pthread_create(&journal->thread, NULL, work, journal);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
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
    sem_init(&journal->start, 0, 0);
    journal->file = journal_file_open(settings, &journal->status, error);
    if (journal->file) {
        int result = start_thread(journal);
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
    if (journal->started && atomic_exchange(&journal->finished, false)) {
        status->disk_bytes = journal->disk_bytes;
        status->error = journal->failed ? memcpy(journal->error, journal->working_error, JOURNAL_ERROR_BYTES) : NULL;
        if (journal->failed) {
            sem_post(&journal->start);
        } else {
            journal->started = false;
            status->committed++;
            retire(journal);
        }
    }
    if (!journal->started && journal->gathering.count > 0 && (flush || journal->gathering.urgency > JOURNAL_LAZY)) {
        take_next_group(journal);
        journal->started = true;
        sem_post(&journal->start);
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
    atomic_store(&journal->closing, true);
    sem_post(&journal->start);
    pthread_join(journal->thread, NULL);
    if (journal->started && (!atomic_load(&journal->finished) || journal->failed))
        commit(journal);
    retire(journal);
    take_next_group(journal);
    if (!journal->failed)
        commit(journal);
    retire(journal);

    bool clean = !journal->failed;
    journal_file_close(journal->file, clean);
    sem_destroy(&journal->start);
    free(journal);
    return clean;
}
