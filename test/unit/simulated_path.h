/* A bottleneck in virtual time, shared by senders that run our congestion controller or TCP CUBIC. Acks, loss
 * detection and probes follow RFC 9002 as ngtcp2 does, and timers are as coarse as a busy broker's. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "congestion/congestion.h"
#include "sim/random.h"

enum {
    PACKET_BYTES = 1400,
    RING = 1 << 15,
    MOST_SENDERS = 8,
    QUEUE_BINS = 4096
};
#define TICK 500
#define ACK_DELAY (25 * MILLISECOND)
#define WAKE_INTERVAL (2 * MILLISECOND)

struct path {
    double rate_bit_s, loss;
    duration_t delay, jitter, burst; /* Each way */
    double buffer_bytes;
    bool polices;         /* The buffer is a bucket of tokens, and nothing waits */
    instant_t changes_at; /* To these, where they are set */
    double later_rate_bit_s;
    duration_t later_delay;
};

struct way {
    instant_t spell_ends, extra_ends, last_due;
    duration_t extra;
    bool losing;
};

struct packet {
    instant_t sent_at, arrives_at; /* NEVER if it is lost */
};

struct path_sender {
    bool is_cubic;
    instant_t starts_at, stops_at;
    uint64_t last_packet; /* It has no more to send, or with 0 always has */
    struct congestion ours;
    double window, peak; /* CUBIC's, in packets */
    instant_t reduced_at;

    struct packet packets[RING];
    bool settled[RING];
    struct {
        instant_t due;
        uint64_t through;
    } acks[RING];
    uint64_t sent, arrived, judged, heard, acks_sent, acks_heard, in_flight, unacked;
    instant_t ack_due, last_sent_at, wakes_at;
    duration_t smoothed, latest;
    unsigned probes;
    double credit_bytes;
    uint64_t delivered, overflowed, counted; /* Packets, since the measuring began */
};

struct trial {
    struct path path;
    uint64_t seed;
    instant_t now, measures_from;
    double busy_until;
    struct way out, back;
    struct path_sender senders[MOST_SENDERS];
    int count;
    uint64_t queue_ms[QUEUE_BINS];
};

static instant_t cross(struct trial *trial, struct way *way, instant_t at)
{
    const struct path *path = &trial->path;
    if (at >= way->spell_ends) {
        way->losing = random_unit(&trial->seed) < path->loss;
        way->spell_ends = at + path->burst;
    }
    if (path->jitter && at >= way->extra_ends) {
        way->extra = (duration_t)random_between(&trial->seed, 0, (double)path->jitter);
        way->extra_ends = at + path->jitter;
    }
    return way->losing ? NEVER : (way->last_due = later(way->last_due, at + path->delay + way->extra));
}

static void send_packet(struct trial *trial, struct path_sender *sender)
{
    double per_byte = 8e6 / trial->path.rate_bit_s, wait = fmax(0, trial->busy_until - (double)trial->now);
    bool fits = wait / per_byte + PACKET_BYTES <= trial->path.buffer_bytes, counts = trial->now >= trial->measures_from;
    instant_t arrives_at = NEVER;
    if (fits) {
        trial->busy_until = (double)trial->now + wait + PACKET_BYTES * per_byte;
        arrives_at = cross(trial, &trial->out, trial->path.polices ? trial->now : (instant_t)trial->busy_until);
        trial->queue_ms[trial->path.polices ? 0 : (int)fmin(wait / 1000, QUEUE_BINS - 1)] += counts;
    }
    sender->counted += counts;
    sender->overflowed += counts && !fits;
    sender->settled[sender->sent % RING] = false;
    sender->packets[sender->sent++ % RING] = (struct packet){trial->now, arrives_at};
    sender->last_sent_at = trial->now;
    congestion_sent(&sender->ours, ++sender->in_flight * PACKET_BYTES);
}

static void receive(struct trial *trial, struct path_sender *sender)
{
    for (uint64_t number = sender->arrived; number < sender->sent; number++) {
        instant_t at = sender->packets[number % RING].arrives_at;
        if (at == NEVER)
            continue;
        if (at > trial->now)
            break;
        sender->delivered += trial->now >= trial->measures_from;
        bool at_once = ++sender->unacked >= 2 || number > sender->arrived;
        sender->ack_due = at_once ? trial->now : trial->now + ACK_DELAY;
        sender->arrived = number + 1;
    }
    if (sender->unacked == 0 || trial->now < sender->ack_due)
        return;
    sender->unacked = 0;
    instant_t due = cross(trial, &trial->back, trial->now);
    if (due == NEVER)
        return;
    sender->acks[sender->acks_sent % RING].due = due;
    sender->acks[sender->acks_sent++ % RING].through = sender->arrived;
}

static void grow_cubic(struct path_sender *sender, instant_t now)
{
    double elapsed_s = to_seconds(now - sender->reduced_at), past_s = elapsed_s - cbrt(sender->peak * 0.75);
    double reno = 0.7 * sender->peak + 0.53 * elapsed_s / to_seconds(sender->smoothed + 1);
    double wanted = fmax(sender->peak + 0.4 * pow(past_s, 3), reno);
    sender->window += sender->reduced_at ? fmax(0, fmin(0.5, wanted / sender->window - 1)) : 1;
}

