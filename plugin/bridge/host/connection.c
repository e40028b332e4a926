#include "bridge/host/metering.h"
#include "dial/host/dial.h"
#include "session/host/socket.h"

/* A receiver that has stopped reading says so this often, well within the least timeout. */
#define HEARTBEAT_INTERVAL SECOND
/* While the sender is short of room, the subscribers' queues are looked at this often. */
#define ROOM_INTERVAL (10 * MILLISECOND)
#define ROOM_PLENTY 256
/* How often an outbox that is short of memory tries again, and one that has paused publishers looks for room. */
#define STARVED_INTERVAL (20 * MILLISECOND)
/* Each timeout in a row doubles the next, in case the link is just very slow. */
#define MAX_DOUBLINGS 4
/* What cloud services allow by default. */
#define TEST_SESSION_S 3600

/* The part of memory_budget for compression. */
#define PACKING_PART 8

static const char *const version_names[WIRE_VERSION + 1] = {[1] = "1", "2"};

/* An offer lists versions, separated by commas. Returns the highest that is spoken here, or 0. */
static int best_version(const mosquitto_property *properties, const char *wanted)
{
    int found = 0;
    for (char *value; (value = next_user_property(&properties, wanted)); mosquitto_free(value))
        for (char *rest = value, *version; (version = strsep(&rest, ", "));)
            for (int each = found + 1; each <= WIRE_VERSION; each++)
                found = strcmp(version, version_names[each]) == 0 ? each : found;
    return found;
}

static bool takes_frames(uint32_t packet_max_bytes)
{
    return packet_max_bytes == 0 || packet_max_bytes >= WIRE_PACKET_MIN_BYTES;
}

/* A CONNECT that only tests whether the offer is the trouble may reach a far end of ours, which would end the session,
 * with its backlog, when that connection is given up. */
static void keep_session_through_test(const struct bridge *bridge, const struct mosquitto *client,
                                      mosquitto_property **properties)
{
    struct mosquitto_bridge_terms terms;
    mosquitto_client_bridge_terms(client, &terms);
    if (bridge->attempt.under_way && offer_is_testing(&bridge->offers[terms.address % OFFER_ADDRESSES]) &&
        terms.session_expiry_interval == 0)
        mosquitto_property_add_int32(properties, MQTT_PROP_SESSION_EXPIRY_INTERVAL, TEST_SESSION_S);
}

void connection_hello(void *userdata, struct mosquitto *client, const mosquitto_property *received,
                      mosquitto_property **properties)
{
    struct lanes *lanes = userdata;
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    int version = best_version(received, WIRE_OFFER);
    if ((received && (!version || !ordinary_is_to_offer(lanes, mosquitto_client_id(client)))) ||
        !takes_frames(terms.maximum_packet_size) || !takes_frames(mosquitto_max_packet_size()))
        return;
    struct bridge *bridge = bridge_for(lanes, client);
    if (!bridge)
        return;
    bridge->called_at = lanes_read_clock(lanes);
    bridge->attempt.under_way &= !dial_spoiled_last_attempt(lanes, client);
    /* What a clean session was given during an attempt that failed has gone with that attempt. */
    if (!received && terms.clean_start)
        bridge_discard_all(bridge, DISCARD_SESSION_ENDED);
    bridge->accepted = NULL;
    if (!received && !ordinary_may_offer(bridge, client)) {
        keep_session_through_test(bridge, client, properties);
        return;
    }
    if (!mosquitto_property_add_string_pair(properties, MQTT_PROP_USER_PROPERTY, received ? WIRE_ACCEPT : WIRE_OFFER,
                                            received ? version_names[version] : WIRE_VERSIONS))
        bridge->accepted = client;
    /* Mosquitto's bridge asks for a lasting session but by default gives it no lifetime, so that each cut would
     * end it, with its subscriptions. */
    if (received && !terms.clean_start && terms.session_expiry_interval == 0)
        mosquitto_property_add_int32(properties, MQTT_PROP_SESSION_EXPIRY_INTERVAL,
                                     (uint32_t)(lanes->outlets->options.expiry / SECOND));
}

static int64_t keep_s_for(const struct lanes *lanes, const struct mosquitto_client_terms *terms)
{
    uint32_t session_s = terms->session_expiry_interval;
    if (terms->bridge_name)
        session_s = terms->clean_start ? 0 : UINT32_MAX;
    return session_s == UINT32_MAX ? lanes->outlets->options.expiry / SECOND : session_s;
}

