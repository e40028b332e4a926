#include <string.h>

#include "broker/bridges.h"
#include "broker/memory.h"
#include "broker/peer.h"
#include "broker/socket.h"

/* A receiver that has stopped reading says so this often, well within the least timeout. */
#define HEARTBEAT_INTERVAL SECOND
/* While the sender is short of room, the subscribers' queues are looked at this often. */
#define ROOM_INTERVAL (10 * MILLISECOND)
#define ROOM_PLENTY 256
/* Each timeout in a row doubles the next, in case the link is just very slow. */
#define MAX_DOUBLINGS 4

/* An offer lists versions, separated by commas. */
static bool lists_our_version(const mosquitto_property *properties, const char *wanted)
{
    bool found = false;
    char *name, *value;
    for (bool skip = false;
         (properties = mosquitto_property_read_string_pair(properties, MQTT_PROP_USER_PROPERTY, &name, &value, skip));
         skip = true) {
        char *rest = name && strcmp(name, wanted) == 0 ? value : NULL;
        for (const char *version; (version = strsep(&rest, ", "));)
            found |= strcmp(version, WIRE_VERSION) == 0;
        mosquitto_free(name);
        mosquitto_free(value);
    }
    return found;
}

static bool takes_frames(uint32_t packet_max_bytes)
{
    return packet_max_bytes == 0 || packet_max_bytes >= WIRE_PACKET_MIN_BYTES;
}

static void add_property(mosquitto_property **properties, const char *name, struct peer *peer,
                         const struct mosquitto *client)
{
    if (mosquitto_property_add_string_pair(properties, MQTT_PROP_USER_PROPERTY, name, WIRE_VERSION) == MOSQ_ERR_SUCCESS)
        peer->accepted = client;
}

void peer_link_hello(void *userdata, struct mosquitto *client, const mosquitto_property *received,
                     mosquitto_property **properties)
{
    struct lanes *lanes = userdata;
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    if ((received && !lists_our_version(received, WIRE_OFFER)) || !takes_frames(terms.maximum_packet_size) ||
        !takes_frames(mosquitto_max_packet_size()))
        return;
    struct peer *peer = peer_for(lanes->bridges, mosquitto_client_id(client));
    if (!peer)
        return;
    add_property(properties, received ? WIRE_ACCEPT : WIRE_OFFER, peer, client);
    /* Mosquitto's bridge asks for a lasting session but by default gives it no lifetime, so that each cut would
     * end it, with its subscriptions. */
    if (received && !terms.clean_start && terms.session_expiry_interval == 0)
        mosquitto_property_add_int32(properties, MQTT_PROP_SESSION_EXPIRY_INTERVAL,
                                     (uint32_t)(lanes->options.bridge_expiry / SECOND));
}

static int64_t keep_s_for(const struct lanes *lanes, const struct mosquitto_client_terms *terms)
{
    uint32_t session_s = terms->session_expiry_interval;
    if (terms->bridge_name)
        session_s = terms->clean_start ? 0 : UINT32_MAX;
    return session_s == UINT32_MAX ? lanes->options.bridge_expiry / SECOND : session_s;
}

void bridges_connected(struct subscriber *subscriber, const mosquitto_property *properties)
{
    struct lanes *lanes = subscriber->lanes;
    bridges_session_new(subscriber);
    struct peer *peer = subscriber->peer;
    if (!peer)
        return;
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(subscriber->client, &terms);
    bool agreed = peer->accepted == subscriber->client &&
                  lists_our_version(properties, terms.bridge_name ? WIRE_ACCEPT : WIRE_OFFER);
    peer->accepted = NULL;
    if (terms.clean_start && !terms.bridge_name)
        peer_discard_all(peer, DISCARD_SESSION_ENDED);
    peer->outgoing = terms.bridge_name != NULL;
    peer_set_terms(peer, !agreed, keep_s_for(lanes, &terms));
    peer_session_connected(peer, &terms);

    peer->online = peer->outbox.online = true;
    peer->counters.connections++;
    peer->connection = (struct peer_connection){
        .agreed = agreed,
        .number = peer_random(),
        .known_stream = peer->receiver.stream,
        .heard_at = lanes->now,
    };
    if (!agreed) {
        sender_recall(&peer->sender);
        receiver_drop_partials(&peer->receiver);
    }
    peer_review_soon(peer);
    peer_report_connected(peer);
}

void bridges_disconnected(struct subscriber *subscriber)
{
    struct peer *peer = subscriber->peer;
    peer->online = peer->outbox.online = false;
    peer->offline_at = subscriber->lanes->now;
    peer->connection = (struct peer_connection){0};
    peer_in_unfollow(peer);
    if (peer->keep_s == 0)
        peer_discard_all(peer, DISCARD_SESSION_ENDED);
    peer_review_soon(peer);
}

static void fail(struct peer *peer, const char *failure)
{
    if (!peer->connection.failure)
        peer->connection.failure = failure;
    peer_review_soon(peer);
}

