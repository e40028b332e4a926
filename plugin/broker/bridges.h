/* Bridges between two brokers that both run the plugin, as the rest of the plugin sees them. */
#ifndef LANES_BROKER_BRIDGES_H
#define LANES_BROKER_BRIDGES_H

#include "bridge/figures.h"
#include "broker/subscriber.h"

/* After memory_start(). Logs why, if it fails. */
int bridges_start(struct lanes *lanes);
void bridges_stop(struct lanes *lanes);

void bridges_session_new(struct subscriber *subscriber);
void bridges_session_free(struct subscriber *subscriber);
void bridges_connected(struct subscriber *subscriber, const mosquitto_property *properties);
void bridges_subscription_changes(struct subscriber *subscriber, const struct mosquitto_subscription *subscription,
                                  bool added);
/* These two are for a subscriber that has a peer. The first is for `next`, and returns true if it sent a packet. */
bool bridges_send(struct subscriber *subscriber);
void bridges_disconnected(struct subscriber *subscriber);

void bridges_each(struct lanes *lanes, void (*visit)(void *context, const struct bridge_figures *), void *context);

#endif
