/* Messages entering and leaving a session. */
#ifndef LANES_BROKER_ADMISSION_H
#define LANES_BROKER_ADMISSION_H

#include "broker/subscriber.h"

/* Whether the message is queued. If not, it has been counted as a discard. */
bool admission_offer(struct subscriber *subscriber, struct entry *entry, const struct mosquitto_entry_info *info);

/* Takes a waiting message out of the queue to be sent. */
void admission_start_sending(struct subscriber *subscriber, struct entry *entry);

void admission_removed(struct subscriber *subscriber, struct entry *entry, enum mosquitto_entry_end end);

/* The subscriber's recent rate of small messages. */
double admission_small_per_s(const struct subscriber *subscriber);

#endif
