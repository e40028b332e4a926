/*
 * A model closer to life. One subscriber's small and large messages wait in two lanes and share a TCP connection.
 * The plugin's own prober, meter, estimate and policy see only what a broker would, and only when it would.
 */
#ifndef LANES_SIM_QUEUEING_H
#define LANES_SIM_QUEUEING_H

#include "sim/setting.h"

/* Fails the command if the load is more than the model takes. */
void queueing_check(const struct setting *setting);

/* The seed sets the losses, and how long before the first message the subscriber connected. */
struct outcome queueing_run(const struct setting *setting, uint64_t seed);

#endif
