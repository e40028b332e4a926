#include <utlist.h>

#include "bridge/host/bridge.h"

/* Half a message is read back for this long at most, and memory is looked at this often meanwhile. */
#define RESTORE_PATIENCE (30 * SECOND)
#define RESTORE_INTERVAL (2 * MILLISECOND)

static const char *topic_of(const struct carried_message *message)
{
    static char topic[UINT16_MAX + 1];
    memcpy(topic, message->topic.at, message->topic.bytes);
    topic[message->topic.bytes] = 0;
    return topic;
}

static uint8_t publish(struct bridge *bridge, const struct carried_message *message, unsigned flags)
{
    const char *topic = topic_of(message);
    struct mosquitto_base_msg msg = {
        .topic = (char *)topic,
        .payload = (void *)message->payload.at,
        .payloadlen = (uint32_t)message->payload.bytes,
        .qos = message->qos,
        .retain = message->retain,
        .expiry_time = message->expiry_s ? time(NULL) + message->expiry_s : 0,
    };
    uint8_t reason = 0;
    if (strlen(topic) != message->topic.bytes)
        reason = MQTT_RC_TOPIC_NAME_INVALID;
    else if (message->properties.bytes &&
             mosquitto_properties_unpack(message->properties.at, (uint32_t)message->properties.bytes, &msg.properties))
        reason = MQTT_RC_MALFORMED_PACKET;

    /* A sliced payload is handed over as it lies. */
    for (enum flow_lane lane = 0; lane < FLOW_LANES && !reason && !(flags & MOSQ_PUBLISH_CHECK); lane++) {
        if (bridge->buffers[lane] && msg.payload == bridge->buffers[lane]->bytes) {
            buffer_set_filled(bridge->outlet.lanes->memory->spool, bridge->buffers[lane], msg.payloadlen);
            bridge->buffers[lane] = NULL;
            flags |= MOSQ_PUBLISH_TAKE_PAYLOAD;
        }
    }
    if (!reason) {
        bridge->outlet.lanes->publish.relay = &bridge->relay;
        reason = mosquitto_client_publish(bridge->outlet.session->client, &msg, flags);
        bridge->outlet.lanes->publish.relay = NULL;
    }
    mosquitto_property_free_all(&msg.properties);
    if (reason == MQTT_RC_UNSPECIFIED)
        return RECEIVER_FAILED;
    if (reason) {
        bridge->rejected_reason = reason;
        report_note_topic(bridge->rejected_topic, message->topic);
    }
    return reason;
}

static uint8_t on_check(void *bridge, const struct carried_message *message)
{
    return publish(bridge, message, MOSQ_PUBLISH_CHECK);
}

static bool is_retained_here(const struct bridge *bridge, const struct carried_message *message)
{
    return mosquitto_client_retained(bridge->outlet.session->client, topic_of(message));
}

/* What a far end took after this bridge had left the last one is no copy of something from there. */
static bool is_echo(struct bridge *bridge, const struct carried_message *message)
{
    instant_t taken_at = bridge->called_at - message->age_ms * MILLISECOND;
    struct hearing hearing = {bridge->receiver.known->stream, bridge->connection.address, bridge->outlet.lanes->now,
                              message->age_ms && taken_at <= bridge->parted_at ? taken_at : NEVER};
    return echoes_hear(&bridge->echoes, bridge->receiver.purse, message, &hearing);
}

static uint8_t on_publish(void *context, const struct carried_message *message)
{
    struct bridge *bridge = context;
    struct connection *connection = &bridge->connection;
    struct session *session = bridge->outlet.session;
    const struct memory *memory = session->lanes->memory;
    /* It is a publisher like any other: if it goes on while it is paused, it is no longer read from. */
    pressure_hear(&session->memory->pressure, PRESSURE_PUBLISHES);
    if (memory_is_paused(session) && memory_used(memory) >= memory->budget.last_bytes)
        return RECEIVER_FAILED;
    if (message->restores && is_retained_here(bridge, message))
        return VERDICT_DUPLICATE;
    if (connection->address >= 0 && is_echo(bridge, message))
        return VERDICT_DUPLICATE;
    connection->published = bridge->has_unsettled_messages = true;
    connection->flow = message->flow;
    return publish(bridge, message, message->will ? MOSQ_PUBLISH_WILL : 0);
}

/* Its mark has outlasted a restart that its retained value has not. Those after it may be newer values. */
static bool on_misses(void *context, const struct carried_message *message)
{
    struct bridge *bridge = context;
    if (!message->retain)
        return false;
    bridge->connection.republishing |= message->payload.bytes > 0 && !is_retained_here(bridge, message);
    return bridge->connection.republishing;
}

static uint8_t *on_allocate(void *context, enum flow_lane lane, size_t bytes)
{
    struct bridge *bridge = context;
    bridge->buffers[lane] = memory_buffer_open(bridge->outlet.lanes->memory, bytes);
    if (bridge->buffers[lane])
        return bridge->buffers[lane]->bytes;
    bridge->rejected_reason = VERDICT_NO_ROOM;
    report_note_topic(bridge->rejected_topic, bridge->receiver.assemblies[lane].message.topic);
    return NULL;
}

static void on_release(void *context, enum flow_lane lane)
{
    struct bridge *bridge = context;
    if (bridge->buffers[lane])
        buffer_close(bridge->outlet.lanes->memory->spool, bridge->buffers[lane]);
    bridge->buffers[lane] = NULL;
}

