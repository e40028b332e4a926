/*
 * A reload. Mosquitto shows each line of the file as it reads it, first in a child process that only tries the file.
 * The plugin's lines fill a second set of options, whose values are traded in once the whole file has proved good.
 */
#pragma once

#include "session/host/lanes.h"

/* As in struct mosquitto_scheduler. */
int reload_line(void *lanes, const char *name, char *value, void **section);
int reload_end(void *lanes, int error);

/* For MOSQ_EVT_RELOAD. */
int reload_apply(int event, void *event_data, void *lanes);
