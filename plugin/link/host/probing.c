/* Sends a session's probes and times them: messages of their own for a client that asks, or else padded small ones. */
#include <stdlib.h>

#include "link/host/private.h"
#include "session/host/socket.h"

/* The most that a TLS record holds (RFC 8446, section 5.1). */
#define RECORD_BYTES 16384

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

static instant_t padding_ends(const struct link_part *measure)
{
    return measure->goes_by_padding && !measure->probe_outstanding
               ? padding_stale_at(&measure->padding, &measure->estimate, measure->settings.interval)
               : NEVER;
}

instant_t probing_deadline(const struct session *session)
{
    if (session->link->probe_outstanding)
        return session->link->probe_check_due;
    /* A probe that is due waits for the socket or the window, and either of those asks for it again. */
    instant_t due = probe_due(session);
    return earlier(due > session->lanes->now ? due : NEVER, padding_ends(session->link));
}

void probing_end(struct session *session)
{
    session->link->goes_by_padding = false;
    link_probes_ended(&session->link->estimate);
}

void probing_expire(struct session *session)
{
    if (padding_ends(session->link) <= session->lanes->now)
        probing_end(session);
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
    measure_read_meter(session);
    measure->probe_checked_at = now;
    measure->probe_check_due = now + later(LINK_MARGIN, (now - measure->probe_sent_at) / 4);
}

void measure_saw_large(struct session *session, uint32_t bytes)
{
    if (bytes > 0)
        padding_saw_large(&session->link->padding, bytes, session->lanes->now);
    if (!session->link->prober.started)
        return;
    prober_saw_large(&session->link->prober, session->lanes->now);
    measure_schedule(session);
}

static void start_or_stop_probing(struct session *session, bool large_waiting)
{
    struct lanes *lanes = session->lanes;
    struct prober *prober = &session->link->prober;
    bool wanted = mosquitto_client_subscription_qos(session->client, lanes->link->options.latency_topic) >= 1 &&
                  session_limits(session).window_messages > 1;
    if (wanted && !prober->started) {
        prober_start(prober, lanes->now);
        session->link->goes_by_padding = false;
        if (large_waiting)
            prober_saw_large(prober, lanes->now);
    } else if (!wanted && prober->started) {
        prober_stop(prober);
        probing_end(session);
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
    measure_revive_bbr(session);

    struct tcp_reading tcp;
    if (measure_read_tcp(session, &tcp))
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
    measure->large_waiting = large_waiting;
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
        probing_end(session);
        return false;
    }
    note_probe(session, bytes);
    measure_schedule(session);
    return true;
}

instant_t measure_awaited_until(const struct session *session)
{
    return prober_awaited_until(&session->link->prober,
                                link_threshold(&session->link->estimate, session->link->settings.threshold_l));
}

bool probing_pad(struct session *session, const struct entry *entry)
{
    struct link_part *measure = session->link;
    instant_t now = session->lanes->now;
    uint16_t bytes = (uint16_t)earlier((int64_t)session->lanes->link->options.probe_bytes, RECORD_BYTES);
    if (measure->prober.started || session->tap || !measure->settings.sparing ||
        (!measure->congested && site_was_busy(session, now)) ||
        !padding_due(&measure->padding, &measure->estimate, measure->settings.interval, bytes, measure->large_waiting,
                     now))
        return false;
    /* Where losses have left TCP short of window, padding would delay the message that carries it. */
    struct tcp_reading tcp;
    if (!measure->congested && measure_read_tcp(session, &tcp) && !meter_has_room(&tcp, bytes))
        return false;
    if (!mosquitto_client_pad(session->client, bytes))
        return false;
    padding_sent(&measure->padding, bytes, now);
    measure->padded = entry;
    measure->goes_by_padding = true;
    note_probe(session, bytes);
    measure_schedule(session);
    return true;
}

void probing_acked(struct session *session, bool large_waiting)
{
    struct link_part *measure = session->link;
    instant_t now = lanes_read_clock(session->lanes);
    measure->probe_outstanding = false;
    measure->padded = NULL;
    if (!measure->prober.started && !measure->goes_by_padding)
        return;
    if (now > measure->probe_check_due + TIMER_SLACK || probe_met_our_site(session))
        excuse_probe(session);
    measure_read_meter(session);
    prober_acked(&measure->prober);
    link_probe_acked(&session->link->estimate, now, measure->probe_bytes, now - measure->probe_sent_at);
    if (large_waiting)
        prober_saw_large(&measure->prober, now);
}
