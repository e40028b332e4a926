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

int worker_start(struct worker *worker)
{
    *worker = (struct worker){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .submitted = PTHREAD_COND_INITIALIZER,
        .finished = PTHREAD_COND_INITIALIZER,
    };
    /* Signals are for the broker's thread. With SIGXFSZ blocked, a write past RLIMIT_FSIZE merely fails. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&worker->thread, NULL, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    worker->started = error == 0;
    return error;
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
    worker->started = false;
}

void worker_submit(struct worker *worker, struct job *job)
{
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
    pthread_mutex_lock(&worker->lock);
    while (worker->uncollected > 0 && !worker->done) {
        pthread_cond_wait(&worker->finished, &worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
}
