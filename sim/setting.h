/* One row of output: the parameters of a run, and what came of it. flags.c describes each parameter. */
#ifndef LANES_SIM_SETTING_H
#define LANES_SIM_SETTING_H

#include "sched/policy.h"
#include "sim/moments.h"

/* Bits, so that a flag can name the models it belongs to. */
enum model {
    MODEL_PUBLISHED = 1,
    MODEL_TRACE = 2, /* the published model, on a file's round trips */
    MODEL_QUEUEING = 4,
};

/* What the policies are compared with. Only their names are set. */
extern const struct policy clairvoyant; /* knows the future */
extern const struct policy stock;       /* Mosquitto without the plugin: first in, first out */

struct setting {
    const struct policy *policy;
    bool max_hold_given;
    double threshold_l_s, probe_interval_s, max_hold_s, congestion_duration_s;
    double duration_s, large_interval_s;

    double scale, overhead_s, probe_lag;
    double calm_min_s, calm_max_s, burst_probability, burst_min_s, burst_max_s, burst_height_rate;

    double rate_bit_s, delay_s, buffer_bytes, loss;
    double dip_rate_bit_s, dip_delay_s, dip_loss, dip_start_s, dip_length_s, dip_every_s;
    double large_bytes, large_count, small_bytes, small_interval_s, probes, probe_bytes;
};

struct outcome {
    struct moments large_s;
    double held_share; /* of the large messages */
    double small_mean_s;
    double small_p99_s;
};

static inline struct policy_settings policy_settings_of(const struct setting *setting)
{
    return (struct policy_settings){.policy = setting->policy,
                                    .threshold_l = from_seconds(setting->threshold_l_s),
                                    .probe_interval = from_seconds(setting->probe_interval_s),
                                    .max_hold = from_seconds(setting->max_hold_s),
                                    .congestion_duration = from_seconds(setting->congestion_duration_s)};
}

#endif