void connection_begins(struct session *session, const mosquitto_property *properties)
{
    struct lanes *lanes = session->lanes;
    struct bridge *bridge = bridge_of(session->outlet);
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(session->client, &terms);
    int version = best_version(properties, terms.bridge_name ? WIRE_ACCEPT : WIRE_OFFER);
    bool agreed = bridge->accepted == session->client && version;
    bridge->accepted = NULL;
    if (terms.clean_start && !terms.bridge_name)
        bridge_discard_all(bridge, DISCARD_SESSION_ENDED);
    struct mosquitto_bridge_terms place;
    mosquitto_client_bridge_terms(session->client, &place);
    if (agreed && !terms.bridge_name && mosquitto_client_username(session->client))
        bridge_set_owner(bridge, mosquitto_client_username(session->client));
    bridge->ordinary = !agreed;
    outlet_set_terms(&bridge->outlet, !agreed && !bridge->outgoing, keep_s_for(lanes, &terms));
    subscriptions_connected(&bridge->outlet, &terms);

    bridge->outlet.keeper.outbox.online = true;
    bridge->counters.connections++;
    carriage_end(&bridge->connection.carriage);
    bridge->connection = (struct connection){
        .agreed = agreed,
        .carriage = {session, &bridge->sender, &bridge->receiver, &bridge->timer, .name = bridge_name(bridge)},
        .version = agreed ? version : 0,
        .number = journal_new_connection(lanes->scribe->journal),
        .began_at_ms = calendar_ms(),
        .address = place.address_count > 1 ? place.address : -1,
        .heard_at = lanes->now,
    };
    carriage_begin(&bridge->connection.carriage, bridge->connection.version >= 2);
    if (!agreed) {
        sender_recall(&bridge->sender);
        position_stop_restoring(&bridge->position);
        receiver_drop_partials(&bridge->receiver);
    }
    ordinary_connected(bridge);
    bridge_save(bridge);
    bridge_review_soon(bridge);
    if (!bridge->connection.offers_again)
        report_connected(bridge);
}

void connection_ends(struct session *session)
{
    struct bridge *bridge = bridge_of(session->outlet);
    if (!bridge)
        return;
    courier_disconnected(&bridge->courier);
    if (bridge->ordinary && bridge->outgoing)
        ordinary_forget_retained(bridge);
    bridge->outlet.keeper.outbox.online = false;
    bridge->offline_at = session->lanes->now;
    carriage_end(&bridge->connection.carriage);
    if (bridge->connection.hello_received)
        bridge->parted_at = lanes_read_clock(session->lanes);
    bridge->connection = (struct connection){0};
    session->rationed = false;
    packer_close(&bridge->sender.packer);
    packer_close(&bridge->receiver.packer);
    room_forget(bridge, NULL);
    if (bridge->outlet.keep_s == 0)
        bridge_discard_all(bridge, DISCARD_SESSION_ENDED);
    bridge_review_soon(bridge);
}

static void fail(struct bridge *bridge, const char *failure)
{
    if (!bridge->connection.failure)
        bridge->connection.failure = failure;
    bridge_review_soon(bridge);
}

/* NULL if this connection does not compress. */
static struct codec *codec_for(const struct bridge *bridge)
{
    struct bridges *bridges = bridge->outlet.lanes->bridges;
    bridges->packing.limit_bytes = bridges->lanes->memory->budget.budget_bytes / PACKING_PART;
    return bridge->connection.version >= 2 && bridges->options.compression != COMPRESSION_OFF ? &bridges->codec : NULL;
}

static size_t bridge_count(const struct bridge *bridge)
{
    return HASH_CNT(by_id, bridge->outlet.lanes->outlets->by_id);
}

