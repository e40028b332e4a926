/*
 * When to make a probe of a small message, by padding its TLS record: shortly before a large message is expected, and
 * while one waits. The client sees nothing, so nobody has agreed to this traffic, and it is kept to a small share.
 */
#pragma once

#include "link/prober.h"

/* Padding is at most one part in so many of the large messages' bytes: five probes for each megabyte. */
#define PADDING_THRIFT 20

/* All zero has seen no large message. */
struct padding {
    uint64_t credit_bytes;
    instant_t large_at; /* when the latest arrived */
    duration_t gap;     /* how soon after it the next may */
    instant_t sent_at;  /* of the latest probe */
    bool taken;         /* the client has acknowledged a large message, and so the records that it came in */
};

void padding_saw_large(struct padding *padding, uint32_t bytes, instant_t now);

/* Whether the small message that goes now should be padded to `bytes`. */
bool padding_due(const struct padding *padding, const struct link_estimate *link, duration_t interval, uint32_t bytes,
                 bool large_waiting, instant_t now);
void padding_sent(struct padding *padding, uint32_t bytes, instant_t now);

/* When the next probe is overdue, for want of credit or of a small message, so that the latest no longer counts. */
instant_t padding_stale_at(const struct padding *padding, const struct link_estimate *link, duration_t interval);
