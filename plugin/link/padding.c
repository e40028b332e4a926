#include "link/padding.h"

void padding_saw_large(struct padding *padding, uint32_t bytes, instant_t now)
{
    padding->credit_bytes += bytes / PADDING_THRIFT;
    /* It falls at once and rises slowly, so that messages at random times are seldom earlier than expected. */
    duration_t gap = padding->large_at ? now - padding->large_at : 0;
    if (gap < padding->gap || padding->gap == 0)
        padding->gap = gap;
    else
        padding->gap += (duration_t)(CALM_GAIN * (double)(gap - padding->gap));
    padding->large_at = now;
}

bool padding_due(const struct padding *padding, const struct link_estimate *link, duration_t interval, uint32_t bytes,
                 bool large_waiting, instant_t now)
{
    if (!padding->taken || bytes == 0 || padding->credit_bytes < bytes)
        return false;
    /* One interval is for the probe to be due, and one for it to be answered. */
    duration_t overdue = now - (padding->large_at + padding->gap);
    bool expected = overdue > -2 * interval && overdue < PROBER_LINGER;
    return (large_waiting || expected) && now - padding->sent_at >= prober_thrifty_interval(link, interval);
}

void padding_sent(struct padding *padding, uint32_t bytes, instant_t now)
{
    padding->credit_bytes -= bytes;
    padding->sent_at = now;
}

instant_t padding_stale_at(const struct padding *padding, const struct link_estimate *link, duration_t interval)
{
    return padding->sent_at + prober_thrifty_interval(link, interval) + 2 * interval;
}
