#include <string.h>

#include "link/host/private.h"
#include "session/host/socket.h"

/* Five to each of the estimate's windows of acks. More would add cost and no knowledge. */
#define SAMPLE_INTERVAL (100 * MILLISECOND)
/* A transfer this short is over within about one of the kernel's ticks, so it is measured only now and then. */
#define BRIEF_TRANSFER (5 * MILLISECOND)
#define BRIEF_TRANSFER_INTERVAL SECOND
/* What Mosquitto's window of 20 carries at a round trip of 100 ms. A longer path is given as much. */
#define WINDOW_MESSAGES_PER_S 200.0
/* Mosquitto's default for max_queued_messages. */
#define WIDEST_WINDOW 1000

bool measure_read_tcp(const struct session *session, struct tcp_reading *tcp)
{
    struct socket_state socket;
    if (!socket_read_state(mosquitto_client_socket(session->client), &socket))
        return false;
    *tcp = (struct tcp_reading){
        .written_bytes = socket.acked_bytes + socket.outstanding_bytes,
        .acked_bytes = socket.acked_bytes,
        .delivered_bytes = socket.acked_bytes + socket.sacked_bytes,
        .window_bytes = socket.window_bytes,
        .bytes_per_s = socket.delivery_bytes_per_s,
        .busy = socket.busy,
        .rtt = socket.round_trip,
        .min_rtt = socket.least_round_trip,
        .segments = socket.segments,
        .resent = socket.retransmits,
    };
    return true;
}

void measure_revive_bbr(struct session *session)
{
    int fd = mosquitto_client_socket(session->client);
    struct socket_state socket;
    if (!large_crossing(session) && !site_was_busy(session, session->lanes->now) &&
        strcmp(socket_algorithm(fd).name, "bbr") == 0 && socket_read_state(fd, &socket) &&
        2 * (double)socket.pacing_bytes_per_s < link_rate_bytes_per_s(&session->link->estimate))
        socket_restart_bbr(fd);
}

void measure_read_meter(struct session *session)
{
    struct link_part *measure = session->link;
    struct tcp_reading tcp;
    measure->meter_due = measure_read_tcp(session, &tcp)
                             ? meter_read(&measure->meter, &session->link->estimate, &tcp, session->lanes->now)
                             : NEVER;
}

void measure_schedule(struct session *session)
{
    struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    instant_t next = probing_deadline(session);
    if (measure->timed_check_due)
        next = earlier(next, measure->timed_check_due);
    if (session->link->congested)
        next = earlier(next, link_stale_at(&session->link->estimate, now));
    timer_set(&session->lanes->timers, &measure->timer, earlier(next, measure->meter_due));
}

/* One slow transfer counts as congestion, so a large message's time is watched for stalls of the broker. */
static void watch_timed(struct session *session)
{
    struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    if (measure->timed_check_due && now > measure->timed_check_due + TIMER_SLACK)
        measure->timed_at += now - measure->timed_check_due;
    measure->timed_check_due = now + later(LINK_MARGIN, (now - measure->timed_at) / 4);
}

static void timer_due(struct timer *timer)
{
    struct session *session = container_of(timer, struct link_part, timer)->session;
    if (session->link->meter_due <= session->lanes->now)
        measure_read_meter(session);
    if (session->link->timed_check_due && session->link->timed_check_due <= session->lanes->now)
        watch_timed(session);
    probing_expire(session);
    measure_reconsider(session);
    measure_schedule(session);
}

static void on_began(struct session *session)
{
    link_init(&session->link->estimate);
}

/* An MQTT 5 client that names no Receive Maximum takes 65,535 (section 3.1.2.11.3), where Mosquitto assumes 20. */
static void widen_window(struct session *session, const mosquitto_property *properties)
{
    double messages = fmin(WINDOW_MESSAGES_PER_S * session->link->estimate.path_s, WIDEST_WINDOW);
    if (mosquitto_client_protocol_version(session->client) == 5 &&
        !mosquitto_property_read_int16(properties, MQTT_PROP_RECEIVE_MAXIMUM, NULL, false))
        mosquitto_client_widen(session->client, (uint16_t)messages);
}

/* A new connection may well be on another link. */
static void on_connected(struct session *session, const mosquitto_property *properties)
{
    *session->link =
        (struct link_part){session, session->link->settings, .timer.fire = timer_due, .subscriptions_changed = true};
    session->link->connected_at = session->lanes->now;
    link_init(&session->link->estimate);
    measure_read_meter(session);
    widen_window(session, properties);
}

static void on_subscribes(struct session *session, const struct mosquitto_subscription *subscription, bool added)
{
    (void)subscription;
    (void)added;
    session->link->subscriptions_changed = true;
}

static void on_disconnected(struct session *session)
{
    struct link_part *measure = session->link;
    timer_cancel(&session->lanes->timers, &measure->timer);
    session->lanes->link->congested_count -= measure->congested;
    *measure = (struct link_part){session, measure->settings, .estimate = measure->estimate};
}

const struct module link_module = {
    .state = SLOT(lanes, link),
    .part = SLOT(session, link),
    .options = link_options,
    .began = on_began,
    .connected = on_connected,
    .subscribes = on_subscribes,
    .disconnected = on_disconnected,
};