static const char *take_hello(struct peer *peer, struct wire_hello hello)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(peer->subscriber->client, &terms);
    if (!takes_frames(terms.maximum_packet_size))
        return "its Maximum Packet Size is too small for a frame";
    if (terms.maximum_packet_size && terms.maximum_packet_size < hello.packet_max_bytes)
        hello.packet_max_bytes = terms.maximum_packet_size;
    peer->connection.hello_received = true;

    bool lost_state = peer->receiver.stream && peer->receiver.stream != hello.stream;
    if (receiver_greeted(&peer->receiver, &hello))
        peer_journal_clear(peer, JOURNAL_CLEAR_MARKS);
    sender_greeted(&peer->sender, &hello, peer->stream, peer->connection.number);
    if (hello.run != peer->far_run)
        peer_retained_resend(peer, lost_state);
    peer->far_run = hello.run;
    peer_journal_save(peer);
    if (lost_state) {
        peer->counters.resets++;
        lanes_log(MOSQ_LOG_NOTICE, "The far end of bridge %s has lost its state, so both start afresh.",
                  peer_name(peer));
    }
    return NULL;
}

static const char *take_frame(struct peer *peer, struct span bytes)
{
    struct wire_frame frame;
    const char *error = wire_parse(bytes, &frame);
    if (error)
        return error;
    if (frame.type == WIRE_HELLO)
        return peer->connection.hello_received ? "a second HELLO" : take_hello(peer, frame.hello);
    if (!peer->connection.hello_received || !peer->connection.hello_sent)
        return "a frame comes before the HELLOs";
    if (frame.type != WIRE_ACK)
        return peer_in_take(peer, &frame);
    peer->timeouts_in_a_row = 0;
    return sender_take_ack(&peer->sender, &frame, peer->bridges->lanes->now);
}

int peer_link_intercept(void *lanes, struct mosquitto *client, const struct mosquitto_base_msg *msg, uint8_t *reason)
{
    if (strcmp(msg->topic, WIRE_TOPIC) != 0)
        return MOSQ_ERR_PLUGIN_DEFER;
    struct subscriber *subscriber = mosquitto_client_session(client);
    struct peer *peer = subscriber ? subscriber->peer : NULL;
    if (!peer || !peer->connection.agreed) {
        *reason = MQTT_RC_NOT_AUTHORIZED;
        return MOSQ_ERR_SUCCESS;
    }
    if (peer->connection.failure)
        return MOSQ_ERR_SUCCESS;
    peer->connection.heard_at = lanes_read_clock(lanes);
    const char *error =
        msg->qos > 0 ? "a frame is not at QoS 0" : take_frame(peer, (struct span){msg->payload, msg->payloadlen});
    if (error)
        fail(peer, error);
    peer_review_soon(peer);
    mosquitto_client_wake(client);
    return MOSQ_ERR_SUCCESS;
}

static void put_hello(struct peer *peer, struct wire_writer *writer)
{
    uint32_t packet_max_bytes = mosquitto_max_packet_size();
    struct wire_hello hello = {
        .run = peer->bridges->run,
        .stream = peer->stream,
        .connection = peer->connection.number,
        .packet_max_bytes = packet_max_bytes ? packet_max_bytes : WIRE_PAYLOAD_MAX_BYTES,
        .room = peer_in_room(peer),
        .known_stream = peer->connection.known_stream,
    };
    receiver_greet(&peer->receiver, &hello);
    wire_put_hello(writer, &hello);
    peer->connection.hello_sent = true;
}

/* What the session queued while the bridge was an ordinary one is older, and goes first. */
static bool session_is_empty(const struct subscriber *subscriber)
{
    for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
        if (subscriber->allowance.accounts[account].messages > 0)
            return false;
    }
    return true;
}

static void put_data(struct peer *peer, struct wire_writer *writer)
{
    struct lanes *lanes = peer->bridges->lanes;
    struct sender *sender = &peer->sender;
    sender->small_bytes = lanes->options.rules.threshold_bytes;
    sender->fixed_batch_bytes = lanes->options.bridge_batch_bytes;
    bool was_idle = sender_waiting_since(sender) == NEVER;
    peer->bridges->sending = peer;
    bool sent = sender_next(sender, writer, lanes_read_clock(lanes));
    peer->bridges->sending = NULL;
    outbox_prefetch(&peer->outbox);
    if ((sent && was_idle) || sender->interrupted)
        peer_review_soon(peer);
}