static void find_losses(struct trial *trial, struct path_sender *sender)
{
    for (; sender->judged < sender->heard; sender->judged++) {
        instant_t sent_at = sender->packets[sender->judged % RING].sent_at;
        if (sender->settled[sender->judged % RING])
            continue;
        uint64_t gap = sender->is_cubic || sender->in_flight < 6 ? 3 : sender->in_flight / 2;
        if (sender->heard <= sender->judged + gap &&
            trial->now < sent_at + later(sender->smoothed, sender->latest) * 9 / 8)
            return;
        sender->in_flight--;
        congestion_lost(&sender->ours, sender->judged, sent_at, trial->now);
        if (sent_at > sender->reduced_at) {
            sender->peak = sender->window < sender->peak ? sender->window * 0.85 : sender->window;
            sender->window = fmax(2, sender->window * 0.7);
            sender->reduced_at = trial->now;
        }
    }
}

static void hear_acks(struct trial *trial, struct path_sender *sender)
{
    while (sender->acks_heard < sender->acks_sent && sender->acks[sender->acks_heard % RING].due <= trial->now) {
        for (uint64_t through = sender->acks[sender->acks_heard++ % RING].through; sender->heard < through;) {
            const struct packet *packet = &sender->packets[sender->heard % RING];
            sender->settled[sender->heard++ % RING] = packet->arrives_at != NEVER;
            if (packet->arrives_at == NEVER)
                continue;
            sender->in_flight--;
            sender->latest = trial->now - packet->sent_at;
            congestion_acked(&sender->ours, PACKET_BYTES, packet->sent_at);
            if (sender->is_cubic)
                grow_cubic(sender, trial->now);
        }
        sender->smoothed += sender->smoothed ? (sender->latest - sender->smoothed) / 8 : sender->latest;
        sender->probes = 0;
        find_losses(trial, sender);
        congestion_timed(&sender->ours, sender->latest, trial->now);
    }
    find_losses(trial, sender);
}

static void send_packets(struct trial *trial, struct path_sender *sender)
{
    duration_t patience = (sender->smoothed ? sender->smoothed * 5 / 4 + trial->path.jitter + ACK_DELAY : 2 * SECOND);
    if (sender->in_flight && trial->now > sender->last_sent_at + (patience << sender->probes)) {
        sender->probes++;
        send_packet(trial, sender);
        send_packet(trial, sender);
    }
    if (sender->is_cubic) {
        while ((double)sender->in_flight < sender->window && sender->sent - sender->judged < RING - 64)
            send_packet(trial, sender);
        return;
    }
    if (sender->last_packet && sender->sent >= sender->last_packet)
        return;
    double pace = congestion_pace_bytes_per_s(&sender->ours);
    double most_bytes = fmax(2 * PACKET_BYTES, pace * to_seconds(2 * WAKE_INTERVAL));
    sender->credit_bytes = fmin(sender->credit_bytes + pace * to_seconds(TICK), most_bytes);
    if (trial->now < sender->wakes_at)
        return;
    sender->wakes_at = trial->now + (duration_t)random_between(&trial->seed, 0, WAKE_INTERVAL);
    while (sender->credit_bytes > 0 && sender->in_flight * PACKET_BYTES < congestion_window_bytes(&sender->ours)) {
        send_packet(trial, sender);
        sender->credit_bytes -= PACKET_BYTES;
    }
}

static struct trial *trial_new(struct path path, uint64_t seed)
{
    struct trial *trial = calloc(1, sizeof(*trial));
    trial->path = path;
    trial->seed = seed;
    trial->now = TICK;
    return trial;
}

static struct path_sender *trial_add(struct trial *trial, bool is_cubic, instant_t starts_at)
{
    struct path_sender *sender = &trial->senders[trial->count++];
    sender->is_cubic = is_cubic;
    sender->starts_at = starts_at;
    sender->stops_at = NEVER;
    sender->window = 10;
    congestion_init(&sender->ours, PACKET_BYTES, 0, starts_at);
    return sender;
}

static void trial_run(struct trial *trial, instant_t measures_from, instant_t until)
{
    struct path *path = &trial->path;
    for (trial->measures_from = measures_from; trial->now < until; trial->now += TICK) {
        if (trial->now == path->changes_at) {
            path->rate_bit_s = path->later_rate_bit_s > 0 ? path->later_rate_bit_s : path->rate_bit_s;
            path->delay = path->later_delay ? path->later_delay : path->delay;
        }
        for (int i = 0, first = (int)(random_unit(&trial->seed) * trial->count); i < trial->count; i++) {
            struct path_sender *sender = &trial->senders[(first + i) % trial->count];
            if (trial->now < sender->starts_at || trial->now >= sender->stops_at)
                continue;
            receive(trial, sender);
            hear_acks(trial, sender);
            send_packets(trial, sender);
        }
    }
}

/* Of what the link could have delivered, its chance losses aside. */
static double share_of(const struct trial *trial, const struct path_sender *sender)
{
    double possible_bits =
        trial->path.rate_bit_s * (1 - trial->path.loss) * to_seconds(trial->now - trial->measures_from);
    return (double)sender->delivered * PACKET_BYTES * 8 / possible_bits;
}

static double overflow_of(const struct path_sender *sender)
{
    return (double)sender->overflowed / (double)(sender->counted + 1);
}

/* The wait in the buffer that this share of all packets did not exceed. */
static duration_t queue_of(const struct trial *trial, double share)
{
    uint64_t all = 0, below = 0;
    for (int i = 0; i < QUEUE_BINS; i++)
        all += trial->queue_ms[i];
    int bin = 0;
    while (bin < QUEUE_BINS - 1 && (double)(below += trial->queue_ms[bin]) < share * (double)all)
        bin++;
    return bin * MILLISECOND;
}
