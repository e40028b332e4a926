/* Feeds the workers, and hears their answers.
 *
 * One worker takes all messages, many at a time. If one of them proves slow, that worker is left to it: the rest are
 * put back for a new worker, and only the slow message's own topic waits. If too many are slow already, it
 * is put back as well, to start again when one of them is done. */
#include <errno.h>
#include <utlist.h>

#include "transform/host/transform.h"

/* The work that may wait at the worker: enough to keep it busy between turns, and little for an alarm to wait behind.
 */
#define QUEUED_COST (4 * MILLISECOND)
#define OUTPUTS_PER_TURN 256
#define TIME_PER_TURN (2 * MILLISECOND)
/* To stop a message's outputs costs the worker, if that has more to do. */
#define TIME_WORTH_A_WORKER (8 * MILLISECOND)
/* A worker that ends with no word was killed from outside, perhaps for the memory that its message made it take. */
#define LOSSES_TO_FAIL 3
#define REST (300 * MILLISECOND)
#define LOG_INTERVAL (60 * SECOND)
#define SEND_AGAIN MILLISECOND
#define REAP_AGAIN (20 * MILLISECOND)

static struct task *task_of(struct chore *chore)
{
    return (struct task *)chore;
}

static void log_trouble(struct transforms *transforms, const char *what, const char *why)
{
    instant_t now = transforms->lanes->now;
    transforms->rests_until = now + REST;
    if (now < transforms->next_trouble_log_at)
        return;
    transforms->next_trouble_log_at = now + LOG_INTERVAL;
    lanes_log(MOSQ_LOG_WARNING, "%s %s: %s. Messages wait for another.", what, transforms->worker_path, why);
}

/* The newest first, and all but `kept`. */
static void take_back(struct runner *runner, const struct chore *kept)
{
    while (runner->chores && runner->chores->prev != kept) {
        struct chore *last = runner->chores->prev;
        DL_DELETE(runner->chores, last); // NOLINT(clang-analyzer-*): the list holds it, and no freed one
        task_put_back(task_of(last));
        free(last);
    }
    runner->unsent = NULL;
}

static void leave_alone(struct transforms *transforms, struct worker_place *worker)
{
    struct task *task = task_of(worker->runner.chores);
    take_back(&worker->runner, &task->chore);
    task_hold_up_flow(task);
    task->rule->slow_count++;
    transforms->slow_count++;
    worker->alone = true;
    transforms->current = NULL;
    transforms->queued_cost = 0;
}

static void end_solitude(struct transforms *transforms, struct worker_place *worker)
{
    if (!worker->alone)
        return;
    struct task *task = task_of(worker->runner.chores);
    outbox_sliced(&task->intake->keeper.outbox, task->parcel);
    task->rule->slow_count--;
    transforms->slow_count--;
    transforms->releases++;
    worker->alone = false;
}

static void dismiss(struct transforms *transforms, struct worker_place *worker)
{
    end_solitude(transforms, worker);
    take_back(&worker->runner, NULL);
    runner_stop(&worker->runner);
    worker->slow = false;
    if (worker != transforms->current)
        return;
    transforms->current = NULL;
    transforms->queued_cost = 0;
}

void pump_recall(struct transforms *transforms)
{
    for (size_t i = 0; i < WORKERS; i++)
        dismiss(transforms, &transforms->workers[i]);
}

void pump_visit(const struct intake *intake, struct backlog_walk *walk)
{
    const struct transforms *transforms = intake->transforms;
    for (size_t i = 0; i < WORKERS; i++)
        for (struct chore *chore = transforms->workers[i].runner.chores; chore; chore = chore->next)
            if (task_of(chore)->intake == intake)
                backlog_visit_taken(walk, task_of(chore)->parcel);
    for (const struct remainder *remainder = transforms->remainders; remainder; remainder = remainder->next)
        if (remainder->task->intake == intake)
            backlog_visit_taken(walk, remainder->task->parcel);
}

/* Returns how many messages it has made. */
static size_t conclude(struct transforms *transforms, struct worker_place *worker, const struct outcome *outcome)
{
    struct task *task = task_of(worker->runner.chores);
    struct rule *rule = task->rule;
    bool spent = worker->alone || outcome->kind == REPLY_FATAL;
    end_solitude(transforms, worker);
    DL_DELETE(worker->runner.chores, &task->chore);
    worker->slow = false;
    if (worker == transforms->current)
        transforms->queued_cost -= task->cost;
    if (outcome->output_count > OUTPUTS_AT_ONCE)
        transforms->yields_at =
            lanes_read_clock(transforms->lanes) + (worker->runner.chores ? TIME_WORTH_A_WORKER : TIME_PER_TURN);
    struct span left = {0};
    if (outcome->kind == REPLY_OUTPUTS)
        left = task_emit(task, outcome->outputs);
    else
        task_fail(task, outcome->reason);
    if (left.bytes > 0) {
        /* What the worker has been given since may have to follow it. */
        spent |= worker->runner.chores != NULL;
        take_back(&worker->runner, NULL);
        remainder_keep(task, left);
    }
    size_t count = outcome->output_count;
    if (rule) {
        rule->counters.time += outcome->took;
        rule->last_cost = outcome->took + (duration_t)most(count, 1) * OUTPUT_COST;
        /* So that nothing is queued behind the next one. */
        rule->last_cost += left.bytes > 0 ? QUEUED_COST : 0;
    }
    if (spent)
        dismiss(transforms, worker);
    return count;
}

