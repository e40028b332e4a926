/* Reads and changes options while the broker runs. A NULL subscriber means the broker as a whole. */
#ifndef LANES_BROKER_SETTINGS_H
#define LANES_BROKER_SETTINGS_H

#include "broker/subscriber.h"
#include "control/command.h"

/* Adds "settings" and "overridden" for a subscriber. */
void settings_write_own(struct json *json, const struct subscriber *subscriber);

/* Adds "settings" and "changeable". Those that cannot change are shown as `given` in the configuration. */
void settings_write_all(struct json *json, const struct options *options, const struct mosquitto_opt *given, int count);

/* Applies all of them, or none and writes why. */
bool settings_change(struct lanes *lanes, struct subscriber *subscriber, const struct setting *settings, size_t count,
                     char error[COMMAND_ERROR_BYTES]);

#endif
