#include <string.h>
#include <time.h>
#include <utlist.h>

#include "broker/memory.h"
#include "broker/peer.h"

/* Until a message has shown who subscribes, a sender gets little more than Mosquitto's own window. */
#define FIRST_ROOM 32
#define AMPLE_ROOM WIRE_UNSETTLED_MAX_MESSAGES
/* For a queue with no limit: beyond this it would only move the backlog from one disk to another. */
#define UNLIMITED_QUEUE_MESSAGES 16384
#define UNLIMITED_QUEUE_BYTES (16 << 20)
/* A subscriber whose oldest message has waited longer is not keeping up, and holds nobody back. */
#define KEEPING_UP (10 * SECOND)

static uint8_t publish(struct peer *peer, const struct carried_message *message, unsigned flags)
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
        if (peer->buffers[lane] && msg.payload == memory_buffer_bytes(peer->buffers[lane])) {
            memory_buffer_filled(peer->bridges->lanes, peer->buffers[lane], msg.payloadlen);
            peer->buffers[lane] = NULL;
            flags |= MOSQ_PUBLISH_TAKE_PAYLOAD;
        }
    }
    if (!reason) {
        peer->bridges->publishing = peer;
        reason = mosquitto_client_publish(peer->subscriber->client, &msg, flags);
        peer->bridges->publishing = NULL;
    }
    mosquitto_property_free_all(&msg.properties);
    if (reason == MQTT_RC_UNSPECIFIED)
        return RECEIVER_FAILED;
    if (reason) {
        peer->rejected_reason = reason;
        peer_note_topic(peer->rejected_topic, message->topic);
    }
    return reason;
}

static uint8_t on_check(void *peer, const struct carried_message *message)
{
    return publish(peer, message, MOSQ_PUBLISH_CHECK);
}

static uint8_t on_publish(void *peer, const struct carried_message *message)
{
    ((struct peer *)peer)->connection.published = true;
    return publish(peer, message, message->will ? MOSQ_PUBLISH_WILL : 0);
}

static uint8_t *on_allocate(void *context, enum flow_lane lane, size_t bytes)
{
    struct peer *peer = context;
    peer->buffers[lane] = memory_buffer_open(peer->bridges->lanes, bytes);
    if (peer->buffers[lane])
        return memory_buffer_bytes(peer->buffers[lane]);
    peer->rejected_reason = VERDICT_NO_ROOM;
    peer_note_topic(peer->rejected_topic, peer->receiver.assemblies[lane].message.topic);
    return NULL;
}

static void on_release(void *context, enum flow_lane lane)
{
    struct peer *peer = context;
    if (peer->buffers[lane])
        memory_buffer_close(peer->bridges->lanes, peer->buffers[lane]);
    peer->buffers[lane] = NULL;
}

/* A mark need not outlast the power: once it is settled, the sender forgets the message. */
static void on_marked(void *context, uint32_t flow, uint64_t id)
{
    struct peer *peer = context;
    struct journal_step step = {JOURNAL_MARK, .values = {peer->number, flow, (int64_t)id}};
    if (peer->bridges->durable)
        peer->needed_commit = peer_journal_add(peer->bridges, step, NULL, JOURNAL_PROMPT);
}

const struct receiver_hooks peer_receiver_hooks = {on_check, on_publish, on_allocate, on_release, on_marked};

static bool buffers_have_room(struct peer *peer)
{
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++) {
        if (peer->buffers[lane] && !memory_buffer_has_room(peer->bridges->lanes, peer->buffers[lane]))
            return false;
    }
    return true;
}

