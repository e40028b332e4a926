#include "catchup/window.h"

/* Twice TCP's initial window of ten segments (RFC 6928), so that slow start is not held back. */
#define FIRST_WINDOW_BYTES ((size_t)28 << 10)
/* A batch is this much of the link's time: a live record cannot interrupt one. */
#define BATCH_TIME (25 * MILLISECOND)
/* At 1.4 KB, the headers of a batch already take 5% of the link. */
#define BATCH_MIN_BYTES 1400
/* A round that is little longer than the shortest met no queue. Timers and scheduling add a few milliseconds. */
#define JITTER (5 * MILLISECOND)
/* Growth in a round, once a queue has been met. A device that takes at once what its neighbours leave while they
 * recover from a loss causes their next one. */
#define CAREFUL_GROWTH 1.25
/* A queue of our own is gone after two rounds at a smaller window. One that outlasts five is the path's. */
#define LATE_ROUNDS_TO_REBASE 5

static size_t clamp(double value, size_t low, size_t high)
{
    if (value < (double)low)
        return low;
    return value > (double)high ? high : (size_t)value;
}

/* The batch's time keeps the link busy while one is unpacked and the device builds the next. */
static duration_t target_round(const struct catchup_window *window)
{
    return window->shortest_round * 3 / 2 + BATCH_TIME;
}

static void resize(struct catchup_window *window, double window_bytes, double batch_bytes)
{
    window->window_bytes = clamp(window_bytes, CATCHUP_WINDOW_MIN_BYTES, CATCHUP_WINDOW_MAX_BYTES);
    size_t quarter_bytes = clamp((double)window->window_bytes / 4, BATCH_MIN_BYTES, CATCHUP_WINDOW_MAX_BYTES);
    window->batch_bytes = clamp(batch_bytes, BATCH_MIN_BYTES, quarter_bytes);
}

void catchup_window_init(struct catchup_window *window, uint64_t others)
{
    *window = (struct catchup_window){0};
    /* Devices that return together often share a link. If their first windows filled its queue, each would take that
     * queue for the path's own delay, and keep it full. */
    resize(window, (double)FIRST_WINDOW_BYTES / (double)(others + 1), FIRST_WINDOW_BYTES);
}

void catchup_window_restart(struct catchup_window *window)
{
    window->in_round = false;
}

void catchup_window_granted(struct catchup_window *window, uint64_t old_credit_bytes, uint64_t received_bytes,
                            instant_t now)
{
    if (window->in_round)
        return;
    window->in_round = true;
    window->round_start = (struct rate_mark){now, received_bytes};
    window->round_mark_bytes = old_credit_bytes;
}

static void learn_shortest_round(struct catchup_window *window, duration_t round)
{
    if (window->shortest_round == 0 || round < window->shortest_round)
        window->shortest_round = round;

    if (round <= target_round(window) * 5 / 4) {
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

void catchup_window_arrived(struct catchup_window *window, uint64_t received_bytes, size_t batch_bytes, instant_t now)
{
    if (!window->in_round || received_bytes < window->round_mark_bytes)
        return;
    window->in_round = false;

    struct rate_mark end = {later(now, window->round_start.at + 1), received_bytes + batch_bytes};
    struct rate_sample round = rate_between(window->round_start, end);
    learn_shortest_round(window, round.elapsed);
    /* A request's first round carries one batch, whatever the link could do. */
    if (received_bytes == 0)
        return;

    rate_begin_period(&window->rate);
    rate_add(&window->rate, round);
    double bytes_per_s = rate_recent(&window->rate);
    window->met_queue |= round.elapsed > window->shortest_round * 5 / 4 + JITTER;

    double old_bytes = (double)window->window_bytes;
    /* The constant evens out devices that share a link, and lifts a small window that Nagle's algorithm slows. */
    double new_bytes = bytes_per_s * to_seconds(target_round(window)) + BATCH_MIN_BYTES;
    /* The rate shows a larger window only two rounds later, which is too slow for a start. A round far below the window
     * was held back by subscribers, and says nothing for a larger one. */
    if (!window->met_queue && 4 * round.bytes >= window->window_bytes)
        new_bytes = 2 * old_bytes;
    else if (new_bytes > CAREFUL_GROWTH * old_bytes)
        new_bytes = CAREFUL_GROWTH * old_bytes;
    resize(window, new_bytes, bytes_per_s * to_seconds(BATCH_TIME));
}
