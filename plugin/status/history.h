/* The last five minutes of the broker's totals, so that a page opened after trouble still shows it. */
#pragma once

#include <stddef.h>

#include "base/time.h"

#define HISTORY_STEP (2 * SECOND)
#define HISTORY_SAMPLES 151

struct history_sample {
    double uptime_seconds;
    double small_wait_seconds, large_wait_seconds;
    uint64_t waiting_bytes, held_bytes, bridge_backlog_bytes;
    uint64_t small_sent_bytes, large_sent_bytes;
    uint64_t congested, discarded_messages, lost_messages;
    uint64_t memory_used_bytes, spool_used_bytes;
};

struct history {
    struct history_sample ring[HISTORY_SAMPLES];
    size_t added;
};

static inline void history_add(struct history *history, const struct history_sample *sample)
{
    history->ring[history->added++ % HISTORY_SAMPLES] = *sample;
}

static inline size_t history_count(const struct history *history)
{
    return history->added < HISTORY_SAMPLES ? history->added : HISTORY_SAMPLES;
}

/* 0 is the oldest. */
static inline const struct history_sample *history_at(const struct history *history, size_t index)
{
    return &history->ring[(history->added - history_count(history) + index) % HISTORY_SAMPLES];
}
