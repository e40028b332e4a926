#include "link/meter.h"

/* Readings come when the message should have arrived, but within these bounds. */
#define SHORTEST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE (250 * MILLISECOND)
/* The kernel counts busy time in ticks, of 4 ms on most systems. */
#define KERNEL_TICK (4 * MILLISECOND)
/* A sample spans several of TCP's flights, and outlasts its wait for one lost packet. */
#define SAMPLE_ROUND_TRIPS 4
#define SHORTEST_SAMPLE SECOND
/* RFC 6928. Only loss makes the window smaller. */
#define FIRST_WINDOW_SEGMENTS 10
/* Enough to show that the rate is back, where one flight could be a token bucket's burst. */
#define RECOVERY_BYTES 32768

/* TCP times only packets that it sent once, so chance loss does not show here. */
static bool queue_in_sight(const struct tcp_reading *tcp)
{
    return tcp->rtt > 2 * tcp->min_rtt + LINK_MARGIN;
}

static bool window_shrunk(const struct tcp_reading *tcp)
{
    return tcp->resent > 0 && tcp->window_segments < FIRST_WINDOW_SEGMENTS;
}

static struct meter_mark mark_of(const struct tcp_reading *tcp, instant_t now)
{
    return (struct meter_mark){now, tcp->delivered_bytes, tcp->busy, tcp->resent, window_shrunk(tcp)};
}

static uint64_t bytes_between(const struct meter_mark *from, const struct meter_mark *to)
{
    return to->delivered_bytes > from->delivered_bytes ? to->delivered_bytes - from->delivered_bytes : 0;
}

static duration_t time_between(const struct meter_mark *from, const struct meter_mark *to)
{
    return earlier(to->at - from->at, to->busy - from->busy + KERNEL_TICK);
}

/* Whether the transfer was slow only because it had to share the link with the site's others. */
static bool had_its_share(const struct meter *meter, const struct link_estimate *link, uint64_t bytes,
                          duration_t elapsed)
{
    return meter->most_transfers > 1 && link_transfer_is_slow(link, bytes, elapsed) &&
           !link_transfer_is_slow(link, bytes * meter->most_transfers, elapsed);
}

static void begin_sample(struct meter *meter, const struct meter_mark *from)
{
    meter->sampled = *from;
    meter->queue_seen = false;
    meter->most_transfers = 0;
}

static void sample(struct meter *meter, struct link_estimate *link, const struct meter_mark *to)
{
    uint64_t bytes = bytes_between(&meter->sampled, to);
    duration_t elapsed = time_between(&meter->sampled, to);
    /* Packets lost with no queue in sight were lost by chance, and waiting would not spare the next ones. */
    bool chance_loss = !meter->queue_seen && (to->resent != meter->sampled.resent || to->window_shrunk);

    if (chance_loss || had_its_share(meter, link, bytes, elapsed))
        link_transferred_as_usual(link, bytes, elapsed);
    else if (meter->queue_seen)
        link_transferred_steadily(link, to->at, bytes, elapsed);
    else
        link_transferred(link, to->at, bytes, elapsed);
    begin_sample(meter, to);
}

/* Whether a slow link ran at its calm rate since the last reading. A longer sample would hide that. */
static bool recovered(const struct meter *meter, const struct link_estimate *link, const struct meter_mark *mark)
{
    uint64_t bytes = bytes_between(&meter->read, mark);

    return link->transfers.slow && bytes >= RECOVERY_BYTES &&
           !link_transfer_is_slow(link, bytes, time_between(&meter->read, mark));
}

static instant_t next_reading(const struct meter *meter, const struct link_estimate *link,
                              const struct tcp_reading *tcp, instant_t now)
{
    duration_t expected = link_round_trip(link, meter->large_ends_at_byte - tcp->acked_bytes);
    duration_t pause = later(earlier(expected, LONGEST_PAUSE), SHORTEST_PAUSE);

    /* A connection that is stuck is read ever less often. */
    return now + later(pause, (now - meter->progressed_at) / 2);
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

    struct meter_mark mark = mark_of(tcp, now);
    bool arrived = tcp->acked_bytes >= meter->large_ends_at_byte;
    meter->queue_seen |= queue_in_sight(tcp);
    if (tcp->site_transfers > meter->most_transfers)
        meter->most_transfers = tcp->site_transfers;
    if (bytes_between(&meter->read, &mark) > 0)
        meter->progressed_at = now;

    if (recovered(meter, link, &mark)) {
        link_transferred_steadily(link, now, bytes_between(&meter->read, &mark), time_between(&meter->read, &mark));
        begin_sample(meter, &mark);
    } else if (arrived ||
               (meter->progressed_at == now &&
                time_between(&meter->sampled, &mark) >= later(SHORTEST_SAMPLE, SAMPLE_ROUND_TRIPS * tcp->min_rtt))) {
        sample(meter, link, &mark);
    }
    meter->read = mark;
    if (arrived) {
        meter->large_ends_at_byte = 0;
        return NEVER;
    }
    instant_t next = next_reading(meter, link, tcp, now);
    if (meter->sampled.at > meter->started_at)
        link_transfer_continues(link, next + LONGEST_PAUSE);
    return next;
}

void meter_probe_sent(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, uint32_t bytes,
                      instant_t now)
{
    link_path_rtt(link, tcp->min_rtt);
    count_losses(meter, link, tcp);
    link_probe_sent(link, now);
    link_probe_behind(link, tcp->written_bytes - tcp->acked_bytes);
    bool fits = tcp->written_bytes - tcp->acked_bytes + bytes <= tcp->window_bytes;
    meter->probe_cramped = window_shrunk(tcp) || (tcp->resent > 0 && !fits);
    meter->resent_before_probe = tcp->resent;
    count_losses(meter, link, tcp);
}

instant_t meter_start(struct meter *meter, struct link_estimate *link, const struct tcp_reading *tcp, uint32_t bytes,
                      instant_t now)
{
    meter_read(meter, link, tcp, now);
    if (!meter_running(meter)) {
        meter->sampled = meter->read = mark_of(tcp, now);
        meter->started_at = meter->progressed_at = now;
    }
    /* An earlier message may not have reached the socket yet. */
    if (meter->large_ends_at_byte < tcp->written_bytes)
        meter->large_ends_at_byte = tcp->written_bytes;
    meter_extend(meter, bytes);
    return next_reading(meter, link, tcp, now);
}
