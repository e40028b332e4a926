/*
 * A neighbour for the tests. On the way out it signs m/signed/... with the subscriber's id, denies m/secret, and
 * disconnects the first client that is sent m/kick. It inverts m/edited/in as it comes and m/edited/out as it goes,
 * both in place.
 */

#include <mosquitto.h>
#include <string.h>

MOSQUITTO_PLUGIN_DECLARE_VERSION(5);

static void invert_if(struct mosquitto_evt_message *message, const char *topic)
{
    uint32_t length = strcmp(message->topic, topic) == 0 ? message->payloadlen : 0;
    for (uint32_t i = 0; i < length; i++)
        ((uint8_t *)message->payload)[i] ^= 0xFF;
}

static int on_message_in(int event, void *event_data, void *userdata)
{
    (void)event;
    (void)userdata;
    invert_if(event_data, "m/edited/in");
    return MOSQ_ERR_SUCCESS;
}

static int on_message_out(int event, void *event_data, void *userdata)
{
    struct mosquitto_evt_message *message = event_data;
    (void)event;
    (void)userdata;

    invert_if(message, "m/edited/out");
    static bool kicked;
    if (strcmp(message->topic, "m/kick") == 0 && !kicked) {
        kicked = true;
        mosquitto_kick_client_by_clientid(mosquitto_client_id(message->client), false);
    }
    if (strcmp(message->topic, "m/secret") == 0)
        return MOSQ_ERR_ACL_DENIED;
    if (strncmp(message->topic, "m/signed/", strlen("m/signed/")) != 0)
        return MOSQ_ERR_SUCCESS;

    const char *id = mosquitto_client_id(message->client);
    size_t id_bytes = strlen(id);
    char *payload = mosquitto_malloc(message->payloadlen + id_bytes + 1);
    if (!payload)
        return MOSQ_ERR_NOMEM;
    if (message->payloadlen > 0)
        memcpy(payload, message->payload, message->payloadlen);
    memcpy(payload + message->payloadlen, id, id_bytes + 1);
    message->payload = payload;
    message->payloadlen += id_bytes;
    return MOSQ_ERR_SUCCESS;
}

int mosquitto_plugin_init(mosquitto_plugin_id_t *identifier, void **userdata, struct mosquitto_opt *options, int count)
{
    (void)userdata;
    (void)options;
    (void)count;
    int error = mosquitto_callback_register(identifier, MOSQ_EVT_MESSAGE_IN, on_message_in, NULL, NULL);
    return error ? error : mosquitto_callback_register(identifier, MOSQ_EVT_MESSAGE_OUT, on_message_out, NULL, NULL);
}
