/* Decides when to survey the broker, and gives the result to $SYS, to the history and to the status server. */
#ifndef LANES_BROKER_STATUS_H
#define LANES_BROKER_STATUS_H

#include "broker/subscriber.h"

/* Returns a Mosquitto error code, and has logged its cause. */
int status_start(struct lanes *lanes);
void status_stop(struct lanes *lanes);

/* Call in each loop turn. Returns true if it has more to do in the next. */
bool status_turn(struct lanes *lanes);

/* Call before a subscriber leaves the list. */
void status_forget(const struct subscriber *subscriber);

#endif