static void lose_worker(struct transforms *transforms, struct worker_place *worker, const char *why)
{
    struct task *task = task_of(worker->runner.chores);
    if (task && (++task->parcel->frame & ~PROVED_SLOW) >= LOSSES_TO_FAIL)
        conclude(transforms, worker,
                 &(struct outcome){REPLY_FATAL, .reason = "its worker was killed, perhaps for lack of memory"});
    dismiss(transforms, worker);
    log_trouble(transforms, "Lost the worker", why);
}

/* Returns true if there may be more to hear. */
static bool hear(struct transforms *transforms, struct worker_place *worker)
{
    instant_t now = transforms->lanes->now;
    struct outcome outcome;
    for (size_t made = 0; worker->runner.chores;) {
        if (made >= OUTPUTS_PER_TURN)
            return true;
        enum runner_news news = runner_hear(&worker->runner, &outcome);
        if (news == RUNNER_QUIET && now < worker->heard_at + RUNNER_PATIENCE)
            break;
        worker->heard_at = now;
        if (news != RUNNER_ANSWERED)
            lose_worker(transforms, worker, news == RUNNER_LOST ? "it has ended" : "it does not answer");
        else if (outcome.kind == REPLY_SLOW)
            worker->slow = task_of(worker->runner.chores)->rule != NULL;
        else if (!intake_can_emit(task_of(worker->runner.chores)->intake))
            dismiss(transforms, worker);
        else
            made += most(conclude(transforms, worker, &outcome), 1);
    }
    runner_rest(&worker->runner);
    return false;
}

static struct worker_place *free_place(struct transforms *transforms)
{
    for (size_t i = 0; i < WORKERS; i++) {
        struct runner *runner = &transforms->workers[i].runner;
        if (!runner->running && runner_reap(runner, false))
            return &transforms->workers[i];
    }
    return NULL;
}

static bool hire(struct transforms *transforms)
{
    struct lanes *lanes = transforms->lanes;
    struct worker_place *worker = lanes->now < transforms->rests_until ? NULL : free_place(transforms);
    if (!worker)
        return false;
    *worker = (struct worker_place){0};
    int error = runner_start(&worker->runner, transforms->worker_path, &lanes->memory->bridge_bytes);
    if (!error && mosquitto_wake_on(worker->runner.socket) != MOSQ_ERR_SUCCESS) {
        error = errno;
        runner_stop(&worker->runner);
    }
    if (error)
        log_trouble(transforms, "Cannot start the worker", strerror(error));
    else
        transforms->current = worker;
    return !error;
}

static void get_past_slow(struct transforms *transforms, struct worker_place *worker)
{
    struct task *task = task_of(worker->runner.chores);
    if (rule_has_slow_place(transforms, task->rule)) {
        leave_alone(transforms, worker);
        return;
    }
    task_put_off(task);
    dismiss(transforms, worker);
}

static void feed(struct transforms *transforms)
{
    if (transforms->current && transforms->current->slow)
        get_past_slow(transforms, transforms->current);
    for (struct task *task; transforms->queued_cost < QUEUED_COST && (task = task_next(transforms));) {
        if (!transforms->current && !hire(transforms)) {
            task_put_back(task);
            free(task);
            return;
        }
        struct worker_place *worker = transforms->current;
        if (task->rule && !worker->compiled[task->chore.program]) {
            worker->compiled[task->chore.program] = true;
            task->chore.source = (struct span){task->rule->source.bytes, task->rule->source.count};
        }
        if (!worker->runner.chores)
            worker->heard_at = transforms->lanes->now;
        runner_add(&worker->runner, &task->chore);
        transforms->queued_cost += task->cost;
    }
    if (transforms->current)
        runner_send(&transforms->current->runner);
}

static instant_t next_due(struct transforms *transforms)
{
    instant_t now = transforms->lanes->now, due = transforms->ready && !transforms->current ? now + REAP_AGAIN : NEVER;
    for (size_t i = 0; i < WORKERS; i++) {
        struct worker_place *worker = &transforms->workers[i];
        if (!worker->runner.running && !runner_reap(&worker->runner, false))
            due = earlier(due, now + REAP_AGAIN);
        if (worker->runner.chores)
            due = earlier(due, worker->runner.unsent ? now + SEND_AGAIN : worker->heard_at + RUNNER_PATIENCE);
    }
    return due;
}

void pump_run(struct timer *timer)
{
    struct transforms *transforms = container_of(timer, struct transforms, pump_timer);
    struct lanes *lanes = transforms->lanes;
    bool again = !transforms->started;
    if (transforms->names_checked_in != transforms->edition)
        transform_check_names(&transforms->rules);
    transforms->names_checked_in = transforms->edition;
    /* The first turn restores the bridges' sessions. */
    for (size_t i = 0; transforms->started && i < WORKERS; i++)
        again |= hear(transforms, &transforms->workers[i]);
    if (remainders_resume(transforms, TIME_PER_TURN))
        again = true;
    else if (transforms->started)
        feed(transforms);
    transforms->started = true;
    publish_end(lanes);
    timer_set(&lanes->timers, timer, again ? lanes->now : next_due(transforms));
}

bool pump_turn(struct lanes *lanes)
{
    struct transforms *transforms = lanes->transforms;
    /* While a worker has chores, any turn may be for its answer. */
    if (timer_is_set(&lanes->timers, &transforms->pump_timer))
        pump_run(&transforms->pump_timer);
    return false;
}
