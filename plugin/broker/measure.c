#include "broker/measure.h"

#include <stdlib.h>

#include "broker/dispatch.h"
#include "broker/socket.h"

/* More acks than this add cost and no knowledge. */
#define SAMPLE_INTERVAL (100 * MILLISECOND)
/* A transfer this short is over before TCP's counters move, so it is measured only now and then. */
#define BRIEF_TRANSFER (5 * MILLISECOND)
#define BRIEF_TRANSFER_INTERVAL SECOND
/* A timer that fires later than this has met a stall in the broker. */
#define TIMER_SLACK (10 * MILLISECOND)

static bool read_tcp(const struct subscriber *subscriber, struct tcp_reading *tcp)
{
    struct socket_state socket;
    if (!socket_read_state(mosquitto_client_socket(subscriber->client), &socket))
        return false;
    *tcp = (struct tcp_reading){
        .written_bytes = socket.acked_bytes + socket.outstanding_bytes,
        .acked_bytes = socket.acked_bytes,
        .delivered_bytes = socket.acked_bytes + socket.sacked_bytes,
        .window_bytes = socket.window_bytes,
        .window_segments = socket.window_segments,
        .busy = socket.busy,
        .rtt = socket.round_trip,
        .min_rtt = socket.least_round_trip,
        .segments = socket.segments,
        .resent = socket.retransmits,
        .site_transfers = subscriber->pacing.site ? subscriber->pacing.site->turns.sending_count : 0,
    };
    return true;
}

static void read_meter(struct subscriber *subscriber)
{
    struct measure *measure = &subscriber->measure;
    struct tcp_reading tcp;
    measure->meter_due = read_tcp(subscriber, &tcp)
                             ? meter_read(&measure->meter, &subscriber->link, &tcp, subscriber->lanes->now)
                             : NEVER;
}

/* Whether a large message is ahead of whatever is sent now. */
static bool large_crossing(const struct subscriber *subscriber)
{
    const struct measure *measure = &subscriber->measure;
    return meter_running(&measure->meter) || (measure->last_large && link_beyond_tcp(&subscriber->link));
}

static instant_t probe_due(const struct subscriber *subscriber)
{
    struct policy_settings settings = subscriber_settings(subscriber);
    const struct prober *prober = &subscriber->measure.prober;
    instant_t now = subscriber->lanes->now;
    instant_t due =
        settings.policy->spares_probes
            ? prober_due_sparingly(prober, &subscriber->link, settings.probe_interval, large_crossing(subscriber))
            : prober_due(prober, &subscriber->link, settings.probe_interval);
    /* In a busy site a probe would only time the site's own queue. Once congested, it is needed to end the hold. */
    bool drowned = due <= now && settings.policy->spares_probes && !prober->wanted_now && !subscriber->congested &&
                   pacing_was_busy(subscriber, now);
    return drowned ? now + settings.probe_interval : due;
}

static void schedule(struct subscriber *subscriber)
{
    struct measure *measure = &subscriber->measure;
    instant_t now = subscriber->lanes->now;
    instant_t next = measure->probe_outstanding ? measure->probe_check_due : probe_due(subscriber);
    /* A probe that is due waits for the socket or the window, and either of those asks for it again. */
    if (next <= now && !measure->probe_outstanding)
        next = NEVER;
    if (subscriber->congested)
        next = earlier(next, link_stale_at(&subscriber->link, now));
    timer_set(&subscriber->lanes->timers, &measure->timer, earlier(next, measure->meter_due));
}

/* The answer may have come at any time since the last check, so that time is not held against the link. */
static void excuse_probe(struct subscriber *subscriber)
{
    link_probe_excuse(&subscriber->link, subscriber->lanes->now - subscriber->measure.probe_checked_at);
}

/* The published policies take a probe as it comes. The others leave the site's own queue to pacing. */
static bool probe_met_our_site(const struct subscriber *subscriber)
{
    return subscriber_settings(subscriber).policy->spares_probes &&
           pacing_was_busy(subscriber, subscriber->measure.probe_sent_at);
}

void measure_check_probe(struct subscriber *subscriber)
{
    struct measure *measure = &subscriber->measure;
    instant_t now = subscriber->lanes->now;
    if (!measure->probe_outstanding || now < measure->probe_check_due)
        return;
    if (probe_met_our_site(subscriber) || socket_has_unread(mosquitto_client_socket(subscriber->client)))
        excuse_probe(subscriber);
    read_meter(subscriber);
    measure->probe_checked_at = now;
    measure->probe_check_due = now + later(LINK_MARGIN, (now - measure->probe_sent_at) / 4);
}

static void timer_due(struct timer *timer)
{
    struct subscriber *subscriber = container_of(timer, struct subscriber, measure.timer);
    if (subscriber->measure.meter_due <= subscriber->lanes->now)
        read_meter(subscriber);
    subscriber_reconsider(subscriber);
    schedule(subscriber);
}

