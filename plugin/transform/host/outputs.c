/* What becomes of a message once its program has run. */
#include <inttypes.h>
#include <stdio.h>

#include "transform/host/transform.h"

#define LOG_INTERVAL (10 * SECOND)

static uint64_t pending_bytes(const struct task *task)
{
    return journal_status(*task->intake->keeper.journal)->pending_bytes;
}

void task_discard(struct task *task, enum discard_reason reason)
{
    intake_count_discards(task->intake, reason, 1);
    intake_finish(task, false);
}

static void log_failure(const struct task *task, const char *reason)
{
    struct rule *rule = task->rule;
    instant_t now = task->intake->transforms->lanes->now;
    struct carried_message message;
    if (now < rule->next_log_at || !body_read(task->parcel->body, &message))
        return;
    uint64_t count = rule->counters.failed_messages - rule->logged_failures;
    rule->logged_failures = rule->counters.failed_messages;
    rule->next_log_at = now + LOG_INTERVAL;
    lanes_log(MOSQ_LOG_WARNING,
              "Transform %s has set aside %" PRIu64 " message(s) of bridge %s, the latest on %.200s: %s.", rule->file,
              count, intake_party(task->intake).name, (const char *)message.topic.at, reason);
}

void task_fail(struct task *task, const char *reason)
{
    const struct intake *intake = task->intake;
    char text[ASIDE_REASON_MAX_BYTES];
    const char *slash = task->rule ? strrchr(task->rule->file, '/') : NULL;
    snprintf(text, sizeof(text), "%.100s: %s", slash ? slash + 1 : task->rule ? task->rule->file : "transform", reason);
    aside_put(intake->transforms->lanes, intake->client_id, task->parcel,
              intake->direction == DIRECTION_IN ? ASIDE_TRANSFORM_IN : ASIDE_TRANSFORM_OUT, text);
    if (task->rule) {
        task->rule->counters.in_messages++;
        task->rule->counters.failed_messages++;
        log_failure(task, reason);
    }
    intake_finish(task, true);
}

static bool is_allowed_topic(const struct intake *intake, const char *topic)
{
    size_t bytes = strlen(topic);
    return bytes <= UINT16_MAX && mosquitto_validate_utf8(topic, (int)bytes) == MOSQ_ERR_SUCCESS &&
           mosquitto_pub_topic_check(topic) == MOSQ_ERR_SUCCESS &&
           (intake->direction == DIRECTION_OUT || strncmp(topic, "$SYS/", 5) != 0);
}

static uint8_t publish(const struct intake *intake, struct mosquitto *client, struct mosquitto_base_msg *msg,
                       unsigned flags)
{
    msg->source_id = (char *)intake->client_id;
    msg->source_username = (char *)intake->username;
    msg->source_port = intake->port;
    return mosquitto_client_publish(client, msg, flags | MOSQ_PUBLISH_LOCAL);
}

static void aim(struct mosquitto_base_msg *msg, const char *own_topic, const struct output *output)
{
    msg->topic = (char *)(*output->topic ? output->topic : own_topic);
    msg->payload = (void *)output->payload;
    msg->payloadlen = output->payload_bytes;
}

/* What would stop one output, and can be mended in the program, stops them all. Returns the reason, or NULL. */
static const char *find_fault(const struct intake *intake, struct mosquitto *client, struct mosquitto_base_msg msg,
                              struct span outputs, size_t own_bytes)
{
    const char *own_topic = msg.topic;
    for (struct output output; outputs_next(&outputs, &output);) {
        aim(&msg, own_topic, &output);
        if (*output.topic && !is_allowed_topic(intake, output.topic))
            return "to_topic was given a topic that cannot be published to";
        bool grown = *output.topic || output.payload_bytes > own_bytes;
        if (grown && intake->direction == DIRECTION_IN &&
            publish(intake, client, &msg, MOSQ_PUBLISH_CHECK) == MQTT_RC_PACKET_TOO_LARGE)
            return "an output is larger than max_packet_size or message_size_limit";
    }
    return NULL;
}

static void emit_one(struct intake *intake, struct mosquitto *client, struct mosquitto_base_msg *msg)
{
    struct transforms *transforms = intake->transforms;
    struct emission *emission = &transforms->emission;
    bool denied, failed;
    emission->expected = true;
    if (intake->direction == DIRECTION_IN) {
        transforms->lanes->publish.relay = &transforms->relay;
        uint8_t reason = publish(intake, client, msg, emission->parcel->after_id ? MOSQ_PUBLISH_WILL : 0);
        transforms->lanes->publish.relay = NULL;
        failed = reason != 0;
        denied = reason != MQTT_RC_UNSPECIFIED;
    } else {
        int error = mosquitto_client_enqueue(client, msg);
        struct session *session = mosquitto_client_session(client);
        if (session && !session->outlet)
            pacing_offered(&transforms->relay, session, NULL);
        failed = error != MOSQ_ERR_SUCCESS;
        denied = error != MOSQ_ERR_NOMEM;
    }
    emission->expected = false;
    if (failed)
        intake_count_discards(intake, denied ? DISCARD_DENIED : DISCARD_NO_MEMORY, 1);
}

static size_t emit_all(struct task *task, struct mosquitto *client, struct mosquitto_base_msg *msg, struct span outputs)
{
    struct intake *intake = task->intake;
    struct rule *rule = task->rule;
    const char *own_topic = msg->topic;
    uint64_t pending_before = pending_bytes(task);
    size_t count = 0;
    intake->transforms->emission = (struct emission){.intake = intake, .parcel = task->parcel, .client = client};
    if (!rule)
        emit_one(intake, client, msg);
    for (struct output output; rule && outputs_next(&outputs, &output); count++) {
        aim(msg, own_topic, &output);
        emit_one(intake, client, msg);
    }
    if (rule) {
        rule->counters.in_messages++;
        rule->counters.out_messages += count;
        rule->counters.dropped_messages += count == 0;
    }
    intake_finish(task, pending_bytes(task) > pending_before);
    return count;
}

size_t task_emit(struct task *task, struct span outputs)
{
    struct intake *intake = task->intake;
    const struct parcel *parcel = task->parcel;
    struct mosquitto *client = intake_client(intake);
    struct carried_message stored;
    struct mosquitto_base_msg msg = {.qos = parcel->qos, .retain = parcel->retain, .expiry_time = parcel->expires_at_s};
    size_t count = 0;
    if (parcel->expires_at_s && time(NULL) > parcel->expires_at_s) {
        task_discard(task, DISCARD_EXPIRED);
    } else if (!client && intake->direction == DIRECTION_OUT) {
        task_discard(task, DISCARD_SESSION_ENDED);
    } else if (!body_read(parcel->body, &stored) ||
               (stored.properties.bytes &&
                mosquitto_properties_unpack(stored.properties.at, (uint32_t)stored.properties.bytes,
                                            &msg.properties))) {
        task_discard(task, DISCARD_DAMAGED);
    } else {
        msg.topic = (char *)stored.topic.at;
        msg.payload = task->payload.bytes ? (void *)task->payload.at : NULL;
        msg.payloadlen = (uint32_t)task->payload.bytes;
        const char *fault = find_fault(intake, client, msg, outputs, task->payload.bytes);
        if (fault)
            task_fail(task, fault);
        else
            count = emit_all(task, client, &msg, outputs);
    }
    mosquitto_property_free_all(&msg.properties);
    return count;
}
