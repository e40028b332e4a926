#include "congestion/gate.h"

#include <math.h>

/* At this share CUBIC keeps about 20 packets in flight, which fills few links. */
#define LOSSY 0.003
#define LEAST_LOSSES 3
#define MEMORY_SEGMENTS 2000

/* Beyond the round trip: the queue that is allowed, and the time for which a lost packet still counts. */
#define ALLOWED_PER_ROUND_TRIP 0.15
#define ALLOWED_LEAST (10 * MILLISECOND)
/* With no queue the gate leaves BBR room to find more speed. */
#define UNQUEUED_GAIN 1.5
#define LEAST_BYTES (32 << 10)
#define RATE_PERIOD_ROUND_TRIPS 5
/* BBR drains its queue every 10 s, so two periods always hold a bare round trip. */
#define SHORTEST_PERIOD (11 * SECOND)
#define LEAST_WAIT (2 * MILLISECOND)

/* BBR takes no notice of loss, so the gate must. A share is judged over two round trips, and so many segments. */
#define JUDGED_SEGMENTS 300
/* The least share is below the mean, so an overflow is twice that and this much more. */
#define OVERFLOW_MARGIN 0.02
#define MOST_CHANCE 0.065
#define CHANCE_FOLLOWS 0.02
#define CAUTION_KEPT 0.97
/* Behind the gate BBR may never leave its start, where it sends at almost three times the link's rate. */
#define CAUTIOUS_PACE 1.03
#define BOLD_PACE 3.0

static duration_t allowed_queue(duration_t bare)
{
    return ALLOWED_LEAST + (duration_t)(ALLOWED_PER_ROUND_TRIP * (double)bare);
}

bool gate_sees_chance_loss(struct gate *gate, const struct gate_reading *reading)
{
    gate->segments += reading->segments - gate->seen_segments;
    /* A full buffer shows in the round trip. */
    if (reading->round_trip < reading->least_round_trip + 2 * allowed_queue(reading->least_round_trip))
        gate->unqueued_losses += fmin(reading->retransmits - gate->seen_retransmits, LEAST_LOSSES - 1);
    gate->seen_segments = reading->segments;
    gate->seen_retransmits = reading->retransmits;
    if (gate->segments > MEMORY_SEGMENTS) {
        gate->unqueued_losses *= MEMORY_SEGMENTS / gate->segments;
        gate->segments = MEMORY_SEGMENTS;
    }
    gate->chance = fmin(gate->unqueued_losses / (gate->segments + 1), MOST_CHANCE);
    return gate->unqueued_losses >= fmax(LEAST_LOSSES, LOSSY * gate->segments);
}

static duration_t bare_round_trip(struct gate *gate, const struct gate_reading *reading, instant_t now)
{
    if (now - gate->shortest_began > SHORTEST_PERIOD || !gate->shortest[0]) {
        gate->shortest[1] = gate->shortest[0] ? gate->shortest[0] : reading->least_round_trip;
        gate->shortest[0] = reading->round_trip;
        gate->shortest_began = now;
    }
    gate->shortest[0] = earlier(gate->shortest[0], reading->round_trip);
    return earlier(gate->shortest[0], gate->shortest[1]);
}

static void judge_losses(struct gate *gate, const struct gate_reading *reading, instant_t now)
{
    uint32_t segments = reading->segments - gate->seen_segments;
    if (segments < JUDGED_SEGMENTS || now - gate->judged_at < 2 * reading->round_trip)
        return;
    double share = (double)(reading->retransmits - gate->seen_retransmits) / segments;
    bool overflows = share > 2 * gate->chance + OVERFLOW_MARGIN;
    gate->caution = overflows ? (1 + gate->caution) / 2 : gate->caution * CAUTION_KEPT;
    gate->chance = fmin(fmin(share, gate->chance + CHANCE_FOLLOWS * (share - gate->chance)), MOST_CHANCE);
    gate->seen_segments = reading->segments;
    gate->seen_retransmits = reading->retransmits;
    gate->judged_at = now;
}

duration_t gate_wait(struct gate *gate, const struct gate_reading *reading, instant_t now)
{
    duration_t bare = bare_round_trip(gate, reading, now), allowed = allowed_queue(bare);
    rate_add(&gate->rate, (struct rate_sample){reading->delivery_bytes_per_s, SECOND});
    double bytes_per_s = rate_recent(&gate->rate);
    double gain = reading->round_trip < bare + allowed / 2 ? UNQUEUED_GAIN : 1;
    judge_losses(gate, reading, now);
    double allowed_s = gate->caution * to_seconds(bare) + (1 - gate->caution) * gain * to_seconds(bare + allowed);
    double excess_bytes = (double)reading->flight_bytes - fmax(bytes_per_s * allowed_s, LEAST_BYTES);
    if (excess_bytes < 0)
        return 0;
    /* An idle sender is not a slow link, so only a shut gate lets the rate age. */
    if (now - gate->rate_began > RATE_PERIOD_ROUND_TRIPS * later(reading->round_trip, allowed)) {
        rate_begin_period(&gate->rate);
        gate->rate_began = now;
    }
    return later(LEAST_WAIT, earlier(from_seconds(excess_bytes / fmax(bytes_per_s, 1)), allowed));
}

double gate_pace_bytes_per_s(const struct gate *gate)
{
    if (gate->caution <= 0 || !gate->shortest[0])
        return 0;
    double gain = CAUTIOUS_PACE + (BOLD_PACE - CAUTIOUS_PACE) * pow(1 - gate->caution, 4);
    return fmax(gain * rate_recent(&gate->rate) / (1 - gate->chance), LEAST_BYTES / to_seconds(gate->shortest[0]));
}
