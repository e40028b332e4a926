/*
 * Why one class of a session's messages has not been moving, over time. A message keeps nothing of its own: its wait
 * is the part of the timeline since it arrived.
 *
 *     | offline             | window | socket | window | congestion       | socket
 *                  ^ arrived                                                      ^ sent
 *
 * The past has a fixed number of spans. To make room, the two neighbours are merged whose mixing can mislead least, so
 * a long spell of one kind stays exact, and a flicker between two becomes their shares.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/time.h"
#include "late/delay.h"

struct timeline {
    struct past *past; /* NULL while no waiting message is older than `since` */
    instant_t since;
    enum delay current;
    enum delay earlier; /* Of the time before all that it knows */
};

/* From now on messages wait for this. `any_waits` says whether the past is still needed, and it is charged to `bytes`.
 */
void timeline_note(struct timeline *timeline, enum delay delay, bool any_waits, instant_t now, size_t *bytes);
void timeline_forget(struct timeline *timeline, size_t *bytes);

/* Shares out the time between two instants, of which `now` is the present. */
void timeline_explain(const struct timeline *timeline, instant_t from, instant_t now, double seconds[DELAY_COUNT]);
