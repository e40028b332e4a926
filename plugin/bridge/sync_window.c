#include "bridge/sync_window.h"

/* Twice TCP's initial window of ten segments (RFC 6928), so that slow start is not held back. */
#define FIRST_WINDOW_BYTES ((size_t)28 << 10)
/* A batch is this much of the link's time: a live record cannot interrupt one. */
#define BATCH_TIME (25 * MILLISECOND)
/* At 1.4 KB, the headers of a batch already take 5% of the link. */
#define BATCH_MIN_BYTES (SYNC_WINDOW_MIN_BYTES / 2)
/* Keeps the link busy while a batch is unpacked and the device builds the next. */
#define SLACK (2 * BATCH_TIME)
/* One very short round is luck, not capacity. */
#define MAX_GROWTH 4
/* A queue of our own is gone after two rounds at a smaller window. One that outlasts five is the path's. */
#define LATE_ROUNDS_TO_REBASE 5

static size_t clamp(double value, size_t low, size_t high)
{
    if (value < (double)low)
        return low;
    return value > (double)high ? high : (size_t)value;
}

static duration_t target_round(const struct sync_window *window)
{
    return 2 * window->shortest_round + SLACK;
}

void sync_window_init(struct sync_window *window)
{
    *window = (struct sync_window){.window_bytes = FIRST_WINDOW_BYTES, .batch_bytes = FIRST_WINDOW_BYTES / 4};
}

void sync_window_restart(struct sync_window *window)
{
    window->in_round = false;
}

void sync_window_granted(struct sync_window *window, uint64_t old_credit_bytes, uint64_t received_bytes, instant_t now)
{
    if (window->in_round)
        return;
    window->in_round = true;
    window->round_start = now;
    window->round_start_bytes = received_bytes;
    window->round_mark_bytes = old_credit_bytes;
}

static void learn_shortest_round(struct sync_window *window, duration_t round)
{
    if (window->shortest_round == 0 || round < window->shortest_round)
        window->shortest_round = round;

    if (round <= target_round(window) + target_round(window) / 4) {
        window->late_rounds = 0;
        return;
    }
    if (window->late_rounds++ == 0 || round < window->shortest_late_round)
        window->shortest_late_round = round;
    if (window->late_rounds == LATE_ROUNDS_TO_REBASE) {
        window->shortest_round = window->shortest_late_round;
        window->late_rounds = 0;
    }
}

void sync_window_arrived(struct sync_window *window, uint64_t received_bytes, size_t batch_bytes, instant_t now)
{
    if (!window->in_round || received_bytes < window->round_mark_bytes)
        return;
    window->in_round = false;

    duration_t round = later(now - window->round_start, 1);
    learn_shortest_round(window, round);
    /* A request's first round carries one batch, whatever the link could do. */
    if (received_bytes == 0)
        return;

    double sample = (double)(received_bytes + batch_bytes - window->round_start_bytes) / to_seconds(round);
    /* The better of two rounds, so that one lost packet does not halve the window. */
    double bytes_per_s = sample > window->last_bytes_per_s ? sample : window->last_bytes_per_s;
    window->last_bytes_per_s = sample;

    size_t ceiling = clamp(MAX_GROWTH * (double)window->window_bytes, SYNC_WINDOW_MIN_BYTES, SYNC_WINDOW_MAX_BYTES);
    window->window_bytes = clamp(bytes_per_s * to_seconds(target_round(window)), SYNC_WINDOW_MIN_BYTES, ceiling);
    window->batch_bytes = clamp(bytes_per_s * to_seconds(BATCH_TIME), BATCH_MIN_BYTES,
                                clamp((double)window->window_bytes / 4, BATCH_MIN_BYTES, SYNC_WINDOW_MAX_BYTES));
}
