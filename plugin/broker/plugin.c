/* The plugin's entry points. They only wire. */
#include <stdlib.h>

#include "broker/bridges.h"
#include "broker/control.h"
#include "broker/memory.h"
#include "broker/scheduler.h"
#include "broker/socket.h"
#include "broker/status.h"
#include "broker/sync.h"

MOSQUITTO_PLUGIN_DECLARE_VERSION(5);

static bool load_options(struct options *options, const struct mosquitto_opt *given, int count)
{
    char error[OPTION_ERROR_SIZE];
    if (options_load(options, given, count, error))
        return true;
    lanes_log(MOSQ_LOG_ERR, "%s", error);
    return false;
}

int mosquitto_plugin_preflight(struct mosquitto_opt *given, int count)
{
    struct options options;
    if (!load_options(&options, given, count))
        return MOSQ_ERR_INVAL;
    options_free(&options);
    return MOSQ_ERR_SUCCESS;
}

/* With per_listener_settings people repeat a plugin line for each listener. */
static int accept_repeat(int option_count)
{
    if (option_count > 0) {
        lanes_log(MOSQ_LOG_ERR,
                  "The plugin is loaded twice. Its first line covers every listener: put all options there.");
        return MOSQ_ERR_INVAL;
    }
    lanes_log(MOSQ_LOG_NOTICE, "The plugin is loaded already, and covers every listener.");
    return MOSQ_ERR_SUCCESS;
}

int mosquitto_plugin_init(mosquitto_plugin_id_t *identifier, void **userdata, struct mosquitto_opt *given, int count)
{
    if (!mosquitto_scheduler_register) {
        lanes_log(MOSQ_LOG_ERR, "This Mosquitto lacks the Lanes core patch, which the plugin needs. "
                                "Run the patched mosquitto that was built with it.");
        return MOSQ_ERR_NOT_SUPPORTED;
    }
    struct lanes *lanes = calloc(1, sizeof *lanes);
    if (!lanes)
        return MOSQ_ERR_NOMEM;
    lanes->identifier = identifier;
    lanes->stock_socket_bytes = socket_default_buffer_bytes();
    lanes_read_clock(lanes);

    int error = load_options(&lanes->options, given, count) ? scheduler_register(lanes) : MOSQ_ERR_INVAL;
    if (error == MOSQ_ERR_ALREADY_EXISTS) {
        options_free(&lanes->options);
        free(lanes);
        return accept_repeat(count);
    }
    /* From here Mosquitto calls mosquitto_plugin_cleanup(), even after a failure. */
    *userdata = lanes;
    if (!error)
        error = memory_start(lanes);
    if (!error)
        error = catchup_start(lanes);
    if (!error)
        error = bridges_start(lanes);
    if (error)
        return error;
    mosquitto_plugin_set_info(identifier, "lanes", LANES_VERSION);
    error = status_start(lanes);
    if (!error)
        error = control_start(lanes, given, count);
    if (error)
        return error;

    char threshold[UNIT_TEXT_SIZE];
    lanes_log(MOSQ_LOG_INFO, "Messages above %s are large, and the policy is %s.",
              format_size(threshold, lanes->options.rules.threshold_bytes), lanes->options.policy.policy->name);
    return MOSQ_ERR_SUCCESS;
}

int mosquitto_plugin_cleanup(void *userdata, struct mosquitto_opt *given, int count)
{
    (void)given;
    (void)count;
    struct lanes *lanes = userdata;
    if (!lanes)
        return MOSQ_ERR_SUCCESS;
    control_stop(lanes);
    status_stop(lanes);
    catchup_stop(lanes);
    bridges_stop(lanes);
    memory_stop(lanes);
    options_free(&lanes->options);
    free(lanes);
    return MOSQ_ERR_SUCCESS;
}
