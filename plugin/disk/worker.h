/*
 * A thread that runs blocking jobs in order, so that the broker's loop never waits for a disk.
 *
 * It starts with its first job, because system calls and malloc cost less in a process that has one thread. If the
 * system has no thread to give, the job is run by whoever submits it. Zero a worker before use.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* The first member of whatever describes a job. It is the worker's from worker_submit() until worker_collect(). */
struct job {
    void (*run)(struct job *job);
    struct job *prev, *next;
};

struct worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t submitted, finished;
    struct job *waiting, *done;
    bool prepared, started, stopping;
    size_t uncollected; /* For the submitting thread alone */
};

/* An eventfd that every worker adds to when it has finished a job; -1 for none. There is one loop in a process. */
void workers_signal(int eventfd);

/* Starts it ahead of its first job. Returns 0 or an errno. */
int worker_start(struct worker *worker);
/* Waits for the running job, and leaves the rest undone. */
void worker_stop(struct worker *worker);
void worker_submit(struct worker *worker, struct job *job);
/* The oldest finished job, or NULL. */
struct job *worker_collect(struct worker *worker);
/* Blocks until there is a job to collect, if there will be one. */
void worker_wait(struct worker *worker);
