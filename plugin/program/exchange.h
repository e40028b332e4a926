/* What the plugin and a worker process say to each other, and the limits that a program runs under.
 * Each request gets one reply, in order, which REPLY_SLOW may precede. */
#pragma once

#include <stdint.h>

#include "base/time.h"

/* The worker's one argument. It changes with this file, since an upgrade replaces the worker under a running broker. */
#define WORKER_ARGUMENT "--serve-1"
#define WORKER_NAME "lanes-transform"

#define TRANSFORM_MOST_PROGRAMS 1000
#define TRANSFORM_SOURCE_KB 256
#define TRANSFORM_PAYLOAD_MB 16 /* Of a message, and of all its outputs */
#define TRANSFORM_MEMORY_MB 256
#define TRANSFORM_MOST_OUTPUTS 10000
#define TRANSFORM_MOST_DEPTH 256
#define TRANSFORM_TIME_S 1 /* Of the processor, so that a busy machine fails no message */
#define TRANSFORM_SLOW_TIME (50 * MILLISECOND)
#define TRANSFORM_REASON_BYTES 400

#define TRANSFORM_SOURCE_BYTES (TRANSFORM_SOURCE_KB << 10)
#define TRANSFORM_PAYLOAD_BYTES (TRANSFORM_PAYLOAD_MB << 20)

#define QUOTED(text) #text
#define LIMIT_TEXT(limit) QUOTED(limit)

/* The source, the topic and the payload follow. A source is compiled and kept as that program, and with a topic the
 * program is run. With neither, the reply merely keeps a message's place in the order. */
struct request {
    uint32_t program, source_bytes, topic_bytes, payload_bytes;
};

enum reply_kind {
    REPLY_OUTPUTS,
    REPLY_FAILED, /* The reason follows */
    REPLY_FATAL,  /* Likewise, and the worker has ended */
    REPLY_SLOW,   /* The request has taken TRANSFORM_SLOW_TIME, and goes on */
};

struct reply {
    uint32_t kind, bytes, microseconds;
};

/* The topic and the payload follow, each with a 0 after it. An empty topic is the message's own. */
struct output_header {
    uint32_t topic_bytes, payload_bytes;
};
