/* bridge_rate: a token bucket that may go into debt, so that a packet of any size can start once the last is paid. */
#pragma once

#include "base/time.h"

struct cap {
    double bytes_per_s; /* 0 for none */
    double credit_bytes;
    double chargeable_bytes; /* Of extra ones */
    instant_t at;
};

/* `handed_bytes` have been given to the connection since the last call. `extra_bytes` is what that reckoning has
 * missed, as the socket now shows: headers, resends and acks. It may be negative. */
void cap_charge(struct cap *cap, double handed_bytes, double extra_bytes, instant_t now);
/* When more may be sent. */
instant_t cap_opens_at(const struct cap *cap);
