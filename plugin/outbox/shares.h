/* Which class of an outbox has the link next: urgent, then live, then bulk, but so that none is starved.
 *
 * After a burst, urgent messages leave a quarter of the link to the other two, and live ones a quarter of the rest to
 * bulk. A class gives way only for what it has sent itself, so an alarm never waits for a turn that readings have
 * earned. */
#pragma once

#include "outbox/message.h"

/* All zero is a fresh start. */
struct shares {
    size_t owed_by_urgent_bytes, owed_by_live_bytes;
    size_t burst_bytes; /* Urgent, since another class was sent with none waiting */
    bool urgent_waits;
    bool urgent_pays, live_pays; /* It is passing a message whose turn is not yet earned */
};

/* `next_bytes` is what each class would send now, or 0 if it has nothing that can go. Puts those that have something in
 * the order in which to try them, and returns how many they are. */
size_t shares_order(struct shares *shares, const size_t next_bytes[FLOW_CLASSES], enum flow_lane order[FLOW_CLASSES]);
void shares_charge(struct shares *shares, enum flow_lane lane, size_t sent_bytes);