static const char *take_hello(struct bridge *bridge, struct wire_hello hello)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(bridge->outlet.session->client, &terms);
    if (!takes_frames(terms.maximum_packet_size))
        return "its Maximum Packet Size is too small for a frame";
    if (terms.maximum_packet_size && terms.maximum_packet_size < hello.packet_max_bytes)
        hello.packet_max_bytes = terms.maximum_packet_size;
    if (position_is_rewound(&bridge->position, &hello, bridge->stream)) {
        bridge->connection.rewound = true;
        return "it has marks from another past of this journal";
    }
    bridge->connection.hello_received = true;
    bridge->connection.tells_ages = hello.wants_ages;

    uint64_t last_stream = bridge->receiver.known->stream;
    if (hello.stream != last_stream)
        position_stop_restoring(&bridge->position);
    bool lost_state = receiver_greeted(&bridge->receiver, &hello) && last_stream;
    if (bridge->connection.version < 2)
        hello.clearance = CLEAR_ALL;
    sender_greeted(&bridge->sender, &hello, bridge->stream, bridge->connection.number);
    carriage_greeted(&bridge->connection.carriage, &hello);
    packer_accept(&bridge->sender.packer, codec_for(bridge), bridge_count(bridge), hello.packing);
    if (hello.run != bridge->far_run)
        outlet_resend_retained(&bridge->outlet, bridge->far_run != 0, lost_state, hello.extended);
    bridge->far_run = hello.run;
    bridge_save(bridge);
    if (lost_state) {
        bridge->counters.resets++;
        lanes_log(MOSQ_LOG_NOTICE,
                  "The far end of bridge %s has lost its state, or is another broker, so both start afresh.",
                  bridge_name(bridge));
    }
    return NULL;
}

static const char *take_frame(struct bridge *bridge, struct span bytes)
{
    struct wire_frame frame;
    const char *error = packer_parse(&bridge->receiver.packer, bytes, &frame);
    if (error)
        return error;
    if (frame.type == WIRE_HELLO)
        return bridge->connection.hello_received ? "a second HELLO" : take_hello(bridge, frame.hello);
    if (!bridge->connection.hello_received || !bridge->connection.hello_sent)
        return "a frame comes before the HELLOs";
    if (frame.type != WIRE_ACK)
        return incoming_take(bridge, &frame);
    bridge->timeouts_in_a_row = 0;
    return sender_take_ack(&bridge->sender, &frame, bridge->outlet.lanes->now);
}

static bool hear_frame(void *context, struct span frame)
{
    struct bridge *bridge = context;
    if (bridge->connection.failure)
        return false;
    bridge->connection.heard_at = lanes_read_clock(bridge->outlet.lanes);
    fail(bridge, take_frame(bridge, frame)); /* NULL only has it reviewed. */
    mosquitto_client_wake(bridge->outlet.session->client);
    return true;
}

int connection_intercept(void *lanes, struct mosquitto *client, const struct mosquitto_base_msg *msg, uint8_t *reason)
{
    (void)lanes;
    if (strcmp(msg->topic, WIRE_TOPIC) != 0)
        return MOSQ_ERR_PLUGIN_DEFER;
    struct session *session = mosquitto_client_session(client);
    struct bridge *bridge = session ? bridge_of(session->outlet) : NULL;
    if (!bridge || !bridge->connection.agreed) {
        *reason = MQTT_RC_NOT_AUTHORIZED;
        return MOSQ_ERR_SUCCESS;
    }
    if (msg->qos > 0)
        fail(bridge, "a frame is not at QoS 0");
    hear_frame(bridge, (struct span){msg->payload, msg->payloadlen});
    return MOSQ_ERR_SUCCESS;
}

static void put_hello(struct bridge *bridge, struct wire_writer *writer)
{
    uint32_t packet_max_bytes = mosquitto_max_packet_size();
    struct wire_hello hello = {
        .run = bridge->outlet.lanes->bridges->run,
        .stream = bridge->stream,
        .connection = bridge->connection.number,
        .packet_max_bytes = packet_max_bytes ? packet_max_bytes : WIRE_PAYLOAD_MAX_BYTES,
        .room = room_for_sender(bridge),
        .extended = true,
        .takes_strands = bridge->connection.carriage.braid,
        .wants_ages = bridge->connection.address >= 0,
        .clearance = metering_ration(bridge),
        .packing = packer_offer(&bridge->receiver.packer, codec_for(bridge), bridge_count(bridge)),
    };
    receiver_greet(&bridge->receiver, &hello);
    wire_put_hello(writer, &hello);
    bridge->connection.hello_sent = true;
}

