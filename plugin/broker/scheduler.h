/* The hooks through which Mosquitto hands its sessions to the plugin. */
#ifndef LANES_BROKER_SCHEDULER_H
#define LANES_BROKER_SCHEDULER_H

#include "broker/lanes.h"

/* Returns a MOSQ_ERR_* code. It must come before any other callback is registered. */
int scheduler_register(struct lanes *lanes);

#endif
