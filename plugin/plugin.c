/* The plugin's entry points. They only wire. */
#include <stdlib.h>

#include "aside/host/aside.h"
#include "bridge/host/bridge.h"
#include "catchup/host/catchup.h"
#include "control/host/control.h"
#include "delivery/host/delivery.h"
#include "delivery/host/parking.h"
#include "delivery/host/saving.h"
#include "dial/host/dial.h"
#include "late/host/late.h"
#include "site/host/pacing.h"
#include "status/host/status.h"
#include "tariff/host/tariff.h"
#include "transform/host/transform.h"
#include "transport/host/transport.h"

MOSQUITTO_PLUGIN_DECLARE_VERSION(5);

/* The order in which features start and hear an event. They stop, and hear of an ending, in reverse. */
static const struct module *const modules[] = {
    &link_module,    &sched_module,     &site_module,      &memory_module,  &delivery_module,
    &parking_module, &saving_module,    &transport_module, &journal_module, &outbox_module,
    &aside_module,   &transform_module, &tariff_module,    &dial_module,    &bridge_module,
    &catchup_module, &late_module,      &status_module,    &control_module, NULL,
};

/* Several lines may name the plugin: the package's own and the operator's, or one for each listener. Mosquitto shows
 * them all before it starts the first, which takes the options of all. */
static struct {
    struct mosquitto_opt *options;
    int count;
    bool taken;
} gathered;

int mosquitto_plugin_preflight(struct mosquitto_opt *given, int count)
{
    struct mosquitto_opt *all = reallocarray(gathered.options, (size_t)(gathered.count + count) + 1, sizeof *all);
    if (!all)
        return MOSQ_ERR_NOMEM;
    gathered.options = all;
    for (int i = 0; i < count; i++)
        all[gathered.count++] = given[i];
    struct lanes *lanes = lanes_new(modules, all, gathered.count);
    if (!lanes)
        return MOSQ_ERR_INVAL;
    lanes_free(lanes);
    return MOSQ_ERR_SUCCESS;
}

static int accept_repeat(int options_left_out)
{
    if (options_left_out > 0) {
        lanes_log(MOSQ_LOG_ERR, "The plugin is loaded twice, from two files. Name the same one in each plugin line.");
        return MOSQ_ERR_INVAL;
    }
    lanes_log(MOSQ_LOG_NOTICE, "The plugin is loaded already, and covers every listener.");
    return MOSQ_ERR_SUCCESS;
}

int mosquitto_plugin_init(mosquitto_plugin_id_t *identifier, void **userdata, struct mosquitto_opt *given, int count)
{
    if (!mosquitto_parking_register) {
        lanes_log(MOSQ_LOG_ERR, "This Mosquitto lacks the Lanes core patch, which the plugin needs. "
                                "Run the patched mosquitto that was built with it.");
        return MOSQ_ERR_NOT_SUPPORTED;
    }
    if (gathered.taken)
        return accept_repeat(0);
    if (gathered.options) {
        given = gathered.options;
        count = gathered.count;
    }
    struct lanes *lanes = lanes_new(modules, given, count);
    free(gathered.options);
    gathered.options = NULL;
    gathered.taken = true;
    if (!lanes)
        return MOSQ_ERR_INVAL;
    lanes->identifier = identifier;
    int error = delivery_register(lanes);
    if (error == MOSQ_ERR_ALREADY_EXISTS) {
        lanes_free(lanes);
        return accept_repeat(count);
    }
    /* From here Mosquitto calls mosquitto_plugin_cleanup(), even after a failure. */
    *userdata = lanes;
    mosquitto_plugin_set_info(identifier, "lanes", LANES_VERSION);
    return error ? error : lanes_start(lanes);
}

int mosquitto_plugin_cleanup(void *userdata, struct mosquitto_opt *given, int count)
{
    (void)given;
    (void)count;
    lanes_free(userdata);
    return MOSQ_ERR_SUCCESS;
}
