#include "disk/worker.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <utlist.h>

static _Atomic int loop_eventfd = -1;

void workers_signal(int eventfd)
{
    loop_eventfd = eventfd;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        struct job *job = worker->waiting;
        if (!job) {
            pthread_cond_wait(&worker->submitted, &worker->lock);
            continue;
        }
        DL_DELETE(worker->waiting, job);
        pthread_mutex_unlock(&worker->lock);
        job->run(job);
        pthread_mutex_lock(&worker->lock);
        DL_APPEND(worker->done, job);
        pthread_cond_signal(&worker->finished);
        eventfd_write(loop_eventfd, 1);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

/* Signals are for the broker's thread. With SIGXFSZ blocked, a write past RLIMIT_FSIZE merely fails. */
static sigset_t block_signals(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static void prepare(struct worker *worker)
{
    if (!worker->prepared) {
        *worker = (struct worker){
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .submitted = PTHREAD_COND_INITIALIZER,
            .finished = PTHREAD_COND_INITIALIZER,
            .prepared = true,
        };
    }
}

int worker_start(struct worker *worker)
{
    prepare(worker);
    sigset_t before = block_signals();
    int error = pthread_create(&worker->thread, NULL, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    worker->started = error == 0;
    return error;
}

static void run_here(struct worker *worker, struct job *job)
{
    sigset_t before = block_signals();
    job->run(job);
    sigset_t too_large;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    sigtimedwait(&too_large, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    DL_APPEND(worker->done, job);
    worker->uncollected++;
    eventfd_write(loop_eventfd, 1);
}

void worker_stop(struct worker *worker)
{
    if (!worker->started) {
        return;
    }
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_signal(&worker->submitted);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    worker->started = worker->stopping = false;
}

void worker_submit(struct worker *worker, struct job *job)
{
    if (!worker->started && worker_start(worker) != 0) {
        run_here(worker, job);
        return;
    }
    worker->uncollected++;
    pthread_mutex_lock(&worker->lock);
    DL_APPEND(worker->waiting, job);
    pthread_cond_signal(&worker->submitted);
    pthread_mutex_unlock(&worker->lock);
}

struct job *worker_collect(struct worker *worker)
{
    if (worker->uncollected == 0) {
        return NULL;
    }
    pthread_mutex_lock(&worker->lock);
    struct job *job = worker->done;
    if (job) {
        DL_DELETE(worker->done, job);
        worker->uncollected--;
    }
    pthread_mutex_unlock(&worker->lock);
    return job;
}

void worker_wait(struct worker *worker)
{
    prepare(worker);
    pthread_mutex_lock(&worker->lock);
    while (worker->uncollected > 0 && !worker->done) {
        pthread_cond_wait(&worker->finished, &worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
}