bool bridges_send(struct subscriber *subscriber)
{
    struct peer *peer = subscriber->peer;
    struct peer_connection *connection = &peer->connection;
    instant_t now = subscriber->lanes->now;
    struct wire_writer writer = {.start = peer->bridges->frame};
    if (!connection->agreed) {
        peer_out_hand_back(peer);
    } else if (connection->failure) {
        return false;
    } else if (!connection->hello_sent) {
        /* It tells the far end what it may forget, so all of that must be stored. */
        if (peer->receiver.settled == peer->receiver.received)
            put_hello(peer, &writer);
    } else if (connection->hello_received && receiver_ack_due(&peer->receiver) <= now) {
        receiver_put_ack(&peer->receiver, &writer, peer->sender.frame_max_bytes, peer_in_room(peer));
        connection->acked_at = now;
        peer_review_soon(peer);
    } else if (connection->hello_received && session_is_empty(subscriber)) {
        put_data(peer, &writer);
    }
    if (writer.bytes == 0)
        return false;
    if (mosquitto_client_send(subscriber->client, WIRE_TOPIC, writer.start, (uint32_t)writer.bytes, 0, NULL))
        fail(peer, "a frame could not be sent");
    return true;
}

/* The oldest frame has not reached the far end's machine yet, but is getting there. */
static bool link_is_just_slow(struct peer *peer)
{
    const struct sender *sender = &peer->sender;
    struct socket_state state;
    if (!sender->flights || !socket_read_state(mosquitto_client_socket(peer->subscriber->client), &state))
        return false;
    bool moved = state.acked_bytes > peer->connection.socket_acked_bytes;
    peer->connection.socket_acked_bytes = state.acked_bytes;
    return moved && state.outstanding_bytes + sender->flights->stamp.bytes >= sender->pacer.in_flight_bytes &&
           state.outstanding_bytes > 0;
}

/* Returns 0 if the far end has hung. */
static instant_t watch_for_silence(struct peer *peer)
{
    struct peer_connection *connection = &peer->connection;
    instant_t now = peer->bridges->lanes->now;
    instant_t since = connection->hello_received ? sender_waiting_since(&peer->sender) : connection->heard_at;
    if (since == NEVER)
        return NEVER;
    duration_t timeout = pacer_timeout(&peer->sender.pacer) << peer->timeouts_in_a_row;
    if (now < later(since, connection->heard_at) + timeout)
        return later(since, connection->heard_at) + timeout;
    if (!memory_is_paused(peer->subscriber) && !link_is_just_slow(peer))
        return 0;
    connection->heard_at = now;
    return now + timeout;
}

/* Tells a sender that is short of room when there is more, and one that is not being read that this end lives. */
static instant_t keep_sender_informed(struct peer *peer)
{
    struct peer_connection *connection = &peer->connection;
    struct receiver *receiver = &peer->receiver;
    instant_t now = peer->bridges->lanes->now;
    instant_t due = NEVER;
    if (receiver->told.room < ROOM_PLENTY && (peer->fullest || receiver->told.room == 0 || connection->data_at)) {
        receiver->ack_forced |= peer_in_room(peer) > 2 * receiver->told.room;
        due = now + ROOM_INTERVAL;
    }
    if (memory_is_paused(peer->subscriber)) {
        receiver->ack_forced |= now >= connection->acked_at + HEARTBEAT_INTERVAL;
        due = earlier(due, now + HEARTBEAT_INTERVAL / 2);
    } else if (connection->data_at && now < connection->data_at + HEARTBEAT_INTERVAL) {
        due = earlier(due, connection->data_at + HEARTBEAT_INTERVAL);
    } else if (receiver->told.room > 0) {
        connection->data_at = 0;
        connection->published = false;
        peer_in_unfollow(peer);
    }
    return due;
}

instant_t peer_link_review(struct peer *peer)
{
    struct peer_connection *connection = &peer->connection;
    struct mosquitto *client = peer->subscriber->client;
    instant_t now = peer->bridges->lanes->now;
    if (!connection->agreed) {
        mosquitto_client_wake(client);
        return NEVER;
    }
    if (connection->failure) {
        peer->counters.protocol_errors++;
        lanes_log(MOSQ_LOG_WARNING, "Closing bridge %s: %s.", peer_name(peer), connection->failure);
        mosquitto_client_close(client, MQTT_RC_PROTOCOL_ERROR, connection->failure);
        return NEVER;
    }
    instant_t due = watch_for_silence(peer);
    if (due == 0) {
        peer->counters.timeouts++;
        peer->timeouts_in_a_row += peer->timeouts_in_a_row < MAX_DOUBLINGS;
        lanes_log(MOSQ_LOG_WARNING, "Closing bridge %s: the far end has not answered for %.1f s.", peer_name(peer),
                  to_seconds(now - connection->heard_at));
        mosquitto_client_close(client, 0, NULL);
        return NEVER;
    }
    if (!connection->hello_sent || peer->sender.interrupted)
        mosquitto_client_wake(client);
    if (!connection->hello_sent || !connection->hello_received)
        return due;
    due = earlier(due, keep_sender_informed(peer));
    instant_t ack_due = receiver_ack_due(&peer->receiver);
    if (ack_due > now)
        return earlier(due, ack_due);
    mosquitto_client_wake(client);
    return due;
}
