/*
 * The simulation of Tseng et al. (2025). Time moves in whole seconds, each with one round trip. A large message that
 * starts in a second takes `scale` times half of it, plus `overhead`. Messages neither queue nor affect the link.
 */
#ifndef LANES_SIM_PUBLISHED_H
#define LANES_SIM_PUBLISHED_H

#include "sim/setting.h"
#include "sim/trace.h"

/* A calm round trip with bursts on top. The caller frees rtt_s. */
struct round_trips published_draw(const struct setting *setting, uint64_t seed);

/* Messages arrive from second 1 until `duration_s`, which is at least 2. The last round trip lasts for ever. */
struct outcome published_run(const struct setting *setting, const struct round_trips *round_trips, size_t duration_s);

#endif
