#include "link/host/measure.h"

#include <stdlib.h>

#include "session/host/socket.h"

/* Five to each of the estimate's windows of acks. More would add cost and no knowledge. */
#define SAMPLE_INTERVAL (100 * MILLISECOND)
/* A transfer this short is over within about one of the kernel's ticks, so it is measured only now and then. */
#define BRIEF_TRANSFER (5 * MILLISECOND)
#define BRIEF_TRANSFER_INTERVAL SECOND
/* A timer that fires later than this has met a stall in the broker, which could pass for congestion. */
#define TIMER_SLACK (LINK_MARGIN / 2)

static bool read_tcp(const struct session *session, struct tcp_reading *tcp)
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

static void read_meter(struct session *session)
{
    struct link_part *measure = session->link;
    struct tcp_reading tcp;
    measure->meter_due = read_tcp(session, &tcp)
                             ? meter_read(&measure->meter, &session->link->estimate, &tcp, session->lanes->now)
                             : NEVER;
}

/* Whether a large message is ahead of whatever is sent now. */
static bool large_crossing(const struct session *session)
{
    const struct link_part *measure = session->link;
    return meter_running(&measure->meter) || (measure->last_large.entry && link_beyond_tcp(&session->link->estimate));
}

/* Whether the site's own transfers, and not the link, may have delayed what was sent at `sent_at`. */
static bool site_was_busy(const struct session *session, instant_t sent_at)
{
    return session->link->site_busy_until && *session->link->site_busy_until >= sent_at;
}

static instant_t probe_due(const struct session *session)
{
    const struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    if (!measure->settings.sparing)
        return prober_due(&measure->prober, &measure->estimate, measure->settings.interval);
    instant_t due =
        prober_due_sparingly(&measure->prober, &measure->estimate, measure->settings.interval, large_crossing(session));
    /* In a busy site a probe would only time the site's own queue. Once congested, it is needed to end the hold. */
    bool drowned = due <= now && !measure->prober.wanted_now && !measure->congested && site_was_busy(session, now);
    return drowned ? now + measure->settings.interval : due;
}

static void schedule(struct session *session)
{
    struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    instant_t next = measure->probe_outstanding ? measure->probe_check_due : probe_due(session);
    /* A probe that is due waits for the socket or the window, and either of those asks for it again. */
    if (next <= now && !measure->probe_outstanding)
        next = NEVER;
    if (measure->timed_check_due)
        next = earlier(next, measure->timed_check_due);
    if (session->link->congested)
        next = earlier(next, link_stale_at(&session->link->estimate, now));
    timer_set(&session->lanes->timers, &measure->timer, earlier(next, measure->meter_due));
}

/* The answer may have come at any time since the last check, so that time is not held against the link. */
static void excuse_probe(struct session *session)
{
    link_probe_excuse(&session->link->estimate, session->lanes->now - session->link->probe_checked_at);
}

/* The published policies take a probe as it comes. The others leave the site's own queue to pacing. */
static bool probe_met_our_site(const struct session *session)
{
    return session->link->settings.sparing && site_was_busy(session, session->link->probe_sent_at);
}

void measure_check_probe(struct session *session)
{
    struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    if (!measure->probe_outstanding || now < measure->probe_check_due)
        return;
    if (probe_met_our_site(session) || socket_has_unread(mosquitto_client_socket(session->client)))
        excuse_probe(session);
    read_meter(session);
    measure->probe_checked_at = now;
    measure->probe_check_due = now + later(LINK_MARGIN, (now - measure->probe_sent_at) / 4);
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
        read_meter(session);
    if (session->link->timed_check_due && session->link->timed_check_due <= session->lanes->now)
        watch_timed(session);
    measure_reconsider(session);
    schedule(session);
}

static void on_began(struct session *session)
{
    link_init(&session->link->estimate);
}

/* A new connection may well be on another link. */
static void on_connected(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    *session->link =
        (struct link_part){session, session->link->settings, .timer.fire = timer_due, .subscriptions_changed = true};
    session->link->connected_at = session->lanes->now;
    link_init(&session->link->estimate);
    read_meter(session);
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
    return read_tcp(session, &tcp) ? meter_own_queue(&session->link->meter, &tcp) : 0;
}

struct link_speed measure_speed(struct session *session)
{
    struct link_part *measure = session->link;
    struct tcp_reading tcp;
    if (measure->congested)
        return (struct link_speed){0};
    if (session->lanes->now - measure->speed_read_at >= SAMPLE_INTERVAL) {
        measure->speed_read_at = session->lanes->now;
        if (read_tcp(session, &tcp)) {
            link_path_rtt(&measure->estimate, tcp.min_rtt);
            rate_add(&measure->meter.rate, (struct rate_sample){tcp.bytes_per_s, SECOND});
        }
    }
    return link_speed(&measure->estimate, measure->meter.rate.top);
}

void measure_saw_large(struct session *session)
{
    if (!session->link->prober.started)
        return;
    prober_saw_large(&session->link->prober, session->lanes->now);
    schedule(session);
}

