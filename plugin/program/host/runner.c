#include "program/host/runner.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include "base/numbers.h"

#define HEARD_BYTES (64 << 10)
#define SOCKET_BYTES (1 << 20)
#define PIECES_AT_ONCE 512
/* A message's values are freed all at once, and glibc keeps only seven of each size at hand. */
#define MALLOC_TUNING "GLIBC_TUNABLES=glibc.malloc.tcache_count=1000"

static int spawn(pid_t *process, const char *path, int socket)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (!error)
        error = posix_spawn(process, path, &actions, NULL, (char *[]){WORKER_NAME, WORKER_ARGUMENT, NULL},
                            (char *[]){MALLOC_TUNING, NULL});
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int runner_start(struct runner *runner, const char *path, size_t *total_bytes)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return errno;
    for (int i = 0; i < 2; i++)
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int));
    pid_t process = 0;
    int error = spawn(&process, path, ends[1]);
    close(ends[1]);
    if (error)
        close(ends[0]);
    else
        *runner = (struct runner){process, true, ends[0], .total_bytes = total_bytes};
    return error;
}

static bool resize(struct runner *runner, size_t capacity)
{
    uint8_t *heard = capacity ? realloc(runner->heard, capacity) : NULL;
    if (!capacity)
        free(runner->heard);
    else if (!heard)
        return false;
    if (runner->total_bytes)
        *runner->total_bytes += capacity - runner->capacity;
    runner->heard = heard;
    runner->capacity = capacity;
    return true;
}

void runner_stop(struct runner *runner)
{
    if (!runner->running)
        return;
    /* Where SIGCHLD is ignored, the id of one that has ended may be another's by now. */
    if (!runner_reap(runner, false))
        kill(runner->process, SIGKILL);
    close(runner->socket);
    resize(runner, 0);
    *runner = (struct runner){.process = runner->process};
}

bool runner_reap(struct runner *runner, bool wait)
{
    if (runner->process && waitpid(runner->process, NULL, wait ? 0 : WNOHANG) != 0)
        runner->process = 0;
    return runner->process == 0;
}

void runner_add(struct runner *runner, struct chore *chore)
{
    chore->request = (struct request){chore->program, (uint32_t)chore->source.bytes, (uint32_t)chore->topic.bytes,
                                      (uint32_t)chore->payload.bytes};
    DL_APPEND(runner->chores, chore);
    if (!runner->unsent)
        runner->unsent = chore;
}

static size_t chore_bytes(const struct chore *chore)
{
    return sizeof(chore->request) + chore->source.bytes + chore->topic.bytes + chore->payload.bytes;
}

