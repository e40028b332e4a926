/* Finds a device's batch size, and how many bytes it may have on their way.
 *
 * A round runs from a grant of credit to the arrival of the first batch that needed it. Its length is the round trip
 * through the device, queues included, and the bytes that arrived meanwhile give the rate. The window doubles until it
 * meets a queue. After that it is the rate times one and a half shortest rounds, plus a little, which keeps the link
 * full behind a queue of half a round trip. That is all that a live record waits behind. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/rate.h"

/* Linux's default limit on a socket's send buffer: a larger window would not reach the link. */
#define CATCHUP_WINDOW_MAX_BYTES ((size_t)4 << 20)
/* Two TCP segments, so that one can be acknowledged while the other travels. */
#define CATCHUP_WINDOW_MIN_BYTES ((size_t)2800)

struct catchup_window {
    size_t window_bytes;
    size_t batch_bytes;

    struct rate rate;          /* A round is a period, so that one lost packet does not halve the window */
    duration_t shortest_round; /* 0 until one is measured */
    duration_t shortest_late_round;
    int late_rounds;
    bool met_queue;

    bool in_round;
    struct rate_mark round_start;
    uint64_t round_mark_bytes; /* A batch that starts here or later ends it */
};

/* `others` are catching up already. */
void catchup_window_init(struct catchup_window *window, uint64_t others);
/* Byte counts start again, with a new request. What was learnt stays. */
void catchup_window_restart(struct catchup_window *window);
/* The credit rose above `old_credit_bytes`. */
void catchup_window_granted(struct catchup_window *window, uint64_t old_credit_bytes, uint64_t received_bytes,
                            instant_t now);
/* A batch came, after `received_bytes` of earlier ones. */
void catchup_window_arrived(struct catchup_window *window, uint64_t received_bytes, size_t batch_bytes, instant_t now);
