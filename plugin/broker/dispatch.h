/* Chooses what a subscriber is sent next. */
#ifndef LANES_BROKER_DISPATCH_H
#define LANES_BROKER_DISPATCH_H

#include "broker/subscriber.h"

/* The message to send now, already taken out of the queue, or NULL. It may send a probe instead. */
struct entry *dispatch_next(struct subscriber *subscriber, int free_slots);

/* Whether the last large message has left the socket. If not, the subscriber is woken when it has. */
bool dispatch_socket_clear(struct subscriber *subscriber);

void dispatch_drained(struct subscriber *subscriber);

#endif
