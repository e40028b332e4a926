/*
 * Back-pressure on publishers, in steps:
 *
 *   paused      its acks are withheld, and it is still read from
 *   not read    it went on regardless, or there is no room for the packet that it has begun
 *   unblocked   read from after all, because it is a subscriber too and its acks are stuck behind its publishes
 *   refused     and memory has reached the last mark even so
 */
#ifndef LANES_BROKER_PAUSING_H
#define LANES_BROKER_PAUSING_H

#include "broker/subscriber.h"

void pausing_start(struct memory *memory);
void pausing_disconnected(struct subscriber *subscriber);
void pausing_forget_blocker(struct subscriber *subscriber);

/* Memory is short, and the message adds to this subscriber's backlog. */
void pausing_fed(struct subscriber *subscriber, const struct mosquitto_base_msg *message);
/* A retained message has entered the store; and, at the next event, has been routed. */
void pausing_note_retained(struct memory *memory, const struct mosquitto_base_msg *message);
void pausing_settle_retained(struct memory *memory);
/* Returns false to refuse a publish. */
bool pausing_accepts(struct subscriber *publisher, const struct mosquitto_base_msg *message);
void pausing_backlog_shrank(struct subscriber *subscriber, bool acked);

bool pausing_withholds_acks(const struct subscriber *publisher);
/* Whether a publisher waits, or would have to, for want of room in both RAM and spool. */
bool pausing_wants_room(const struct memory *memory);

/* Call when a reason to hold the publisher may have begun. */
void pausing_update(struct subscriber *publisher);
void pausing_review_soon(struct memory *memory);

#endif
