#include "base/timers.h"

void timer_set(struct timers *timers, struct timer *timer, instant_t deadline)
{
    /* A timer that sets itself in the past must not keep the broker from its sockets. */
    deadline = later(deadline, timers->running_at + 1);
    if (timer_is_set(timers, timer) && timer->node.key == deadline)
        return;
    timer_cancel(timers, timer);
    if (deadline != NEVER)
        heap_push(&timers->heap, &timer->node, deadline);
}

void timer_cancel(struct timers *timers, struct timer *timer)
{
    heap_remove(&timers->heap, &timer->node);
}

instant_t timers_run(struct timers *timers, instant_t now)
{
    timers->running_at = now;
    while (timers->heap.least && timers->heap.least->key <= now) {
        struct timer *timer = container_of(timers->heap.least, struct timer, node);
        timer_cancel(timers, timer);
        timer->fire(timer);
    }
    timers->running_at = 0;
    return timers->heap.least ? timers->heap.least->key : NEVER;
}
