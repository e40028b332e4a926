/* Monotonic deadlines. They run at the start of the broker's write phase, where anything may be called. */
#pragma once

#include "base/heap.h"
#include "base/time.h"

/* Lives in its owner, which `fire` finds with container_of(). Zero it and set `fire` before use. */
struct timer {
    struct heap_node node;
    void (*fire)(struct timer *timer);
};

struct timers {
    struct heap heap;
    instant_t running_at; /* 0 outside timers_run() */
};

/* Replaces any earlier setting. NEVER cancels. */
void timer_set(struct timers *timers, struct timer *timer, instant_t deadline);
void timer_cancel(struct timers *timers, struct timer *timer);

static inline bool timer_is_set(const struct timers *timers, const struct timer *timer)
{
    return heap_holds(&timers->heap, &timer->node);
}

/* Sets it, unless it is already due by then. */
static inline void timer_set_by(struct timers *timers, struct timer *timer, instant_t deadline)
{
    if (!timer_is_set(timers, timer) || deadline < timer->node.key)
        timer_set(timers, timer, deadline);
}

/* Fires those that are due, each once, and returns the next deadline or NEVER. */
instant_t timers_run(struct timers *timers, instant_t now);