const char *peer_in_take(struct peer *peer, const struct wire_frame *frame)
{
    struct lanes *lanes = peer->bridges->lanes;
    peer->connection.data_at = lanes->now;
    if (frame->type == WIRE_SLICE && peer->buffers[frame->lane]) {
        /* A sender that is told to wait has at most a window under way. */
        bool wanted = memory_buffer_has_room(lanes, peer->buffers[frame->lane]);
        peer->connection.unwanted_bytes = wanted ? 0 : peer->connection.unwanted_bytes + frame->slice.bytes;
        if (peer->connection.unwanted_bytes > 2 * PACER_WINDOW_MAX_BYTES)
            return "it goes on sending with no room left";
    }
    const char *error = receiver_take(&peer->receiver, frame, lanes->now);
    if (frame->type == WIRE_SLICE && peer->buffers[frame->lane])
        memory_buffer_filled(lanes, peer->buffers[frame->lane], peer->receiver.assemblies[frame->lane].position.offset);
    return error;
}

void peer_in_settle(struct peer *peer)
{
    struct bridges *bridges = peer->bridges;
    struct receiver *receiver = &peer->receiver;
    uint64_t committed = journal_status(bridges->journal)->committed;
    if (peer->settling_prev && committed >= peer->settling_commit) {
        receiver_settle(receiver, peer->settling_frame, bridges->lanes->now);
        DL_DELETE2(bridges->settling, peer, settling_prev, settling_next);
        peer->settling_prev = NULL;
    }
    /* Live messages pay no heed to `room`, so withholding this is what pauses them in the end. */
    bool paused = peer->online && peer->connection.hello_sent && memory_is_paused(peer->subscriber);
    if (paused || peer->settling_prev || receiver->settled == receiver->received)
        return;
    if (committed >= peer->needed_commit) {
        receiver_settle(receiver, receiver->received, bridges->lanes->now);
        return;
    }
    peer->settling_commit = peer->needed_commit;
    peer->settling_frame = receiver->received;
    DL_APPEND2(bridges->settling, peer, settling_prev, settling_next);
}

/* How many more messages its queue should be given. A quarter of it is left for live ones. */
static uint64_t room_of(const struct subscriber *subscriber)
{
    const struct queue *queue = &subscriber->queue;
    const struct queue_entry *oldest = queue->plain ? queue->plain : queue->large;
    if (!subscriber->online || (oldest && subscriber->lanes->now - oldest->queued_at > KEEPING_UP))
        return AMPLE_ROOM;
    struct session_limits limits = subscriber_limits(subscriber);
    uint64_t most_messages = (limits.queued_messages ? limits.queued_messages : UNLIMITED_QUEUE_MESSAGES) * 3 / 4;
    uint64_t most_bytes = (limits.queued_bytes ? limits.queued_bytes : UNLIMITED_QUEUE_BYTES) * 3 / 4;
    uint64_t messages = queue->load[LANE_SMALL].messages + queue->load[LANE_LARGE].messages;
    uint64_t bytes = queue->load[LANE_SMALL].bytes + queue->load[LANE_LARGE].bytes;
    if (messages == 0)
        return most_messages + 1;
    if (messages >= most_messages || bytes >= most_bytes)
        return 0;
    uint64_t by_bytes = (most_bytes - bytes) / (bytes / messages + 1) + 1;
    return by_bytes < most_messages - messages ? by_bytes : most_messages - messages;
}

void peer_in_unfollow(struct peer *peer)
{
    if (peer->fullest)
        peer->fullest->following_peers--;
    peer->fullest = NULL;
}

void peer_in_follow(struct peer *peer, struct subscriber *subscriber)
{
    if (subscriber == peer->fullest || room_of(subscriber) >= (peer->fullest ? room_of(peer->fullest) : AMPLE_ROOM))
        return;
    peer_in_unfollow(peer);
    peer->fullest = subscriber;
    subscriber->following_peers++;
}

uint64_t peer_in_room(struct peer *peer)
{
    if (memory_is_paused(peer->subscriber) || !buffers_have_room(peer))
        return 0;
    if (!peer->fullest)
        return peer->connection.published ? AMPLE_ROOM : FIRST_ROOM;
    uint64_t room = room_of(peer->fullest);
    /* Bridges that feed one subscriber share its room. */
    room = (room + peer->fullest->following_peers - 1) / peer->fullest->following_peers;
    return room < AMPLE_ROOM ? room : AMPLE_ROOM;
}
