#include "program/host/worker/serve.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "program/exchange.h"
#include "program/host/worker/confine.h"
#include "program/host/worker/program.h"

/* Of processor time, so an idle worker has none. */
#define TICK (10 * MILLISECOND)
#define READ_BYTES (64 << 10)
/* Replies are gathered while requests wait, but not for longer than this. */
#define GATHER_TIME MILLISECOND
/* Or the heap would shrink and grow again for each large message. */
#define KEPT_HEAP_BYTES (8 << 20)

/* Signal handlers send `replies`, which changes only while `ticks` is 0. */
static struct text replies;
static volatile sig_atomic_t ticks;
static size_t sent_bytes;
static instant_t began_at;

static instant_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

static void send_bytes(const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = write(STDIN_FILENO, (const char *)bytes + done, count - done);
        if (written < 0 && errno != EINTR)
            _exit(1);
        done += written < 0 ? 0 : (size_t)written;
    }
}

static void send_replies(void)
{
    send_bytes(replies.at + sent_bytes, replies.bytes - sent_bytes);
    sent_bytes = replies.bytes;
}

static void send_at_once(enum reply_kind kind, const char *reason)
{
    struct reply reply = {kind, (uint32_t)strlen(reason), (uint32_t)(now() - began_at)};
    send_replies();
    send_bytes(&reply, sizeof(reply));
    send_bytes(reason, reply.bytes);
}

static _Noreturn void give_up(const char *reason)
{
    bool serving = ticks > 0;
    ticks = 0;
    if (serving)
        send_at_once(REPLY_FATAL, reason);
    _exit(1);
}

void serve_out_of_memory(void *unused)
{
    (void)unused;
    give_up("the program needs more than " LIMIT_TEXT(TRANSFORM_MEMORY_MB) " MB of memory");
}

static void on_tick(int signal)
{
    (void)signal;
    int error = errno;
    if (ticks > TRANSFORM_TIME_S * SECOND / TICK)
        give_up("the program ran for more than " LIMIT_TEXT(TRANSFORM_TIME_S) " s");
    if (ticks > 0 && ticks++ == TRANSFORM_SLOW_TIME / TICK)
        send_at_once(REPLY_SLOW, "");
    errno = error;
}

static void on_crash(int signal)
{
    give_up(signal == SIGSEGV ? "the program's values are nested too deep, or jq crashed" : "jq crashed");
}

static bool catch_signals(void)
{
    static char stack[64 << 10];
    /* The last five are meant for the broker, which ends this process by closing its socket. */
    static const struct {
        int signal;
        void (*handler)(int);
    } handlers[] = {{SIGPROF, on_tick}, {SIGSEGV, on_crash}, {SIGABRT, on_crash}, {SIGBUS, on_crash},
                    {SIGFPE, on_crash}, {SIGHUP, SIG_IGN},   {SIGINT, SIG_IGN},   {SIGTERM, SIG_IGN},
                    {SIGUSR1, SIG_IGN}, {SIGUSR2, SIG_IGN}};
    sigset_t none;
    sigemptyset(&none);
    bool caught = sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL) == 0;
    for (size_t i = 0; i < sizeof(handlers) / sizeof(*handlers); i++) {
        struct sigaction action = {.sa_handler = handlers[i].handler, .sa_flags = SA_ONSTACK | SA_RESTART};
        sigfillset(&action.sa_mask);
        caught &= sigaction(handlers[i].signal, &action, NULL) == 0;
    }
    return caught && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
           setitimer(ITIMER_PROF, &(struct itimerval){{0, TICK}, {0, TICK}}, NULL) == 0;
}

static bool carry_out(const struct request *request, char *source, struct text *result)
{
    static jq_state *programs[TRANSFORM_MOST_PROGRAMS];
    jq_state **program = &programs[request->program % TRANSFORM_MOST_PROGRAMS];
    char *topic = source + request->source_bytes;
    if (request->source_bytes > 0) {
        jq_teardown(program);
        if (!(*program = program_compile(source, request->source_bytes, result)))
            return false;
    }
    if (request->topic_bytes == 0)
        return true;
    if (!*program)
        give_up("the program did not compile");
    return program_run(*program, jv_string_sized(topic, (int)request->topic_bytes), topic + request->topic_bytes,
                       request->payload_bytes, result);
}

/* Returns when it was done. */
static instant_t answer(const struct request *request, char *bytes)
{
    static struct text result;
    began_at = now();
    atomic_signal_fence(memory_order_seq_cst);
    ticks = 1;
    bool done = carry_out(request, bytes, &result);
    ticks = 0;
    atomic_signal_fence(memory_order_seq_cst);
    instant_t ended_at = now();
    struct reply reply = {done ? REPLY_OUTPUTS : REPLY_FAILED, (uint32_t)result.bytes, (uint32_t)(ended_at - began_at)};
    text_add(&replies, &reply, sizeof(reply));
    if (result.bytes > READ_BYTES) {
        send_replies();
        send_bytes(result.at, result.bytes);
    } else if (result.bytes > 0) {
        text_add(&replies, result.at, result.bytes);
    }
    text_clear(&result);
    return ended_at;
}

static void flush(void)
{
    send_replies();
    text_clear(&replies);
    sent_bytes = 0;
}

/* Answers the whole requests, and returns how many bytes the next one lacks, if that is known. */
static size_t answer_all(struct text *input)
{
    size_t used = 0, lacking = 0;
    instant_t flushed_at = now();
    struct request request;
    while (input->bytes - used >= sizeof(request)) {
        memcpy(&request, input->at + used, sizeof(request));
        size_t bytes = sizeof(request) + request.source_bytes + request.topic_bytes + request.payload_bytes;
        if (bytes > input->bytes - used) {
            lacking = bytes - (input->bytes - used);
            break;
        }
        instant_t ended_at = answer(&request, input->at + used + sizeof(request));
        used += bytes;
        if (ended_at > flushed_at + GATHER_TIME) {
            flush();
            flushed_at = ended_at;
        }
    }
    flush();
    if (used == input->bytes)
        text_clear(input);
    else if (used > 0)
        memmove(input->at, input->at + used, input->bytes -= used);
    return lacking;
}

int serve(void)
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    mallopt(M_MMAP_THRESHOLD, KEPT_HEAP_BYTES / 8);
#endif
    if (!catch_signals() || !confine())
        return 1;
    static struct text input;
    for (size_t lacking = 0;; lacking = answer_all(&input)) {
        size_t wanted = lacking > READ_BYTES ? lacking : READ_BYTES;
        ssize_t count = read(STDIN_FILENO, text_room(&input, wanted), wanted);
        if (count <= 0)
            return 0;
        input.bytes += (size_t)count;
    }
}
