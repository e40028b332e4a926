#include "tariff/cap.h"

#include <math.h>

/* Makes up for a loop that wakes late. */
#define BURST (50 * MILLISECOND)
/* The acks for a heavy download could take the whole cap. They cannot be held back, so only so much of it is charged
 * for what no sender handed over, and the rest is left for messages. */
#define EXTRA_MOST_SHARE 0.75
#define EXTRA_BURST (4 * SECOND)

void cap_charge(struct cap *cap, double handed_bytes, double extra_bytes, instant_t now)
{
    double earned_bytes = cap->bytes_per_s * to_seconds(now - cap->at);
    double chargeable_bytes = cap->chargeable_bytes + EXTRA_MOST_SHARE * earned_bytes;
    extra_bytes = fmin(extra_bytes, chargeable_bytes);
    cap->chargeable_bytes = fmin(chargeable_bytes - fmax(extra_bytes, 0), cap->bytes_per_s * to_seconds(EXTRA_BURST));
    /* The bytes left when they were handed over, and not at the end of the idle time that may have followed. */
    cap->credit_bytes =
        fmin(cap->credit_bytes - handed_bytes - extra_bytes + earned_bytes, cap->bytes_per_s * to_seconds(BURST));
    cap->at = now;
}

instant_t cap_opens_at(const struct cap *cap)
{
    if (cap->bytes_per_s == 0 || cap->credit_bytes >= 0)
        return 0;
    return cap->at + from_seconds(-cap->credit_bytes / cap->bytes_per_s) + 1;
}
