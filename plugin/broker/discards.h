/* The only ways to lose a message: each is counted, for its subscriber and its reason, and logged. */
#ifndef LANES_BROKER_DISCARDS_H
#define LANES_BROKER_DISCARDS_H

#include "broker/subscriber.h"

void discards_start(struct subscriber *subscriber);
/* Logs what has not been logged yet. */
void discards_stop(struct subscriber *subscriber);

/* Removes a waiting message. */
void subscriber_discard(struct subscriber *subscriber, struct entry *entry, enum discard_reason reason);

/* For a message that was offered and is not, or no longer, in the session. Safe in any callback. */
void subscriber_count_discard(struct subscriber *subscriber, enum discard_reason reason);

#endif
