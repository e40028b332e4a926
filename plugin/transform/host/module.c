#include "transform/host/transform.h"

/* An intake that outlasts a kill needs QoS 2 messages before their PUBREC, as a bridge with a journal does. */
static void apply_rules(struct lanes *lanes)
{
    struct transforms *transforms = lanes->transforms;
    bool routes_early = transforms->rules.count > 0 && *lanes->memory->journal_folder;
    lanes->outlets->journaled_count += (size_t)routes_early - transforms->routes_early;
    transforms->routes_early = routes_early;
    transforms->in_force = transforms->rules;
    transforms->edition++;
    timer_set(&lanes->timers, &transforms->pump_timer, lanes->now);
}

static int start(struct lanes *lanes)
{
    struct transforms *transforms = lanes->transforms;
    transforms->lanes = lanes;
    transforms->sweep_timer.fire = intakes_sweep;
    transforms->pump_timer.fire = pump_run;
    transforms->hold_timer.fire = pacing_review;
    transforms->relay.offered = pacing_offered;
    lanes->aside->retry_transform = transform_retry;
    worker_locate(transforms->worker_path);
    apply_rules(lanes);
    mosquitto_divert_register(transform_divert, lanes);
    return MOSQ_ERR_SUCCESS;
}

static void reconfigured(struct lanes *lanes)
{
    struct transforms *transforms = lanes->transforms;
    if (transforms->rules.items == transforms->in_force.items)
        return;
    pump_recall(transforms);
    rules_inherit(&transforms->rules, &transforms->in_force);
    apply_rules(lanes);
}

static void stop(struct lanes *lanes)
{
    struct transforms *transforms = lanes->transforms;
    mosquitto_divert_register(NULL, NULL);
    pump_recall(transforms);
    remainders_put_back(transforms);
    for (size_t i = 0; i < WORKERS; i++)
        runner_reap(&transforms->workers[i].runner, true);
    /* So that what has been run is not run again. */
    if (transforms->settling)
        intakes_settle(lanes, scribe_finish(lanes->scribe));
    intakes_free(transforms);
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    transform_forget_intakes(session);
}

static void on_ended(struct session *session)
{
    if (!session->transform)
        return;
    pacing_release(session->lanes->transforms, session, NULL);
    transform_forget_intakes(session);
    free(session->transform);
    session->transform = NULL;
}

const struct module transform_module = {
    .state = SLOT(lanes, transforms),
    .options = transform_options,
    .check = transform_check,
    .start = start,
    .stop = stop,
    .reconfigured = reconfigured,
    .turn = pump_turn,
    .committed = intakes_settle,
    .connected = on_connected,
    .ended = on_ended,
};
