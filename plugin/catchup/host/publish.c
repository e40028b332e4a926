/* Publishes one record of a device, as that device. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "catchup/host/catchup.h"

#define TIME_PROPERTY "lanes-time"
#define RECORD_PROPERTY "lanes-record"
#define HISTORY_DIGITS 16
#define PROPERTY_TEXT_BYTES 48
/* A store id is 10 bits of node, 31 of seconds since this, and 23 of 128 ns: see db__new_msg_id() in Mosquitto. */
#define STORE_ID_EPOCH_S 1637168273

bool catchup_check_text(struct catchup_bytes text, bool is_topic)
{
    const char *characters = (const char *)text.data;
    if (text.size == 0)
        return !is_topic;
    return mosquitto_validate_utf8(characters, (int)text.size) == MOSQ_ERR_SUCCESS &&
           (!is_topic || mosquitto_pub_topic_check2(characters, text.size) == MOSQ_ERR_SUCCESS);
}

static char *terminated(struct catchup_bytes text)
{
    return strndup(text.size ? (const char *)text.data : "", text.size);
}

static int add_property(mosquitto_property **list, const struct catchup_property *property)
{
    if (property->id == CATCHUP_PAYLOAD_FORMAT)
        return mosquitto_property_add_byte(list, property->id, property->value.data[0]);
    if (property->id == CATCHUP_CORRELATION_DATA)
        return mosquitto_property_add_binary(list, property->id, property->value.data, (uint16_t)property->value.size);

    char *name = terminated(property->name);
    char *value = terminated(property->value);
    int error = MOSQ_ERR_NOMEM;
    if (name && value && property->id == CATCHUP_USER_PROPERTY)
        error = mosquitto_property_add_string_pair(list, property->id, name, value);
    else if (name && value)
        error = mosquitto_property_add_string(list, property->id, value);
    free(name);
    free(value);
    return error;
}

static bool add_properties(mosquitto_property **list, const struct catchup_record *record, uint64_t history)
{
    char id[PROPERTY_TEXT_BYTES];
    snprintf(id, sizeof(id), "%0*" PRIx64 ":%" PRIu64, HISTORY_DIGITS, history, record->number);

    char when[PROPERTY_TEXT_BYTES];
    struct tm calendar;
    time_t seconds = (time_t)(record->time_ms / 1000);
    size_t length = strftime(when, sizeof(when), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &calendar));
    snprintf(when + length, sizeof(when) - length, ".%03uZ", (unsigned)(record->time_ms % 1000));

    int error = mosquitto_property_add_string_pair(list, MQTT_PROP_USER_PROPERTY, RECORD_PROPERTY, id);
    if (!error)
        error = mosquitto_property_add_string_pair(list, MQTT_PROP_USER_PROPERTY, TIME_PROPERTY, when);
    struct catchup_bytes rest = record->properties;
    struct catchup_property property;
    while (!error && catchup_read_property(&rest, &property))
        error = add_property(list, &property);
    return !error;
}

/* The message's number, if it is a record of this device and history. Otherwise 0. */
static uint64_t own_record_number(const struct mosquitto_base_msg *msg, const struct device *device)
{
    char *name = NULL;
    char *value = NULL;
    char *end;
    uint64_t number = 0;
    mosquitto_property_read_string_pair(msg->properties, MQTT_PROP_USER_PROPERTY, &name, &value, false);
    if (name && value && msg->source_id && strcmp(msg->source_id, device->client_id) == 0 &&
        strcmp(name, RECORD_PROPERTY) == 0 && strtoull(value, &end, 16) == device->protocol.history && *end == ':')
        number = strtoull(end + 1, NULL, 10);
    mosquitto_free(name);
    mosquitto_free(value);
    return number;
}

/* When the broker received a message. Mosquitto keeps the store id across restarts, and no other time. */
static int64_t arrival_ms(const struct mosquitto_base_msg *msg)
{
    int64_t seconds = STORE_ID_EPOCH_S + (int64_t)(msg->store_id >> 23 & 0x7FFFFFFF);
    return seconds * 1000 + (int64_t)((msg->store_id & 0x7FFFFF) << 7) / 1000000;
}

static bool retained_is_newer(const struct device *device, const char *topic, const struct catchup_record *record,
                              const struct catchup_origin *origin)
{
    const struct mosquitto_base_msg *retained = mosquitto_client_retained(device->part->session->client, topic);
    if (!retained)
        return false;
    uint64_t number = own_record_number(retained, device);
    if (number)
        return number > record->number;
    return !origin->live && arrival_ms(retained) >= (int64_t)record->time_ms - origin->clock_lead_ms;
}

static enum catchup_outcome publish(struct device *device, struct mosquitto_base_msg *msg,
                                    const struct catchup_record *record, const struct catchup_origin *origin)
{
    struct catchup *catchup = device->catchup;
    if (strncmp(msg->topic, "$lanes/", strlen("$lanes/")) == 0)
        return CATCHUP_DENIED;
    /* A live record comes whether or not its device is paused. It is asked for again when there is room. */
    if ((origin->live && memory_is_paused(device->part->session)) || !catchup_unpack_reserve_wait(catchup))
        return CATCHUP_FAILED;
    /* The flag is cleared, rather than the value merely kept here, so that brokers beyond a bridge keep theirs too. */
    msg->retain = record->retain && !retained_is_newer(device, msg->topic, record, origin);

    catchup_pace_begin(&catchup->pace, &device->source, record->number, !origin->live);
    catchup->lanes->publish.relay = &catchup->relay;
    uint8_t reason = mosquitto_client_publish(device->part->session->client, msg, 0);
    catchup->lanes->publish.relay = NULL;
    catchup_unpack_follow_journal(device);
    catchup_pace_end(&catchup->pace);

    if (reason == MQTT_RC_QUOTA_EXCEEDED || reason == MQTT_RC_UNSPECIFIED)
        return CATCHUP_FAILED;
    if (reason != MQTT_RC_SUCCESS)
        return CATCHUP_DENIED;
    device->has_published = true;
    device->part->recovered += !origin->live;
    return CATCHUP_PUBLISHED;
}

enum catchup_outcome catchup_publish(struct catchup_device *protocol, const struct catchup_record *record,
                                     const struct catchup_origin *origin)
{
    struct mosquitto_base_msg msg = {
        .topic = terminated(record->topic),
        .payload = (void *)record->payload.data,
        .payloadlen = (uint32_t)record->payload.size,
        .qos = record->qos,
    };
    enum catchup_outcome outcome = CATCHUP_FAILED;
    if (msg.topic && add_properties(&msg.properties, record, origin->history))
        outcome = publish(device_of(protocol), &msg, record, origin);
    mosquitto_property_free_all(&msg.properties);
    free(msg.topic);
    return outcome;
}