void measure_start(struct subscriber *subscriber)
{
    subscriber->measure = (struct measure){.timer.fire = timer_due, .subscriptions_changed = true, .meter_due = NEVER};
    /* A new connection may well be on another link. */
    link_init(&subscriber->link);
    link_set_threshold(&subscriber->link, subscriber_settings(subscriber).threshold_l);
    read_meter(subscriber);
}

void measure_stop(struct subscriber *subscriber)
{
    timer_cancel(&subscriber->lanes->timers, &subscriber->measure.timer);
    subscriber->measure = (struct measure){.meter_due = NEVER};
}

void measure_subscriptions_changed(struct subscriber *subscriber)
{
    subscriber->measure.subscriptions_changed = true;
}

void measure_saw_large(struct subscriber *subscriber)
{
    if (!subscriber->measure.prober.started)
        return;
    prober_saw_large(&subscriber->measure.prober, subscriber->lanes->now);
    schedule(subscriber);
}

static void start_or_stop_probing(struct subscriber *subscriber)
{
    struct lanes *lanes = subscriber->lanes;
    struct prober *prober = &subscriber->measure.prober;
    bool wanted = mosquitto_client_subscription_qos(subscriber->client, lanes->options.latency_topic) >= 1 &&
                  subscriber_limits(subscriber).window_messages > 1;
    if (wanted && !prober->started) {
        prober_start(prober, lanes->now);
        if (subscriber->queue.large)
            prober_saw_large(prober, lanes->now);
    } else if (!wanted && prober->started) {
        prober_stop(prober);
        link_probes_ended(&subscriber->link);
        subscriber_reconsider(subscriber);
    }
}

static bool write_probe(struct subscriber *subscriber, uint32_t bytes)
{
    void *payload = calloc(1, (size_t)bytes + 1);
    const char *topic = subscriber->lanes->options.latency_topic;
    bool written =
        payload && mosquitto_client_send(subscriber->client, topic, payload, bytes, 1, NULL) == MOSQ_ERR_SUCCESS;
    free(payload);
    return written;
}

/* The members of a site are often probed together, and then each probe queues behind those before it. */
static uint64_t join_site_probes(struct subscriber *subscriber, uint32_t bytes, instant_t now)
{
    struct paced_site *site = subscriber->pacing.site;
    if (!site || !subscriber_settings(subscriber).policy->spares_probes)
        return 0;
    if (now - site->probes_began_at > link_round_trip(&subscriber->link, site->probe_bytes)) {
        site->probes_began_at = now;
        site->probe_bytes = 0;
    }
    site->probe_bytes += bytes;
    return site->probe_bytes - bytes;
}

static void note_probe(struct subscriber *subscriber, uint32_t bytes)
{
    struct measure *measure = &subscriber->measure;
    struct link_estimate *link = &subscriber->link;
    instant_t now = lanes_read_clock(subscriber->lanes);
    measure->probe_outstanding = true;
    measure->probe_bytes = bytes;
    measure->probe_sent_at = measure->probe_checked_at = now;
    subscriber->counters.probes++;
    subscriber->lanes->counters.probes++;
    prober_sent(&measure->prober, now);

    struct tcp_reading tcp;
    if (read_tcp(subscriber, &tcp))
        meter_probe_sent(&measure->meter, link, &tcp, bytes, now);
    else
        link_probe_sent(link, now);
    if (measure->last_large && link_beyond_tcp(link))
        link_probe_behind(link, measure->last_large->queued.bytes);
    link_probe_behind(link, join_site_probes(subscriber, bytes, now));
    measure->probe_check_due = now + link_threshold(link, subscriber_settings(subscriber).threshold_l);
}

bool measure_send_probe(struct subscriber *subscriber, int free_slots, bool small_waiting)
{
    struct lanes *lanes = subscriber->lanes;
    struct measure *measure = &subscriber->measure;
    measure->free_slots = free_slots;
    if (measure->subscriptions_changed) {
        measure->subscriptions_changed = false;
        start_or_stop_probing(subscriber);
    }
    /* The last slot is for small messages. */
    if (!measure->prober.started || measure->probe_outstanding || free_slots < 2)
        return false;
    instant_t due = probe_due(subscriber);
    if (due > lanes->now || (small_waiting && lanes->now - due < subscriber_settings(subscriber).probe_interval) ||
        !dispatch_socket_clear(subscriber))
        return false;

    uint32_t bytes = (uint32_t)lanes->options.probe_bytes;
    if (!write_probe(subscriber, bytes)) {
        prober_stop(&measure->prober);
        link_probes_ended(&subscriber->link);
        return false;
    }
    note_probe(subscriber, bytes);
    schedule(subscriber);
    return true;
}

