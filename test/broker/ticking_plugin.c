/* A neighbour for the tests, which publishes on m/tick at every turn of the broker's loop. */

#include <mosquitto.h>

MOSQUITTO_PLUGIN_DECLARE_VERSION(5);

static int on_tick(int event, void *event_data, void *userdata)
{
    (void)event;
    (void)event_data;
    (void)userdata;
    return mosquitto_broker_publish_copy(NULL, "m/tick", 1, "t", 0, false, NULL);
}

int mosquitto_plugin_init(mosquitto_plugin_id_t *identifier, void **userdata, struct mosquitto_opt *options, int count)
{
    (void)userdata;
    (void)options;
    (void)count;
    return mosquitto_callback_register(identifier, MOSQ_EVT_TICK, on_tick, NULL, NULL);
}
