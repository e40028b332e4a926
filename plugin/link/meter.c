#include "link/meter.h"

/* Readings come when the message should have arrived, but no closer than a few kernel ticks, and four to a sample. */
#define SHORTEST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE (250 * MILLISECOND)
/* The kernel counts busy time in ticks, of 4 ms on most systems. */
#define KERNEL_TICK (4 * MILLISECOND)
/* A sample spans several of TCP's flights, and outlasts its wait for one lost packet. */
#define SAMPLE_ROUND_TRIPS 4
#define SHORTEST_SAMPLE SECOND
/* Leaves room for a rate that has risen to show itself; BBR probes with the same gain. */
#define PATH_GAIN 1.25

/* TCP times only packets that it sent once, so chance loss does not show here. */
static bool queue_in_sight(const struct tcp_reading *tcp)
{
    return tcp->rtt > 2 * tcp->min_rtt + LINK_MARGIN;
}

static struct meter_mark mark_of(const struct tcp_reading *tcp, instant_t now)
{
    return (struct meter_mark){{now, tcp->delivered_bytes}, tcp->busy, tcp->resent};
}

static void sample_if_due(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, bool arrived,
                          instant_t now)
{
    struct meter_mark mark = mark_of(tcp, now);
    struct rate_sample sample = rate_between(meter->sampled.delivered, mark.delivered);

    sample.elapsed = earlier(sample.elapsed, mark.busy - meter->sampled.busy + KERNEL_TICK);
    if (!arrived && sample.elapsed < later(SHORTEST_SAMPLE, SAMPLE_ROUND_TRIPS * tcp->min_rtt))
        return;
    /* Packets lost with no queue in sight were lost by chance, and waiting would not spare the next ones. */
    if (!meter->queue_seen && mark.resent != meter->sampled.resent)
        link_transferred_as_usual(link, sample);
    else
        link_transferred(link, now, sample);
    meter->sampled = mark;
    meter->queue_seen = false;
}

static instant_t next_reading(const struct meter *meter, const struct link_estimate *link,
                              const struct tcp_reading *tcp, instant_t now)
{
    duration_t expected = link_round_trip(link, meter->large_ends_at_byte - tcp->acked_bytes);
    duration_t pause = later(earlier(expected, LONGEST_PAUSE), SHORTEST_PAUSE);

    /* A connection that is stuck is read ever less often. */
    return now + later(pause, (now - meter->progressed.at) / 2);
}

static void count_losses(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp)
{
    if (link->probes.sent_at != NEVER && (tcp->resent != meter->resent_before_probe || meter->probe_cramped))
        link_probe_chance_loss(link, !queue_in_sight(tcp));
    bool calm = !spells_ongoing(&link->spells) && link->probes.slow_run == 0 && link->probes.sent_at == NEVER;
    /* A large message causes losses of its own, when TCP overfills the buffer. */
    if (calm || meter_running(meter)) {
        meter->segments_before_spell = tcp->segments;
        meter->resent_before_spell = tcp->resent;
    }
    link_spell_losses(link, tcp->resent - meter->resent_before_spell, tcp->segments - meter->segments_before_spell);
}

instant_t meter_read(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, instant_t now)
{
    link_path_rtt(link, tcp->min_rtt);
    count_losses(meter, link, tcp);
    if (!meter_running(meter))
        return NEVER;

    bool arrived = tcp->acked_bytes >= meter->large_ends_at_byte;
    meter->read_at = now;
    meter->queue_seen |= queue_in_sight(tcp);
    if (arrived || tcp->delivered_bytes > meter->progressed.bytes) {
        meter->progressed = (struct rate_mark){now, tcp->delivered_bytes};
        sample_if_due(meter, link, tcp, arrived, now);
    }
    if (!arrived)
        return next_reading(meter, link, tcp, now);
    meter->large_ends_at_byte = 0;
    return NEVER;
}

bool meter_has_room(const struct tcp_reading *tcp, uint32_t bytes)
{
    return tcp->written_bytes - tcp->acked_bytes + bytes <= tcp->window_bytes;
}

void meter_probe_sent(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, uint32_t bytes,
                      instant_t now)
{
    link_path_rtt(link, tcp->min_rtt);
    count_losses(meter, link, tcp);
    link_probe_sent(link, now);
    link_probe_behind(link, tcp->written_bytes - tcp->acked_bytes);
    meter->probe_cramped = tcp->resent > 0 && !meter_has_room(tcp, bytes);
    meter->resent_before_probe = tcp->resent;
    count_losses(meter, link, tcp);
}

instant_t meter_start(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, uint32_t bytes,
                      instant_t now)
{
    meter_read(meter, link, tcp, now);
    if (!meter_running(meter)) {
        meter->sampled = mark_of(tcp, now);
        meter->progressed = meter->sampled.delivered;
        meter->read_at = now;
    }
    /* An earlier message may not have reached the socket yet. */
    if (meter->large_ends_at_byte < tcp->written_bytes)
        meter->large_ends_at_byte = tcp->written_bytes;
    meter_extend(meter, bytes);
    return next_reading(meter, link, tcp, now);
}

/* By the best rate seen, so that a queue of other people's traffic, which lowers our rate, is not waited for. */
duration_t meter_own_queue(struct meter *meter, const struct tcp_reading *tcp)
{
    rate_add(&meter->rate, (struct rate_sample){tcp->bytes_per_s, SECOND});
    if (meter->rate.top == 0 || tcp->written_bytes <= tcp->delivered_bytes)
        return 0;
    double crossing_s = (double)(tcp->written_bytes - tcp->delivered_bytes) / meter->rate.top;
    duration_t beyond_path = from_seconds(crossing_s - PATH_GAIN * to_seconds(tcp->min_rtt));
    return later(0, earlier(beyond_path, tcp->rtt - tcp->min_rtt));
}
