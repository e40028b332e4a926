#include "wire/pacer.h"

#define FIRST_WINDOW_BYTES 14600 /* TCP's own (RFC 6928) */
/* BBR keeps 2. Half the queue still covers for acks that come late. */
#define WINDOW_GAIN 1.5
/* What two busy brokers add to a round trip. It keeps a short link full. */
#define SLACK (20 * MILLISECOND)
/* A live message waits for one slice or batch. At 512 bytes the framing already takes 5%; the largest is some
 * milliseconds of work for the far end's loop. */
#define BATCH_TIME (20 * MILLISECOND)
#define BATCH_MIN_BYTES 512
#define BATCH_MAX_BYTES (256 << 10)
#define WINDOW_MIN_BATCHES 4
/* Live messages may pass a window that a backlog keeps full: by a quarter, and by one small message at least. */
#define LIVE_EXTRA_BYTES (16 << 10)
/* Two periods are BBR's ten round trips, and outlast a few of TCP's timeouts. */
#define RATE_PERIOD (2 * SECOND)
#define RATE_PERIOD_ROUND_TRIPS 5
/* Measuring the bare round trip idles the link for half of one: under 2% of the time. */
#define SHORTEST_LIFE (20 * SECOND)
#define SHORTEST_LIFE_ROUND_TRIPS 30
/* Four losses in a row stall TCP for 3 s, at its least timeout of 200 ms. */
#define TIMEOUT_FLOOR (5 * SECOND)
#define TIMEOUT_FACTOR 4

static uint64_t clamp(double value, uint64_t least, uint64_t most)
{
    return value < (double)least ? least : value > (double)most ? most : (uint64_t)value;
}

double pacer_rate_bytes_per_s(const struct pacer *pacer)
{
    return rate_recent(&pacer->rate);
}

size_t pacer_batch_bytes(const struct pacer *pacer)
{
    double by_rate = pacer_rate_bytes_per_s(pacer) * to_seconds(BATCH_TIME);
    double by_window = (double)pacer->window_bytes / WINDOW_MIN_BATCHES;
    return clamp(by_rate < by_window ? by_rate : by_window, BATCH_MIN_BYTES, BATCH_MAX_BYTES);
}

static uint64_t half_of_path_bytes(const struct pacer *pacer)
{
    return (uint64_t)(pacer_rate_bytes_per_s(pacer) * to_seconds(pacer->shortest) / 2);
}

void pacer_connect(struct pacer *pacer)
{
    pacer->window_bytes = FIRST_WINDOW_BYTES;
    pacer->in_flight_bytes = 0;
    pacer->shortest = 0;
    pacer->draining = false;
}

bool pacer_has_room(const struct pacer *pacer, bool live)
{
    if (live)
        return pacer->in_flight_bytes < pacer->window_bytes + pacer->window_bytes / 4 + LIVE_EXTRA_BYTES;
    if (pacer->draining)
        return pacer->in_flight_bytes <= half_of_path_bytes(pacer);
    return pacer->in_flight_bytes < pacer->window_bytes;
}

void pacer_blocked(struct pacer *pacer)
{
    pacer->limited_until_bytes = pacer->delivered.bytes + pacer->in_flight_bytes;
}

struct pacer_stamp pacer_sent(struct pacer *pacer, size_t bytes, bool busy, instant_t now)
{
    if (pacer->in_flight_bytes == 0)
        pacer->delivered.at = pacer->delivered_sent_at = now;
    if (!busy)
        pacer->idle_at = now;
    struct pacer_stamp stamp = {
        .sent_at = now,
        .delivered = pacer->delivered,
        .delivered_sent_at = pacer->delivered_sent_at,
        .busy = busy && pacer->shortest > 0 && pacer->delivered_sent_at > pacer->idle_at && pacer->in_flight_bytes > 0,
        .bytes = (uint32_t)bytes,
        .window_limited = pacer->delivered.bytes < pacer->limited_until_bytes,
        .unqueued = pacer->draining && pacer->in_flight_bytes <= half_of_path_bytes(pacer),
    };
    if (stamp.unqueued) {
        pacer->draining = false;
        pacer->shortest_at = now;
    }
    pacer->in_flight_bytes += bytes;
    return stamp;
}

static bool sees_queue(const struct pacer *pacer)
{
    return pacer->latest > pacer->shortest + pacer->shortest / 4 + SLACK / 2;
}

static void measure(struct pacer *pacer, const struct pacer_stamp *stamp, instant_t now)
{
    pacer->latest = later(now - stamp->sent_at, 1);
    if (pacer->shortest == 0 || pacer->latest <= pacer->shortest || stamp->unqueued) {
        pacer->shortest = pacer->latest;
        pacer->shortest_at = now;
    }
    pacer->draining = now - pacer->shortest_at > later(SHORTEST_LIFE, SHORTEST_LIFE_ROUND_TRIPS * pacer->shortest);

    /* An idle sender is not a slow link: only a full window or a full link can lower the rate. */
    if ((stamp->window_limited || (stamp->busy && sees_queue(pacer))) &&
        now - pacer->period_began > later(RATE_PERIOD, RATE_PERIOD_ROUND_TRIPS * pacer->shortest)) {
        rate_begin_period(&pacer->rate);
        pacer->period_began = now;
    }
    pacer->delivered = (struct rate_mark){now, pacer->delivered.bytes + stamp->bytes};
    struct rate_sample sample = rate_between(stamp->delivered, pacer->delivered);
    /* Acks that were held up and come in a bunch show no more speed than the frames were sent with. */
    sample.elapsed = later(sample.elapsed, stamp->sent_at - stamp->delivered_sent_at);
    rate_add(&pacer->rate, sample);
    pacer->delivered_sent_at = stamp->sent_at;
}

void pacer_acked(struct pacer *pacer, const struct pacer_stamp *stamp, instant_t now)
{
    bool window_was_full = pacer->delivered.bytes < pacer->limited_until_bytes;
    pacer->in_flight_bytes -= stamp->bytes;
    measure(pacer, stamp, now);

    /* A full window doubles each round trip until a queue shows, and never grows faster than that. */
    double window = (double)(pacer->window_bytes + (window_was_full ? stamp->bytes : 0));
    if (sees_queue(pacer)) {
        double enough = pacer_rate_bytes_per_s(pacer) * (WINDOW_GAIN * to_seconds(pacer->shortest) + to_seconds(SLACK));
        /* The first round trip of a transfer measures the window, not the link. */
        if (!stamp->window_limited && !stamp->busy)
            enough = (double)pacer->window_bytes;
        window = enough < window ? enough : window;
    }
    pacer->window_bytes = clamp(window, WINDOW_MIN_BATCHES * BATCH_MIN_BYTES, PACER_WINDOW_MAX_BYTES);
}

duration_t pacer_timeout(const struct pacer *pacer)
{
    double rate = pacer_rate_bytes_per_s(pacer);
    /* The rate of a sender that was never busy says nothing, and a window is never more than a few round trips. */
    duration_t crossing = rate > 0 ? from_seconds((double)pacer->in_flight_bytes / rate) : 0;
    return TIMEOUT_FLOOR + TIMEOUT_FACTOR * (pacer->latest + earlier(crossing, TIMEOUT_FLOOR + pacer->latest));
}