instant_t measure_awaited_until(const struct subscriber *subscriber, const struct policy_settings *settings)
{
    return prober_awaited_until(&subscriber->measure.prober, link_threshold(&subscriber->link, settings->threshold_l));
}

/* A round trip that includes our own queue, in the network or in the client, says nothing about the link. */
static bool nothing_ahead(const struct subscriber *subscriber)
{
    const struct measure *measure = &subscriber->measure;
    return !large_crossing(subscriber) && !measure->probe_outstanding &&
           2 * (uint64_t)measure->free_slots > subscriber_limits(subscriber).window_messages;
}

static void start_meter(struct subscriber *subscriber, uint32_t bytes)
{
    struct measure *measure = &subscriber->measure;
    instant_t now = subscriber->lanes->now;
    duration_t since_read = now - measure->meter.read.at;
    struct tcp_reading tcp;
    if (meter_running(&measure->meter) && since_read < BRIEF_TRANSFER) {
        meter_extend(&measure->meter, bytes);
        return;
    }
    if (!meter_running(&measure->meter) && since_read < BRIEF_TRANSFER_INTERVAL &&
        link_round_trip(&subscriber->link, bytes) < BRIEF_TRANSFER)
        return;
    if (read_tcp(subscriber, &tcp)) {
        measure->meter_due = meter_start(&measure->meter, &subscriber->link, &tcp, bytes, now);
        schedule(subscriber);
    }
}

static void sent_large(struct subscriber *subscriber, const struct entry *entry)
{
    struct measure *measure = &subscriber->measure;
    if (!entry->queued.needs_slot || !link_beyond_tcp(&subscriber->link)) {
        start_meter(subscriber, entry->queued.bytes);
    } else if (nothing_ahead(subscriber)) {
        measure->timed = entry;
        measure->timed_at = lanes_read_clock(subscriber->lanes);
    }
    if (entry->queued.needs_slot)
        measure->last_large = entry;
}

void measure_sent(struct subscriber *subscriber, const struct entry *entry)
{
    struct measure *measure = &subscriber->measure;
    if (entry->queued.lane == LANE_LARGE) {
        sent_large(subscriber, entry);
    } else if (entry->queued.needs_slot && !measure->timed &&
               subscriber->lanes->now - measure->timed_at >= SAMPLE_INTERVAL) {
        measure->timed_at = lanes_read_clock(subscriber->lanes);
        if (nothing_ahead(subscriber))
            measure->timed = entry;
    }
}

static void probe_acked(struct subscriber *subscriber)
{
    struct measure *measure = &subscriber->measure;
    instant_t now = lanes_read_clock(subscriber->lanes);
    measure->probe_outstanding = false;
    if (!measure->prober.started)
        return;
    if (now > measure->probe_check_due + TIMER_SLACK || probe_met_our_site(subscriber))
        excuse_probe(subscriber);
    read_meter(subscriber);
    prober_acked(&measure->prober);
    link_probe_acked(&subscriber->link, now, measure->probe_bytes, now - measure->probe_sent_at);
    if (subscriber->queue.large)
        prober_saw_large(&measure->prober, now);
}

static void timed_acked(struct subscriber *subscriber, uint32_t bytes)
{
    instant_t now = lanes_read_clock(subscriber->lanes);
    duration_t round_trip = now - subscriber->measure.timed_at;
    struct socket_state socket;
    /* The time that a late ack lay unread was the broker's. */
    if (round_trip > link_round_trip(&subscriber->link, bytes) + LINK_MARGIN / 2 &&
        socket_read_state(mosquitto_client_socket(subscriber->client), &socket))
        round_trip = later(round_trip - socket.since_heard, socket.least_round_trip);
    pacing_round_trip(subscriber, now - round_trip, now);
    if (!pacing_was_busy(subscriber, subscriber->measure.timed_at))
        link_acked(&subscriber->link, now, bytes, round_trip);
}

void measure_acked(struct subscriber *subscriber, const struct entry *entry)
{
    struct measure *measure = &subscriber->measure;
    if (!entry) {
        probe_acked(subscriber);
    } else if (entry == measure->timed) {
        timed_acked(subscriber, entry->queued.bytes);
    } else if (entry == measure->last_large && meter_running(&measure->meter)) {
        lanes_read_clock(subscriber->lanes);
        read_meter(subscriber);
    } else if (entry != measure->last_large) {
        return;
    }
    if (entry)
        measure_forget(subscriber, entry);
    subscriber_reconsider(subscriber);
    schedule(subscriber);
}

void measure_forget(struct subscriber *subscriber, const struct entry *entry)
{
    if (subscriber->measure.timed == entry)
        subscriber->measure.timed = NULL;
    if (subscriber->measure.last_large == entry)
        subscriber->measure.last_large = NULL;
}