static void put_data(struct bridge *bridge, struct wire_writer *writer)
{
    struct lanes *lanes = bridge->outlet.lanes;
    struct sender *sender = &bridge->sender;
    sender->small_bytes = lanes->sched->options.rules.threshold_bytes;
    sender->fixed_batch_bytes = lanes->bridges->options.batch_bytes;
    /* While the journal cannot be written, or is full, publishers wait for the far end's acks. */
    sender->patient = bridge->connection.version >= 2 && !journal_status(lanes->scribe->journal)->error &&
                      !bridge->outlet.has_paused_publishers;
    if (!journal_connection_is_current(lanes->scribe->journal, bridge->connection.number)) {
        fail(bridge, "it has carried all the message ids that one connection may");
        return;
    }
    bool was_idle = sender_waiting_since(sender) == NEVER;
    bridge->outlet.in_use = true;
    bool sent = sender->clearance != CLEAR_NOTHING && sender_next(sender, writer, lanes_read_clock(lanes));
    bridge->outlet.in_use = false;
    outbox_prefetch(&bridge->outlet.keeper.outbox);
    sender->interrupted &= sender->clearance != CLEAR_NOTHING;
    if ((sent && was_idle) || sender->interrupted || (sender->outbox->starved && !bridge->connection.starved_at) ||
        (bridge->outlet.has_paused_publishers && !timer_is_set(&lanes->timers, &bridge->timer)))
        bridge_review_soon(bridge);
}

bool connection_send(struct session *session)
{
    struct bridge *bridge = bridge_of(session->outlet);
    if (!bridge)
        return false;
    struct connection *connection = &bridge->connection;
    instant_t now = session->lanes->now;
    struct wire_writer writer = {.start = bridge->outlet.lanes->bridges->frame};
    bool is_open = carriage_is_open(&connection->carriage);
    if (!connection->agreed)
        return is_open && ordinary_send(bridge);
    if (connection->failure)
        return false;
    metering_apply(bridge);
    if (!connection->hello_sent) {
        /* It tells the far end what it may forget, so all of that must be stored, as must this run's era. */
        if (bridge->receiver.settled == bridge->receiver.received && !bridge->restored_at &&
            journal_status(session->lanes->scribe->journal)->worked > 0)
            put_hello(bridge, &writer);
    } else if (connection->hello_received && receiver_ack_due(&bridge->receiver) <= now) {
        receiver_put_ack(&bridge->receiver, &writer, bridge->sender.frame_max_bytes, room_for_sender(bridge));
        connection->acked_at = now;
        bridge_review_soon(bridge);
    } else if (connection->hello_received && session->memory->backlog_count == 0 && !bridge->courier.copies) {
        /* What the session has from a time with an ordinary far end is older, and has gone first. */
        put_data(bridge, &writer);
        if (writer.bytes && carriage_send(&connection->carriage, &writer)) {
            session->handed_bytes += writer.bytes;
            mosquitto_client_wake(session->client); /* Mosquitto asks again only after a packet of its own. */
            return true;
        }
    }
    if (writer.bytes == 0)
        return false;
    session->handed_bytes += writer.bytes + WIRE_PACKET_OVERHEAD_BYTES;
    if (mosquitto_client_send(session->client, WIRE_TOPIC, writer.start, (uint32_t)writer.bytes, 0, NULL))
        fail(bridge, "a frame could not be sent");
    return true;
}

/* The oldest frame has not reached the far end's machine yet, but is getting there. */
static bool link_is_just_slow(struct bridge *bridge)
{
    const struct sender *sender = &bridge->sender;
    struct socket_state state;
    if (!sender->flights || !socket_read_state(mosquitto_client_socket(bridge->outlet.session->client), &state))
        return false;
    bool moved = state.acked_bytes > bridge->connection.socket_acked_bytes;
    bridge->connection.socket_acked_bytes = state.acked_bytes;
    return moved && state.outstanding_bytes + sender->flights->stamp.bytes >= sender->pacer.in_flight_bytes &&
           state.outstanding_bytes > 0;
}

/* Returns 0 if the far end has hung. */
static instant_t watch_for_silence(struct bridge *bridge)
{
    struct connection *connection = &bridge->connection;
    instant_t now = bridge->outlet.lanes->now;
    instant_t since = connection->hello_received ? sender_waiting_since(&bridge->sender) : connection->heard_at;
    if (since == NEVER)
        return NEVER;
    duration_t timeout = pacer_timeout(&bridge->sender.pacer) << bridge->timeouts_in_a_row;
    if (now < later(since, connection->heard_at) + timeout)
        return later(since, connection->heard_at) + timeout;
    if (!memory_is_paused(bridge->outlet.session) && !link_is_just_slow(bridge))
        return 0;
    connection->heard_at = now;
    return now + timeout;
}

