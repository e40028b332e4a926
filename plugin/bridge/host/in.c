#include <utlist.h>

#include "bridge/host/bridge.h"

/* Until a message has shown who subscribes, a sender gets little more than Mosquitto's own window. */
#define FIRST_ROOM 32
#define AMPLE_ROOM WIRE_UNSETTLED_MAX_MESSAGES
/* For a queue with no limit: beyond this it would only move the backlog from one disk to another. */
#define UNLIMITED_QUEUE_MESSAGES 16384
#define UNLIMITED_QUEUE_BYTES (16 << 20)
/* A subscriber whose oldest message has waited longer is not keeping up, and holds nobody back. */
#define KEEPING_UP (10 * SECOND)

static uint8_t publish(struct bridge *bridge, const struct carried_message *message, unsigned flags)
{
    static char topic[UINT16_MAX + 1];
    memcpy(topic, message->topic.at, message->topic.bytes);
    topic[message->topic.bytes] = 0;
    struct mosquitto_base_msg msg = {
        .topic = topic,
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

static uint8_t on_publish(void *bridge, const struct carried_message *message)
{
    ((struct bridge *)bridge)->connection.published = true;
    return publish(bridge, message, message->will ? MOSQ_PUBLISH_WILL : 0);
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

/* A mark need not outlast the power: once it is settled, the sender forgets the message. */
static void on_marked(void *context, uint32_t flow, uint64_t id)
{
    struct bridge *bridge = context;
    struct journal_step step = {JOURNAL_MARK, .values = {bridge->outlet.number, flow, (int64_t)id}};
    if (bridge->outlet.lanes->scribe->durable)
        bridge->needed_commit = outlet_store(&bridge->outlet, step, NULL, JOURNAL_PROMPT);
}

const struct receiver_hooks bridge_receiver_hooks = {on_check, on_publish, on_allocate, on_release, on_marked};

static bool buffers_have_room(struct bridge *bridge)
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

void incoming_settle(struct bridge *bridge)
{
    struct bridges *bridges = bridge->outlet.lanes->bridges;
    struct receiver *receiver = &bridge->receiver;
    uint64_t committed = journal_status(bridges->lanes->scribe->journal)->committed;
    if (bridge->settling_prev && committed >= bridge->settling_commit) {
        receiver_settle(receiver, bridge->settling_frame, bridges->lanes->now);
        DL_DELETE2(bridges->settling, bridge, settling_prev, settling_next);
        bridge->settling_prev = NULL;
    }
    /* Live messages pay no heed to `room`, so withholding this is what pauses them in the end. */
    bool paused =
        bridge->outlet.outbox.online && bridge->connection.hello_sent && memory_is_paused(bridge->outlet.session);
    if (paused || bridge->settling_prev || receiver->settled == receiver->received)
        return;
    if (committed >= bridge->needed_commit) {
        receiver_settle(receiver, receiver->received, bridges->lanes->now);
        return;
    }
    bridge->settling_commit = bridge->needed_commit;
    bridge->settling_frame = receiver->received;
    DL_APPEND2(bridges->settling, bridge, settling_prev, settling_next);
}

/* How many more messages its queue should be given. A quarter of it is left for live ones. */
static uint64_t room_of(const struct session *session)
{
    const struct queue *queue = &session->sched->queue;
    const struct queue_entry *oldest = queue->plain ? queue->plain : queue->large;
    if (!session->online || (oldest && session->lanes->now - oldest->queued_at > KEEPING_UP))
        return AMPLE_ROOM;
    struct session_limits limits = session_limits(session);
    uint64_t most_messages = (limits.queued_messages ? limits.queued_messages : UNLIMITED_QUEUE_MESSAGES) * 3 / 4;
    uint64_t most_bytes = (limits.queued_bytes ? limits.queued_bytes : UNLIMITED_QUEUE_BYTES) * 3 / 4;
    uint64_t messages = session_waiting(session).messages;
    uint64_t bytes = session_waiting(session).bytes;
    if (messages == 0)
        return most_messages + 1;
    if (messages >= most_messages || bytes >= most_bytes)
        return 0;
    uint64_t by_bytes = (most_bytes - bytes) / (bytes / messages + 1) + 1;
    return least(by_bytes, most_messages - messages);
}

void incoming_unfollow(struct bridge *bridge)
{
    if (bridge->fullest)
        bridge->fullest->bridge->followers--;
    bridge->fullest = NULL;
}

void incoming_follow(struct relay *relay, struct session *session, const struct entry *entry)
{
    (void)entry;
    struct bridge *bridge = container_of(relay, struct bridge, relay);
    if (session == bridge->fullest || room_of(session) >= (bridge->fullest ? room_of(bridge->fullest) : AMPLE_ROOM))
        return;
    incoming_unfollow(bridge);
    bridge->fullest = session;
    session->bridge->followers++;
}

uint64_t incoming_room(struct bridge *bridge)
{
    if (memory_is_paused(bridge->outlet.session) || !buffers_have_room(bridge))
        return 0;
    if (!bridge->fullest)
        return bridge->connection.published ? AMPLE_ROOM : FIRST_ROOM;
    uint64_t room = room_of(bridge->fullest);
    /* Bridges that feed one subscriber share its room. */
    room = (room + bridge->fullest->bridge->followers - 1) / bridge->fullest->bridge->followers;
    return least(room, AMPLE_ROOM);
}
