/* Takes requests on $CONTROL/lanes/v1 from the users that the configuration names, and answers each to its asker. */
#ifndef LANES_BROKER_CONTROL_H
#define LANES_BROKER_CONTROL_H

#include "broker/lanes.h"

/* `given` is the plugin's options, which Mosquitto keeps until cleanup. Returns a Mosquitto error code. */
int control_start(struct lanes *lanes, const struct mosquitto_opt *given, int count);
void control_stop(struct lanes *lanes);

#endif