void runner_send(struct runner *runner)
{
    struct iovec pieces[PIECES_AT_ONCE];
    size_t count = 0, skipped = runner->sent_bytes;
    for (const struct chore *each = runner->unsent; each && count + 4 <= PIECES_AT_ONCE; each = each->next) {
        const struct span parts[] = {
            {(const uint8_t *)&each->request, sizeof(each->request)}, each->source, each->topic, each->payload};
        for (size_t i = 0; i < 4; i++) {
            if (parts[i].bytes > skipped)
                pieces[count++] = (struct iovec){(void *)(parts[i].at + skipped), parts[i].bytes - skipped};
            skipped -= least(skipped, parts[i].bytes);
        }
    }
    /* A worker that is gone is found by reading. */
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t sent = count ? sendmsg(runner->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    runner->sent_bytes += sent > 0 ? (size_t)sent : 0;
    for (; runner->unsent && runner->sent_bytes >= chore_bytes(runner->unsent); runner->unsent = runner->unsent->next)
        runner->sent_bytes -= chore_bytes(runner->unsent);
}

bool outputs_next(struct span *outputs, struct output *output)
{
    struct output_header header;
    if (outputs->bytes < sizeof(header))
        return false;
    memcpy(&header, outputs->at, sizeof(header));
    uint64_t bytes = sizeof(header) + (uint64_t)header.topic_bytes + header.payload_bytes + 2;
    const char *topic = (const char *)outputs->at + sizeof(header);
    if (bytes > outputs->bytes || topic[header.topic_bytes] || outputs->at[bytes - 1])
        return false;
    *output = (struct output){topic, topic + header.topic_bytes + 1, header.payload_bytes};
    *outputs = (struct span){outputs->at + bytes, outputs->bytes - (size_t)bytes};
    return true;
}

static enum runner_news take_reply(struct runner *runner, const struct reply *reply, struct outcome *outcome)
{
    struct span body = {runner->heard + runner->used_bytes + sizeof(*reply), reply->bytes};
    runner->used_bytes += sizeof(*reply) + reply->bytes;
    outcome->kind = reply->kind;
    outcome->took = reply->microseconds;
    outcome->outputs = (struct span){body.at, reply->kind == REPLY_OUTPUTS ? body.bytes : 0};
    size_t reason_bytes = reply->kind == REPLY_OUTPUTS ? 0 : least(body.bytes, TRANSFORM_REASON_BYTES - 1);
    *(char *)mempcpy(outcome->reason, body.at, reason_bytes) = 0;

    struct span rest = outcome->outputs;
    struct output output;
    for (outcome->output_count = 0; outcome->output_count < TRANSFORM_MOST_OUTPUTS && outputs_next(&rest, &output);)
        outcome->output_count++;
    bool asked = runner->chores && runner->chores != runner->unsent;
    return asked && rest.bytes == 0 && reply->kind <= REPLY_SLOW ? RUNNER_ANSWERED : RUNNER_LOST;
}

enum runner_news runner_hear(struct runner *runner, struct outcome *outcome)
{
    for (;;) {
        struct reply reply = {0};
        size_t left = runner->heard_bytes - runner->used_bytes;
        if (left >= sizeof(reply))
            memcpy(&reply, runner->heard + runner->used_bytes, sizeof(reply));
        if (reply.bytes > TRANSFORM_PAYLOAD_BYTES + 1)
            return RUNNER_LOST;
        if (left >= sizeof(reply) + reply.bytes)
            return take_reply(runner, &reply, outcome);

        if (left > 0 && runner->used_bytes > 0)
            memmove(runner->heard, runner->heard + runner->used_bytes, left);
        runner->heard_bytes = left;
        runner->used_bytes = 0;
        size_t capacity = most(sizeof(reply) + reply.bytes, HEARD_BYTES);
        if (capacity != runner->capacity && !resize(runner, capacity))
            return RUNNER_LOST;
        ssize_t count = recv(runner->socket, runner->heard + left, capacity - left, MSG_DONTWAIT);
        if (count <= 0)
            return count < 0 && (errno == EAGAIN || errno == EINTR) ? RUNNER_QUIET : RUNNER_LOST;
        runner->heard_bytes += (size_t)count;
    }
}

void runner_rest(struct runner *runner)
{
    if (runner->chores || runner->capacity <= HEARD_BYTES)
        return;
    runner->heard_bytes = runner->used_bytes = 0;
    resize(runner, 0);
}

void runner_await(struct runner *runner, struct chore *chore, struct outcome *outcome)
{
    enum runner_news news;
    runner_add(runner, chore);
    do {
        runner_send(runner);
        news = runner_hear(runner, outcome);
        struct pollfd socket = {runner->socket, .events = runner->unsent ? POLLIN | POLLOUT : POLLIN};
        if (news == RUNNER_QUIET && poll(&socket, 1, RUNNER_PATIENCE / MILLISECOND) == 0)
            news = RUNNER_LOST;
    } while (news == RUNNER_QUIET || (news == RUNNER_ANSWERED && outcome->kind == REPLY_SLOW));
    runner->chores = runner->unsent = NULL;
    if (news == RUNNER_LOST)
        *outcome = (struct outcome){REPLY_FATAL, .reason = "the worker process ended"};
}
