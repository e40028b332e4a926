/* Says which strands may be given another frame. Each keeps about one frame unsent, so that the link never waits for
 * the sender. QUIC serves them in strict priority, so a class must also pause when it has kept those below it from
 * their quarter of the link. */
#pragma once

#include "outbox/message.h"

/* All zero is a fresh start. */
struct feed {
    size_t unsent_bytes[FLOW_CLASSES];
    size_t passed_bytes[FLOW_CLASSES]; /* What the class has sent past those below it, beyond its share */
};

void feed_written(struct feed *feed, enum flow_lane lane, size_t bytes);
/* Only so much of the strand is still unsent. */
void feed_drained(struct feed *feed, enum flow_lane lane, size_t unsent_bytes);
bool feed_has_room(const struct feed *feed, enum flow_lane lane, size_t batch_bytes);