static void on_marked(void *context, uint32_t flow, uint64_t id)
{
    struct bridge *bridge = context;
    struct scribe *scribe = bridge->outlet.lanes->scribe;
    if (!scribe->durable || !scribe_can_index(scribe, true))
        return;
    position_store_mark(&bridge->position, flow, id);
    bridge->needed_work = journal_status(scribe->journal)->gathering;
}

static void on_forgot(void *bridge, uint64_t stream)
{
    keeper_clear_facts(&((struct bridge *)bridge)->outlet.keeper, JOURNAL_MARK_FACT, stream);
}

const struct receiver_hooks bridge_receiver_hooks = {on_check,  on_publish, on_allocate, on_release,
                                                     on_marked, on_forgot,  on_misses};

bool incoming_buffers_have_room(struct bridge *bridge)
{
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++) {
        if (bridge->buffers[lane] && !memory_buffer_has_room(bridge->outlet.lanes->memory, bridge->buffers[lane]))
            return false;
    }
    return true;
}

const char *incoming_take(struct bridge *bridge, const struct wire_frame *frame)
{
    struct lanes *lanes = bridge->outlet.lanes;
    bridge->connection.data_at = lanes->now;
    if (frame->type == WIRE_SLICE && bridge->buffers[frame->lane]) {
        /* A sender that is told to wait has at most a window under way. */
        bool wanted = memory_buffer_has_room(lanes->memory, bridge->buffers[frame->lane]);
        bridge->connection.unwanted_bytes = wanted ? 0 : bridge->connection.unwanted_bytes + frame->slice.bytes;
        if (bridge->connection.unwanted_bytes > 2 * PACER_WINDOW_MAX_BYTES)
            return "it goes on sending with no room left";
    }
    const char *error = receiver_take(&bridge->receiver, frame, lanes->now);
    if (frame->type == WIRE_SLICE && bridge->buffers[frame->lane])
        buffer_set_filled(lanes->memory->spool, bridge->buffers[frame->lane],
                          bridge->receiver.assemblies[frame->lane].position.offset);
    return error;
}

/* A frame is settled once its marks are stored, and what it gave to further bridges is in their journal. */
static void settle(struct bridge *bridge)
{
    struct bridges *bridges = bridge->outlet.lanes->bridges;
    struct receiver *receiver = &bridge->receiver;
    struct session *session = bridge->outlet.session;
    const struct journal_status *status = journal_status(bridges->lanes->scribe->journal);
    uint64_t committed = session ? acks_commit_of(session) : status->committed;
    if (bridge->settling_prev && status->worked >= bridge->settling_work && committed >= bridge->settling_commit) {
        receiver_settle(receiver, bridge->settling_frame, bridges->lanes->now);
        DL_DELETE2(bridges->settling, bridge, settling_prev, settling_next);
        bridge->settling_prev = NULL;
    }
    /* Live messages pay no heed to `room`, so withholding this is what pauses them in the end. */
    bool paused = bridge->outlet.keeper.outbox.online && bridge->connection.hello_sent && memory_is_paused(session);
    if (paused || bridge->settling_prev || receiver->settled == receiver->received)
        return;
    bridge->has_unsettled_messages = false;
    bridge->settling_work = bridge->needed_work;
    bridge->settling_commit = session ? session->memory->awaited_commit : bridges->lanes->outlets->synced_commit;
    bridge->settling_frame = receiver->received;
    if (status->worked >= bridge->settling_work && committed >= bridge->settling_commit)
        receiver_settle(receiver, receiver->received, bridges->lanes->now);
    else
        DL_APPEND2(bridges->settling, bridge, settling_prev, settling_next);
}

static instant_t restore_parts(struct bridge *bridge)
{
    struct lanes *lanes = bridge->outlet.lanes;
    if (!bridge->restored_at)
        return NEVER;
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
        if (bridge->buffers[lane])
            buffer_set_filled(lanes->memory->spool, bridge->buffers[lane],
                              bridge->receiver.assemblies[lane].position.offset);
    if (lanes->now < bridge->restored_at + RESTORE_PATIENCE &&
        position_restore_parts(&bridge->position, incoming_buffers_have_room(bridge)))
        return lanes->now + RESTORE_INTERVAL;
    position_stop_restoring(&bridge->position);
    bridge->restored_at = 0;
    return NEVER;
}

instant_t incoming_review(struct bridge *bridge)
{
    struct scribe *scribe = bridge->outlet.lanes->scribe;
    instant_t due = restore_parts(bridge), kept_at = NEVER;
    if (scribe->durable) {
        uint64_t pending_bytes = journal_status(scribe->journal)->pending_bytes;
        bool room = outlet_has_room(&bridge->outlet, PACER_WINDOW_MAX_BYTES / 32) &&
                    !journal_status(scribe->journal)->error && !scribe_lags(scribe);
        kept_at = position_keep_parts(&bridge->position, room, scribe->lanes->now);
        if (journal_status(scribe->journal)->pending_bytes > pending_bytes)
            bridge->needed_work = journal_status(scribe->journal)->gathering;
    }
    /* Slices alone give the sender nothing to forget, so they are settled when they are stored. */
    if (kept_at == NEVER || bridge->has_unsettled_messages || bridge->settling_prev)
        settle(bridge);
    return earlier(due, kept_at);
}
