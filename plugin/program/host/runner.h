/* One worker process, as the one that started it sees it. Nothing that the worker says is trusted. */
#pragma once

#include <sys/types.h>

#include "outbox/message.h"
#include "program/exchange.h"

#define PAYLOAD_TOO_LARGE "the payload is larger than " LIMIT_TEXT(TRANSFORM_PAYLOAD_MB) " MB"
/* A worker that says nothing for this long has been stopped from outside. */
#define RUNNER_PATIENCE (20 * SECOND)

/* A request. Its bytes must stay until it is answered, or the runner is stopped. */
struct chore {
    uint32_t program;
    struct span source, topic, payload;
    struct request request;
    struct chore *prev, *next;
};

struct outcome {
    enum reply_kind kind;
    duration_t took;
    struct span outputs; /* Until the runner is next used */
    size_t output_count;
    char reason[TRANSFORM_REASON_BYTES];
};

struct output {
    const char *topic; /* Empty for the message's own */
    const char *payload;
    uint32_t payload_bytes;
};

/* All zero has no process. */
struct runner {
    pid_t process; /* Until it is reaped */
    bool running;
    int socket;
    struct chore *chores; /* Not yet answered; a utlist DL list */
    struct chore *unsent;
    size_t sent_bytes; /* Of that one */
    uint8_t *heard;
    size_t heard_bytes, used_bytes, capacity;
    size_t *total_bytes; /* Charged with the capacity, if not NULL */
};

enum runner_news {
    RUNNER_QUIET,
    RUNNER_ANSWERED, /* Its first chore, which the caller takes off the list unless the outcome is REPLY_SLOW */
    RUNNER_LOST,
};

/* Returns 0 or an errno. */
int runner_start(struct runner *runner, const char *path, size_t *total_bytes);
/* Kills the process, and forgets the chores. */
void runner_stop(struct runner *runner);
/* After that. Returns whether the runner can be started again. */
bool runner_reap(struct runner *runner, bool wait);

void runner_add(struct runner *runner, struct chore *chore);
/* Writes what the socket takes. */
void runner_send(struct runner *runner);
enum runner_news runner_hear(struct runner *runner, struct outcome *outcome);
/* Gives back what a large reply took, once no chore is left. */
void runner_rest(struct runner *runner);
/* For a runner with no chores, where there is no loop to hold up. A worker that is lost is a REPLY_FATAL. */
void runner_await(struct runner *runner, struct chore *chore, struct outcome *outcome);

/* Takes the first output off them, if there is one. */
bool outputs_next(struct span *outputs, struct output *output);