/* Tells a sender that is short of room when there is more, and one that is not being read that this end lives. */
static instant_t keep_sender_informed(struct bridge *bridge)
{
    struct connection *connection = &bridge->connection;
    struct receiver *receiver = &bridge->receiver;
    instant_t now = bridge->outlet.lanes->now;
    room_release(bridge);
    instant_t due = bridge->holds ? now + ROOM_INTERVAL : NEVER;
    if (receiver->told.room < ROOM_PLENTY && (bridge->fullest || receiver->told.room == 0 || connection->data_at)) {
        receiver->ack_forced |= room_for_sender(bridge) > 2 * receiver->told.room;
        due = now + ROOM_INTERVAL;
    }
    if (memory_is_paused(bridge->outlet.session)) {
        receiver->ack_forced |= now >= connection->acked_at + HEARTBEAT_INTERVAL;
        due = earlier(due, now + HEARTBEAT_INTERVAL / 2);
    } else if (connection->data_at && now < connection->data_at + HEARTBEAT_INTERVAL) {
        due = earlier(due, connection->data_at + HEARTBEAT_INTERVAL);
    } else if (receiver->told.room > 0 && !bridge->holds && !receiver->ack_forced) {
        connection->data_at = 0;
        connection->published = false;
        room_forget(bridge, NULL);
    }
    return due;
}

static instant_t look_for_room(struct bridge *bridge)
{
    struct connection *connection = &bridge->connection;
    struct outbox *outbox = &bridge->outlet.keeper.outbox;
    instant_t now = bridge->outlet.lanes->now;
    outlet_resume_publishers(&bridge->outlet, bridge->outlet.session->rationed);
    if (outbox->starved && !connection->starved_at)
        connection->starved_at = now;
    if (outbox->starved && now >= connection->starved_at + STARVED_INTERVAL) {
        outbox->starved = false;
        connection->starved_at = 0;
        mosquitto_client_wake(bridge->outlet.session->client);
    }
    return outbox->starved || bridge->outlet.has_paused_publishers ? now + STARVED_INTERVAL : NEVER;
}

/* Its HELLO has named the old stream, so the new one begins with the next connection. */
static void begin_new_stream(struct bridge *bridge)
{
    bridge->stream = bridge_random();
    bridge->counters.rewinds++;
    bridge_save(bridge);
    lanes_log(MOSQ_LOG_WARNING,
              "The far end of bridge %s has had messages that this journal does not know of: it was restored or "
              "copied. The bridge reconnects and sends all that waits, so some messages may arrive twice.",
              bridge_name(bridge));
    mosquitto_client_close(bridge->outlet.session->client, MQTT_RC_ADMINISTRATIVE_ACTION, bridge->connection.failure);
}

instant_t connection_review(struct bridge *bridge)
{
    struct connection *connection = &bridge->connection;
    struct mosquitto *client = bridge->outlet.session->client;
    instant_t now = bridge->outlet.lanes->now;
    instant_t room_due = look_for_room(bridge), plain_due = ordinary_review(bridge);
    if (plain_due == 0)
        return NEVER;
    room_due = earlier(earlier(room_due, plain_due), carriage_review(&connection->carriage));
    if (connection->hello_sent && connection->hello_received)
        room_due = earlier(room_due, carriage_receive(&connection->carriage, bridge->outlet.lanes->bridges->frame,
                                                      hear_frame, bridge));
    connection->failure = connection->failure ? connection->failure : carriage_error(&connection->carriage);
    if (!connection->agreed)
        return room_due;
    if (connection->rewound) {
        begin_new_stream(bridge);
        return NEVER;
    }
    if (connection->failure) {
        bridge->counters.protocol_errors++;
        lanes_log(MOSQ_LOG_WARNING, "Closing bridge %s: %s.", bridge_name(bridge), connection->failure);
        mosquitto_client_close(client, MQTT_RC_PROTOCOL_ERROR, connection->failure);
        return NEVER;
    }
    instant_t due = watch_for_silence(bridge);
    if (due == 0) {
        bridge->counters.timeouts++;
        bridge->timeouts_in_a_row += bridge->timeouts_in_a_row < MAX_DOUBLINGS;
        lanes_log(MOSQ_LOG_WARNING, "Closing bridge %s: the far end has not answered for %.1f s.", bridge_name(bridge),
                  to_seconds(now - connection->heard_at));
        mosquitto_client_close(client, 0, NULL);
        return NEVER;
    }
    due = earlier(due, room_due);
    if (!connection->hello_sent || bridge->sender.interrupted)
        mosquitto_client_wake(client);
    if (!connection->hello_sent || !connection->hello_received)
        return due;
    due = earlier(due, keep_sender_informed(bridge));
    instant_t ack_due = receiver_ack_due(&bridge->receiver);
    if (ack_due > now)
        return earlier(due, ack_due);
    mosquitto_client_wake(client);
    return due;
}
