#include "delivery/host/saving.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "delivery/host/parking.h"

/* Who ties saves to changes wants each done before the next change. The loop waits this long for that, which is half
 * of what a ping may take. */
#define QUICK_SAVE (50 * MILLISECOND)
#define REAP_INTERVAL (10 * MILLISECOND)

/* A child outlives a broker that is killed. The next broker waits for its lock. */
static int lock_folder(int operation)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", mosquitto_persistence_file());
    int folder = open(dirname(path), O_RDONLY | O_CLOEXEC);
    flock(folder, operation);
    return folder;
}

/* It must keep no socket open, or the broker could not close one. It says that it has none by closing `ready`. */
static _Noreturn void run_child(struct saving *saving, int lock, int ready)
{
    int spool = saving->lanes->memory->spool->pages.file;
    FILE *oom_score = fopen("/proc/self/oom_score_adj", "w");
    if (oom_score) {
        fputs("1000", oom_score);
        fclose(oom_score);
    }
    dup2(lock, STDIN_FILENO);
    dup2(ready, STDOUT_FILENO);
    for (int file = STDERR_FILENO + 1; file < spool; file++)
        close(file);
    closefrom(spool > STDERR_FILENO ? spool + 1 : STDERR_FILENO + 1);
    close(STDOUT_FILENO);
    saving->in_child = true;
    errno = 0;
    int error = mosquitto_persistence_save(true);
    _exit(error && !errno ? EIO : error ? errno : 0);
}

static bool fork_child(struct saving *saving)
{
    int ready[2];
    if (pipe(ready) != 0)
        return false;
    int lock = lock_folder(LOCK_SH | LOCK_NB);
    saving->began_at = lanes_read_clock(saving->lanes);
    pid_t child = fork();
    if (child == 0)
        run_child(saving, lock, ready[1]);
    close(ready[1]);
    for (char none; read(ready[0], &none, 1) < 0 && errno == EINTR;) {
    }
    close(ready[0]);
    close(lock);
    saving->child = child > 0 ? child : 0;
    saving->lanes->memory->spool->keeps_dead = child > 0;
    return child > 0;
}

/* Returns whether no child is left. */
static bool reap(struct saving *saving)
{
    int status = 0;
    if (saving->child && waitpid(saving->child, &status, WNOHANG) != 0) {
        saving->child = 0;
        saving->was_slow = lanes_read_clock(saving->lanes) - saving->began_at > QUICK_SAVE;
        saving->lanes->memory->spool->keeps_dead = false;
        if (status != 0)
            mosquitto_log_printf(MOSQ_LOG_ERR, "Error saving in-memory database to %s: %s.",
                                 mosquitto_persistence_file() ? mosquitto_persistence_file() : "its file",
                                 WIFEXITED(status) ? strerror(WEXITSTATUS(status)) : strsignal(WTERMSIG(status)));
    }
    return !saving->child;
}

static void on_reap_timer(struct timer *timer)
{
    struct saving *saving = container_of(timer, struct saving, reap_timer);
    if (!reap(saving))
        timer_set(&saving->lanes->timers, timer, saving->lanes->now + REAP_INTERVAL);
    else if (saving->due_again)
        mosquitto_persistence_save(false);
}

static void stop(struct lanes *lanes)
{
    struct saving *saving = lanes->saving;
    if (saving->child) {
        kill(saving->child, SIGKILL);
        waitpid(saving->child, NULL, 0);
        saving->child = 0;
    }
}

/* Nothing is read again once this process has saved it, so the spool can give its room to the file. */
static void prepare_last_save(struct lanes *lanes)
{
    stop(lanes);
    parking_flush(lanes->parking);
    lanes->memory->spool->keeps_dead = false;
    payloads_return_room(lanes->memory);
    lanes->memory->saving_last = true;
}

bool saving_is_due(void *context, bool shutdown, bool on_changes)
{
    struct lanes *lanes = context;
    struct saving *saving = lanes->saving;
    if (shutdown) {
        TELL(lanes->started, last_save, lanes);
        prepare_last_save(lanes);
    }
    if (shutdown || saving->in_child)
        return false;
    saving->due_again = !reap(saving);
    if (saving->due_again)
        return true;
    parking_flush(lanes->parking);
    if (!fork_child(saving))
        return false;
    while (on_changes && !saving->was_slow && !reap(saving) && lanes_read_clock(lanes) - saving->began_at < QUICK_SAVE)
        usleep(MILLISECOND);
    timer_set(&lanes->timers, &saving->reap_timer, lanes->now + REAP_INTERVAL);
    return true;
}

/* Sessions are restored after this. */
static int start(struct lanes *lanes)
{
    *lanes->saving = (struct saving){lanes, .reap_timer.fire = on_reap_timer};
    if (mosquitto_persistence_file())
        close(lock_folder(LOCK_EX));
    return MOSQ_ERR_SUCCESS;
}

const struct module saving_module = {.state = SLOT(lanes, saving), .start = start, .stop = stop};
