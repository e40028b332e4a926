/* A neighbour for the tests, which fails at every reload. It has version 4 of the interface, which is asked twice. */

#include <mosquitto.h>

int mosquitto_auth_plugin_version(void)
{
    return 4;
}

int mosquitto_auth_plugin_init(void **userdata, struct mosquitto_opt *options, int count)
{
    return mosquitto_auth_plugin_cleanup(*userdata, options, count);
}

int mosquitto_auth_plugin_cleanup(void *userdata, struct mosquitto_opt *options, int count)
{
    (void)userdata;
    (void)options;
    (void)count;
    return MOSQ_ERR_SUCCESS;
}

int mosquitto_auth_security_init(void *userdata, struct mosquitto_opt *options, int count, bool reload)
{
    return reload ? MOSQ_ERR_UNKNOWN : mosquitto_auth_plugin_cleanup(userdata, options, count);
}

int mosquitto_auth_security_cleanup(void *userdata, struct mosquitto_opt *options, int count, bool reload)
{
    (void)reload;
    return mosquitto_auth_plugin_cleanup(userdata, options, count);
}

int mosquitto_auth_acl_check(void *userdata, int access, struct mosquitto *client, const struct mosquitto_acl_msg *msg)
{
    (void)userdata;
    (void)access;
    (void)client;
    (void)msg;
    return MOSQ_ERR_PLUGIN_DEFER;
}
