#include "outbox/shares.h"

#include "base/numbers.h"

#define BYTES_SENT_PER_BYTE_OWED 3
/* The alarms of an outage go in one piece. */
#define BURST_BYTES (32 << 10)

size_t shares_order(struct shares *shares, const size_t next_bytes[FLOW_CLASSES], enum flow_lane order[FLOW_CLASSES])
{
    shares->live_pays = shares->owed_by_live_bytes < next_bytes[FLOW_BULK];
    bool bulk_first = next_bytes[FLOW_BULK] && (!shares->live_pays || !next_bytes[FLOW_LIVE]);
    enum flow_lane first = bulk_first ? FLOW_BULK : FLOW_LIVE, second = bulk_first ? FLOW_LIVE : FLOW_BULK;
    shares->urgent_pays = shares->owed_by_urgent_bytes < next_bytes[first];
    bool urgent_yields = !shares->urgent_pays;
    const enum flow_lane all[] = {urgent_yields ? first : FLOW_URGENT, urgent_yields ? FLOW_URGENT : first, second};
    shares->urgent_waits = next_bytes[FLOW_URGENT] > 0;
    size_t count = 0;
    for (size_t i = 0; i < FLOW_CLASSES; i++)
        if (next_bytes[all[i]])
            order[count++] = all[i];
    return count;
}

void shares_charge(struct shares *shares, enum flow_lane lane, size_t sent_bytes)
{
    size_t earned_bytes = (sent_bytes + BYTES_SENT_PER_BYTE_OWED - 1) / BYTES_SENT_PER_BYTE_OWED;
    if (lane == FLOW_URGENT) {
        if (shares->burst_bytes < BURST_BYTES)
            shares->burst_bytes += sent_bytes;
        else if (shares->urgent_pays)
            shares->owed_by_urgent_bytes += earned_bytes;
        return;
    }
    if (!shares->urgent_waits && sent_bytes > 0)
        shares->burst_bytes = shares->owed_by_urgent_bytes = 0;
    shares->owed_by_urgent_bytes -= least(shares->owed_by_urgent_bytes, sent_bytes);
    if (lane == FLOW_LIVE)
        shares->owed_by_live_bytes += shares->live_pays ? earned_bytes : 0;
    else
        shares->owed_by_live_bytes -= least(shares->owed_by_live_bytes, sent_bytes);
}
