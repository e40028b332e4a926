#include "sim/tcp.h"

#include "sim/random.h"

#include <math.h>

/* Ethernet, IPv4 and TCP with timestamps. */
#define SEGMENT_BYTES 1448
#define HEADER_BYTES 52
#define FIRST_WINDOW 10
#define SMALLEST_WINDOW 2
#define SHORTEST_TIMEOUT (200 * MILLISECOND)
#define CUBIC_BETA 0.7
#define CUBIC_C 0.4
#define RENO_FRIENDLY_GAIN (3 * (1 - CUBIC_BETA) / (1 + CUBIC_BETA))

void tcp_init(struct tcp *tcp, const struct setting *setting, uint64_t seed, instant_t now)
{
    /* The handshake has measured the round trip. */
    duration_t rtt = from_seconds(2 * setting->delay_s);

    *tcp = (struct tcp){.setting = setting,
                        .random = seed,
                        .reading = {.rtt = rtt, .min_rtt = rtt},
                        .window = FIRST_WINDOW,
                        .slow_start_limit = TCP_WINDOW,
                        .now = now,
                        .last_sent_at = now,
                        .link_free_at_s = to_seconds(now),
                        .reduced_at = now - 1};
}

/* Whether the link is dipping at `at_s`, and until when that stays as it is. */
static bool dipping(const struct setting *setting, double at_s, double *until_s)
{
    double began_s = setting->dip_start_s;

    if (setting->dip_every_s > 0 && at_s > began_s)
        began_s += floor((at_s - began_s) / setting->dip_every_s) * setting->dip_every_s;
    bool inside = at_s >= began_s && at_s < began_s + setting->dip_length_s;
    if (inside)
        *until_s = began_s + setting->dip_length_s;
    else if (at_s < began_s)
        *until_s = began_s;
    else
        *until_s = setting->dip_every_s > 0 ? began_s + setting->dip_every_s : INFINITY;
    /* Rounding must not leave a caller standing at an edge. */
    *until_s = fmax(*until_s, nextafter(at_s, INFINITY));
    return inside;
}

static double bytes_per_s(const struct setting *setting, double at_s, double *until_s)
{
    return (dipping(setting, at_s, until_s) ? setting->dip_rate_bit_s : setting->rate_bit_s) / 8;
}

/* When the bottleneck has passed on so many bytes, starting at `at_s`. */
static double drained_at_s(const struct setting *setting, double at_s, double bytes)
{
    for (;;) {
        double until_s;
        double rate = bytes_per_s(setting, at_s, &until_s);
        if (at_s + bytes / rate <= until_s)
            return at_s + bytes / rate;
        bytes -= (until_s - at_s) * rate;
        at_s = until_s;
    }
}

static uint64_t in_flight(const struct tcp *tcp)
{
    return tcp->next_flight - tcp->first_flight;
}

static void send_segment(struct tcp *tcp, uint64_t segment)
{
    const struct setting *setting = tcp->setting;
    double now_s = to_seconds(tcp->now), until_s;
    double leaves_s = drained_at_s(setting, fmax(now_s, tcp->link_free_at_s),
                                   tcp->segments[segment % TCP_WINDOW].bytes + HEADER_BYTES);
    bool overflows = leaves_s > drained_at_s(setting, now_s, setting->buffer_bytes);
    bool in_dip = dipping(setting, leaves_s, &until_s);
    double added_s = in_dip ? setting->dip_delay_s : 0;
    double loss = in_dip ? fmax(setting->loss, setting->dip_loss) : setting->loss;

    if (!overflows)
        tcp->link_free_at_s = leaves_s;
    tcp->flights[tcp->next_flight++ % TCP_WINDOW] =
        (struct flight){.segment = segment,
                        .sent_at = tcp->now,
                        .known_at = from_seconds(leaves_s + added_s + 2 * setting->delay_s),
                        .lost = overflows || random_unit(&tcp->random) < loss};
    tcp->last_sent_at = tcp->now;
    tcp->reading.segments++;
}