static void start_or_stop_probing(struct session *session, bool large_waiting)
{
    struct lanes *lanes = session->lanes;
    struct prober *prober = &session->link->prober;
    bool wanted = mosquitto_client_subscription_qos(session->client, lanes->link->options.latency_topic) >= 1 &&
                  session_limits(session).window_messages > 1;
    if (wanted && !prober->started) {
        prober_start(prober, lanes->now);
        if (large_waiting)
            prober_saw_large(prober, lanes->now);
    } else if (!wanted && prober->started) {
        prober_stop(prober);
        link_probes_ended(&session->link->estimate);
        measure_reconsider(session);
    }
}

static bool write_probe(struct session *session, uint32_t bytes)
{
    void *payload = calloc(1, (size_t)bytes + 1);
    const char *topic = session->lanes->link->options.latency_topic;
    uint32_t id = mosquitto_client_subscription_id(session->client, topic);
    mosquitto_property *properties = NULL;
    bool written = payload &&
                   !(id && mosquitto_property_add_varint(&properties, MQTT_PROP_SUBSCRIPTION_IDENTIFIER, id)) &&
                   mosquitto_client_send(session->client, topic, payload, bytes, 1, properties) == MOSQ_ERR_SUCCESS;
    mosquitto_property_free_all(&properties);
    free(payload);
    return written;
}

static void note_probe(struct session *session, uint32_t bytes)
{
    struct link_part *measure = session->link;
    struct link_estimate *link = &session->link->estimate;
    instant_t now = lanes_read_clock(session->lanes);
    measure->probe_outstanding = true;
    measure->probe_bytes = bytes;
    measure->probe_sent_at = measure->probe_checked_at = now;
    session->counters.probes++;
    session->lanes->counters.probes++;
    prober_sent(&measure->prober, now);

    struct tcp_reading tcp;
    if (read_tcp(session, &tcp))
        meter_probe_sent(&measure->meter, link, &tcp, bytes, now);
    else
        link_probe_sent(link, now);
    if (measure->last_large.entry && link_beyond_tcp(link))
        link_probe_behind(link, measure->last_large.bytes);
    measure->probe_check_due = now + link_threshold(link, measure->settings.threshold_l);
}

bool measure_send_probe(struct session *session, int free_slots, bool large_waiting)
{
    struct lanes *lanes = session->lanes;
    struct link_part *measure = session->link;
    measure->free_slots = free_slots;
    if (measure->subscriptions_changed) {
        measure->subscriptions_changed = false;
        start_or_stop_probing(session, large_waiting);
    }
    /* The last slot is for small messages. */
    if (!measure->prober.started || measure->probe_outstanding || free_slots < 2)
        return false;
    if (probe_due(session) > lanes->now || !measure_socket_clear(session))
        return false;

    uint32_t bytes = (uint32_t)lanes->link->options.probe_bytes;
    if (!write_probe(session, bytes)) {
        prober_stop(&measure->prober);
        link_probes_ended(&session->link->estimate);
        return false;
    }
    note_probe(session, bytes);
    schedule(session);
    return true;
}

instant_t measure_awaited_until(const struct session *session)
{
    return prober_awaited_until(&session->link->prober,
                                link_threshold(&session->link->estimate, session->link->settings.threshold_l));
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
    if (read_tcp(session, &tcp)) {
        measure->meter_due = meter_start(&measure->meter, &session->link->estimate, &tcp, bytes, now);
        schedule(session);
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
        schedule(session);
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
        if (nothing_ahead(session))
            measure->timed = message;
    }
}

static void probe_acked(struct session *session, bool large_waiting)
{
    struct link_part *measure = session->link;
    instant_t now = lanes_read_clock(session->lanes);
    measure->probe_outstanding = false;
    if (!measure->prober.started)
        return;
    if (now > measure->probe_check_due + TIMER_SLACK || probe_met_our_site(session))
        excuse_probe(session);
    read_meter(session);
    prober_acked(&measure->prober);
    link_probe_acked(&session->link->estimate, now, measure->probe_bytes, now - measure->probe_sent_at);
    if (large_waiting)
        prober_saw_large(&measure->prober, now);
}

static duration_t timed_acked(struct session *session, uint32_t bytes)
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
    return round_trip;
}

duration_t measure_acked(struct session *session, const struct entry *entry, bool large_waiting)
{
    struct link_part *measure = session->link;
    duration_t round_trip = 0;
    measure->has_acked = true;
    if (!entry) {
        probe_acked(session, large_waiting);
    } else if (entry == measure->timed.entry) {
        round_trip = timed_acked(session, measure->timed.bytes);
    } else if (entry != measure->last_large.entry) {
        return 0;
    } else if (meter_running(&measure->meter)) {
        lanes_read_clock(session->lanes);
        read_meter(session);
    }
    measure_forget(session, entry);
    measure_reconsider(session);
    schedule(session);
    return round_trip;
}

void measure_forget(struct session *session, const struct entry *entry)
{
    if (session->link->timed.entry == entry) {
        session->link->timed.entry = NULL;
        session->link->timed_check_due = 0;
    }
    if (session->link->last_large.entry == entry)
        session->link->last_large.entry = NULL;
}
