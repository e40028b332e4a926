#include "late/timeline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SPANS 12

/* It ends where the next begins. */
struct stretch {
    instant_t start;
    float seconds[DELAY_COUNT];
};

struct past {
    size_t count;
    struct stretch spans[SPANS];
};

/* The time that would be put under the wrong delays for a message that arrived between the two, as a part of its wait.
 */
static double harm_of_merging(const struct stretch *first, instant_t now)
{
    double part = (double)(first[2].start - first[1].start) / (double)(first[2].start - first[0].start), wrong = 0;
    for (enum delay delay = 0; delay < DELAY_COUNT; delay++)
        wrong += fabs(part * ((double)first[0].seconds[delay] + first[1].seconds[delay]) - first[1].seconds[delay]);
    return wrong / to_seconds(now - first[1].start);
}

/* The newest span is left alone, since it gives the end of those before it. */
static void make_room(struct past *past, instant_t now)
{
    size_t best = 0;
    double least_harm = INFINITY;
    for (size_t i = 0; i + 2 < past->count; i++) {
        double harm = harm_of_merging(&past->spans[i], now);
        if (harm < least_harm) {
            least_harm = harm;
            best = i;
        }
    }
    struct stretch *kept = &past->spans[best];
    for (enum delay delay = 0; delay < DELAY_COUNT; delay++)
        kept->seconds[delay] += kept[1].seconds[delay];
    past->count--;
    memmove(kept + 1, kept + 2, (past->count - best - 1) * sizeof *kept);
}

static void close_span(struct timeline *timeline, instant_t now, size_t *bytes)
{
    if (!timeline->past && (timeline->past = calloc(1, sizeof *timeline->past)))
        *bytes += sizeof *timeline->past;
    struct past *past = timeline->past;
    if (!past) {
        timeline->earlier = timeline->current;
        return;
    }
    if (past->count == SPANS)
        make_room(past, now);
    struct stretch *span = &past->spans[past->count++];
    *span = (struct stretch){.start = timeline->since};
    span->seconds[timeline->current] = (float)to_seconds(now - timeline->since);
}

void timeline_note(struct timeline *timeline, enum delay delay, bool any_waits, instant_t now, size_t *bytes)
{
    if (!any_waits)
        timeline_forget(timeline, bytes);
    if (delay == timeline->current)
        return;
    if (any_waits && now > timeline->since)
        close_span(timeline, now, bytes);
    timeline->since = now;
    timeline->current = delay;
}

void timeline_forget(struct timeline *timeline, size_t *bytes)
{
    if (!timeline->past)
        return;
    *bytes -= sizeof *timeline->past;
    free(timeline->past);
    timeline->past = NULL;
}

void timeline_explain(const struct timeline *timeline, instant_t from, instant_t now, double seconds[DELAY_COUNT])
{
    instant_t end = timeline->since;
    memset(seconds, 0, DELAY_COUNT * sizeof *seconds);
    seconds[timeline->current] = to_seconds(now - later(from, end));
    for (size_t i = timeline->past ? timeline->past->count : 0; i-- > 0 && end > from;) {
        const struct stretch *span = &timeline->past->spans[i];
        double part = (double)(end - later(from, span->start)) / (double)(end - span->start);
        for (enum delay delay = 0; delay < DELAY_COUNT; delay++)
            seconds[delay] += part * span->seconds[delay];
        end = span->start;
    }
    if (end > from)
        seconds[timeline->earlier] += to_seconds(end - from);
}