static void send_what_fits(struct tcp *tcp)
{
    while ((double)in_flight(tcp) + 1 <= tcp->window) {
        if (tcp->first_resend < tcp->next_resend) {
            tcp->reading.resent++;
            send_segment(tcp, tcp->resends[tcp->first_resend++ % TCP_WINDOW]);
        } else if (tcp->unsent_bytes > 0 && tcp->next_segment - tcp->first_segment < TCP_WINDOW) {
            uint32_t bytes = tcp->unsent_bytes < SEGMENT_BYTES ? (uint32_t)tcp->unsent_bytes : SEGMENT_BYTES;
            tcp->segments[tcp->next_segment % TCP_WINDOW] = (struct segment){.bytes = bytes};
            tcp->unsent_bytes -= bytes;
            send_segment(tcp, tcp->next_segment++);
        } else {
            return;
        }
    }
}

void tcp_write(struct tcp *tcp, uint64_t bytes)
{
    duration_t timeouts = (tcp->now - tcp->last_sent_at) / (tcp->reading.rtt + SHORTEST_TIMEOUT);

    /* RFC 2861: the window halves for each timeout spent idle. */
    if (in_flight(tcp) == 0 && timeouts > 0 && tcp->window > FIRST_WINDOW) {
        tcp->slow_start_limit = fmax(tcp->slow_start_limit, tcp->window * 3 / 4);
        tcp->window = fmax(tcp->window * exp2(-(double)timeouts), FIRST_WINDOW);
    }
    tcp->reading.written_bytes += bytes;
    tcp->unsent_bytes += bytes;
    send_what_fits(tcp);
}

instant_t tcp_next_event(const struct tcp *tcp)
{
    if (in_flight(tcp) == 0)
        return NEVER;
    const struct flight *flight = &tcp->flights[tcp->first_flight % TCP_WINDOW];
    /* With no later packet to reveal it, a loss takes a tail probe to find (RFC 8985). */
    return later(tcp->now, flight->known_at + (flight->lost && in_flight(tcp) == 1 ? tcp->reading.rtt : 0));
}

static void widen(struct tcp *tcp)
{
    /* Only a window that is in use grows. */
    if (tcp->unsent_bytes == 0 && 2 * (double)in_flight(tcp) < tcp->window)
        return;
    double step = 1;
    if (tcp->window >= tcp->slow_start_limit) {
        double plateau_s = cbrt(tcp->window_at_loss * (1 - CUBIC_BETA) / CUBIC_C);
        double target = tcp->window_at_loss + CUBIC_C * pow(to_seconds(tcp->now - tcp->reduced_at) - plateau_s, 3);
        step = fmax(fmin(target - tcp->window, tcp->window / 2), RENO_FRIENDLY_GAIN) / tcp->window;
    }
    tcp->window = fmin(tcp->window + step, TCP_WINDOW);
}

static void on_loss(struct tcp *tcp, const struct flight *flight)
{
    tcp->resends[tcp->next_resend++ % TCP_WINDOW] = flight->segment;
    if (flight->sent_at <= tcp->reduced_at)
        return;
    tcp->window_at_loss = tcp->window;
    tcp->window = tcp->slow_start_limit = fmax(tcp->window * CUBIC_BETA, SMALLEST_WINDOW);
    tcp->reduced_at = tcp->now;
}

static void on_ack(struct tcp *tcp, const struct flight *flight)
{
    struct tcp_reading *reading = &tcp->reading;
    struct segment *segment = &tcp->segments[flight->segment % TCP_WINDOW];

    segment->delivered = true;
    reading->delivered_bytes += segment->bytes;
    reading->rtt += (tcp->now - flight->sent_at - reading->rtt) / 8;
    while (tcp->first_segment < tcp->next_segment && tcp->segments[tcp->first_segment % TCP_WINDOW].delivered)
        reading->acked_bytes += tcp->segments[tcp->first_segment++ % TCP_WINDOW].bytes;
    if (flight->sent_at > tcp->reduced_at)
        widen(tcp);
}

void tcp_advance(struct tcp *tcp, instant_t now)
{
    if (tcp->reading.acked_bytes < tcp->reading.written_bytes)
        tcp->reading.busy += now - tcp->now;
    tcp->now = now;
    while (tcp_next_event(tcp) <= now) {
        struct flight flight = tcp->flights[tcp->first_flight++ % TCP_WINDOW];
        if (flight.lost)
            on_loss(tcp, &flight);
        else
            on_ack(tcp, &flight);
        send_what_fits(tcp);
    }
    tcp->reading.window_bytes = (uint64_t)tcp->window * SEGMENT_BYTES;
}
