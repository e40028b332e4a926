/* What becomes of a message once its program has run. */
#include <inttypes.h>
#include <stdio.h>

#include "program/topic.h"
#include "transform/host/transform.h"

#define LOG_INTERVAL (10 * SECOND)
/* A queue that has begun to hold a topic back has room for so many more. */
#define OUTPUTS_WHILE_HELD 128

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
    latest_failed(task);
    aside_put(intake->transforms->lanes, intake->client_id, intake->owner, task->parcel,
              intake->direction == DIRECTION_IN ? ASIDE_TRANSFORM_IN : ASIDE_TRANSFORM_OUT, text);
    if (task->rule) {
        task->rule->counters.in_messages++;
        task->rule->counters.failed_messages++;
        log_failure(task, reason);
    }
    intake_finish(task, true);
}

/* The worker has checked it, but is not trusted. */
static bool is_allowed_topic(const char *topic)
{
    size_t bytes = strlen(topic);
    return topic_can_be_set(topic, bytes) && mosquitto_validate_utf8(topic, (int)bytes) == MOSQ_ERR_SUCCESS;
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
        if (*output.topic && !is_allowed_topic(output.topic))
            return "to_topic was given a topic that cannot be published to";
        bool grown = *output.topic || output.payload_bytes > own_bytes;
        if (grown && intake->direction == DIRECTION_IN &&
            publish(intake, client, &msg, MOSQ_PUBLISH_CHECK) == MQTT_RC_PACKET_TOO_LARGE)
            return "an output is larger than max_packet_size or message_size_limit";
    }
    return NULL;
}

/* A full bridge pauses only the publisher that fills it, and an intake is one of its publishers. */
static int enqueue(struct intake *intake, struct mosquitto *client, const struct mosquitto_base_msg *msg)
{
    struct session *session = mosquitto_client_session(client);
    struct outlet *outlet = session ? session->outlet : NULL;
    bool others_paused = outlet && outlet->has_paused_publishers;
    if (outlet)
        outlet->has_paused_publishers = false;
    int error = mosquitto_client_enqueue(client, msg);
    if (outlet) {
        intake->is_paused |= outlet->has_paused_publishers;
        outlet->has_paused_publishers |= others_paused;
    } else if (session) {
        pacing_offered(&intake->transforms->relay, session, NULL);
    }
    return error;
}

static void emit_one(struct task *task, struct mosquitto *client, struct mosquitto_base_msg *msg)
{
    struct intake *intake = task->intake;
    struct transforms *transforms = intake->transforms;
    uint64_t pending_before = pending_bytes(task);
    bool denied, failed;
    transforms->emission = (struct emission){intake, task->parcel, client, .expected = true};
    if (intake->direction == DIRECTION_IN) {
        transforms->lanes->publish.relay = &transforms->relay;
        uint8_t reason = publish(intake, client, msg, task->parcel->after_id ? MOSQ_PUBLISH_WILL : 0);
        transforms->lanes->publish.relay = NULL;
        failed = reason != 0;
        denied = reason != MQTT_RC_UNSPECIFIED;
    } else {
        int error = enqueue(intake, client, msg);
        failed = error != MOSQ_ERR_SUCCESS;
        denied = error != MOSQ_ERR_NOMEM;
    }
    transforms->emission.expected = false;
    task->journaled |= pending_bytes(task) > pending_before;
    pacing_emitted(transforms);
    if (failed)
        intake_count_discards(intake, denied ? DISCARD_DENIED : DISCARD_NO_MEMORY, 1);
}

static void count_outputs(struct rule *rule, struct span outputs)
{
    rule->counters.in_messages++;
    rule->counters.dropped_messages += outputs.bytes == 0;
    for (struct output output; outputs_next(&outputs, &output);)
        rule->counters.out_messages++;
}

/* Returns false if it has set the message aside. */
static bool begin(struct task *task, struct mosquitto *client, struct mosquitto_base_msg *msg, struct span outputs)
{
    const char *fault = task->rule ? find_fault(task->intake, client, *msg, outputs, task->payload.bytes) : NULL;
    if (fault) {
        task_fail(task, fault);
        return false;
    }
    task->begun = true;
    if (task->parcel->retain)
        latest_replaced(task->intake, msg->topic);
    if (task->rule) {
        count_outputs(task->rule, outputs);
    } else {
        msg->payload = task->payload.bytes ? (void *)task->payload.at : NULL;
        msg->payloadlen = (uint32_t)task->payload.bytes;
        emit_one(task, client, msg);
    }
    return true;
}

static bool must_yield(const struct task *task, size_t count)
{
    struct transforms *transforms = task->intake->transforms;
    return (count % OUTPUTS_WHILE_HELD == 0 && task->parcel->flow->held) ||
           (count % OUTPUTS_AT_ONCE == 0 && lanes_read_clock(transforms->lanes) >= transforms->yields_at);
}

static struct span emit_some(struct task *task, struct mosquitto *client, struct mosquitto_base_msg *msg,
                             struct span outputs)
{
    const char *own_topic = msg->topic;
    struct output output;
    for (size_t count = 1; outputs_next(&outputs, &output); count++) {
        aim(msg, own_topic, &output);
        emit_one(task, client, msg);
        if (outputs.bytes > 0 && must_yield(task, count))
            return outputs;
    }
    intake_finish(task, task->journaled);
    return (struct span){0};
}

struct span task_emit(struct task *task, struct span outputs)
{
    const struct parcel *parcel = task->parcel;
    struct mosquitto *client = intake_client(task->intake);
    struct carried_message stored;
    struct mosquitto_base_msg msg = {.qos = parcel->qos, .retain = parcel->retain, .expiry_time = parcel->expires_at_s};
    struct span left = {0};
    if (parcel->expires_at_s && time(NULL) > parcel->expires_at_s) {
        task_discard(task, DISCARD_EXPIRED);
    } else if (!body_read(parcel->body, &stored) ||
               (stored.properties.bytes &&
                mosquitto_properties_unpack(stored.properties.at, (uint32_t)stored.properties.bytes,
                                            &msg.properties))) {
        task_discard(task, DISCARD_DAMAGED);
    } else {
        msg.topic = (char *)stored.topic.at;
        if (task->begun || begin(task, client, &msg, outputs))
            left = emit_some(task, client, &msg, outputs);
    }
    mosquitto_property_free_all(&msg.properties);
    return left;
}