bool measure_socket_clear(struct session *session)
{
    if (session->link->large_in_socket)
        mosquitto_client_await_drain(session->client);
    return !session->link->large_in_socket;
}

duration_t measure_own_queue(struct session *session)
{
    struct tcp_reading tcp;
    return measure_read_tcp(session, &tcp) ? meter_own_queue(&session->link->meter, &tcp) : 0;
}

struct link_speed measure_speed(struct session *session)
{
    struct link_part *measure = session->link;
    struct tcp_reading tcp;
    if (measure->congested)
        return (struct link_speed){0};
    if (session->lanes->now - measure->speed_read_at >= SAMPLE_INTERVAL) {
        measure->speed_read_at = session->lanes->now;
        if (measure_read_tcp(session, &tcp)) {
            link_path_rtt(&measure->estimate, tcp.min_rtt);
            rate_add(&measure->meter.rate, (struct rate_sample){tcp.bytes_per_s, SECOND});
        }
    }
    return link_speed(&measure->estimate, measure->meter.rate.top);
}

/* A round trip that includes our own queue, in the network or in the client, says nothing about the link. */
static bool nothing_ahead(const struct session *session)
{
    const struct link_part *measure = session->link;
    return !large_crossing(session) && !measure->probe_outstanding &&
           2 * (uint64_t)measure->free_slots > session_limits(session).window_messages;
}

static void start_meter(struct session *session, uint32_t bytes)
{
    struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    duration_t since_read = now - measure->meter.read_at;
    struct tcp_reading tcp;
    if (meter_running(&measure->meter) && since_read < BRIEF_TRANSFER) {
        meter_extend(&measure->meter, bytes);
        return;
    }
    if (!meter_running(&measure->meter) && since_read < BRIEF_TRANSFER_INTERVAL &&
        link_round_trip(&session->link->estimate, bytes) < BRIEF_TRANSFER)
        return;
    measure_revive_bbr(session);
    if (measure_read_tcp(session, &tcp)) {
        measure->meter_due = meter_start(&measure->meter, &session->link->estimate, &tcp, bytes, now);
        measure_schedule(session);
    }
}

static void sent_large(struct session *session, struct sent_message message, bool awaits_ack)
{
    struct link_part *measure = session->link;
    measure->large_in_socket = true;
    measure->large_sent_at = session->lanes->now;
    if (!awaits_ack || !link_beyond_tcp(&measure->estimate)) {
        start_meter(session, message.bytes);
    } else if (nothing_ahead(session)) {
        measure->timed = message;
        measure->timed_at = lanes_read_clock(session->lanes);
        measure->timed_check_due = measure->timed_at + LINK_MARGIN;
        measure_schedule(session);
    }
    if (awaits_ack)
        measure->last_large = message;
}

void measure_sent(struct session *session, struct sent_message message, enum lane lane, bool awaits_ack)
{
    struct link_part *measure = session->link;
    if (lane == LANE_LARGE) {
        sent_large(session, message, awaits_ack);
    } else if (awaits_ack && !measure->timed.entry && session->lanes->now - measure->timed_at >= SAMPLE_INTERVAL) {
        measure->timed_at = lanes_read_clock(session->lanes);
        if (nothing_ahead(session) && (message.urgent || !probing_pad(session, message.entry)))
            measure->timed = message;
    }
}

static void timed_acked(struct session *session, uint32_t bytes)
{
    instant_t now = lanes_read_clock(session->lanes);
    instant_t sent_at = session->link->timed_at;
    if (session->link->timed_check_due)
        watch_timed(session);
    duration_t round_trip = now - session->link->timed_at;
    struct socket_state socket;
    /* The time that a late ack lay unread was the broker's. */
    if (round_trip > link_round_trip(&session->link->estimate, bytes) + LINK_MARGIN / 2 &&
        socket_read_state(mosquitto_client_socket(session->client), &socket))
        round_trip = earlier(round_trip, later(now - sent_at - socket.since_heard, socket.least_round_trip));
    if (!site_was_busy(session, sent_at))
        link_acked(&session->link->estimate, now, bytes, round_trip);
}

void measure_acked(struct session *session, const struct entry *entry, bool large_waiting)
{
    struct link_part *measure = session->link;
    measure->has_acked = true;
    measure->padding.taken |= entry && entry == measure->last_large.entry;
    if (!entry || entry == measure->padded) {
        probing_acked(session, large_waiting);
    } else if (entry == measure->timed.entry) {
        timed_acked(session, measure->timed.bytes);
    } else if (entry != measure->last_large.entry) {
        return;
    } else if (meter_running(&measure->meter)) {
        lanes_read_clock(session->lanes);
        measure_read_meter(session);
    }
    measure_forget(session, entry);
    measure_reconsider(session);
    measure_schedule(session);
}

void measure_forget(struct session *session, const struct entry *entry)
{
    if (session->link->timed.entry == entry) {
        session->link->timed.entry = NULL;
        session->link->timed_check_due = 0;
    }
    if (entry && session->link->padded == entry) {
        session->link->padded = NULL;
        session->link->probe_outstanding = false;
        probing_end(session);
    }
    if (session->link->last_large.entry == entry)
        session->link->last_large.entry = NULL;
}
