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

duration_t gate_wait(struct gate *gate, const struct gate_reading *reading, instant_t now)
{
    duration_t bare = bare_round_trip(gate, reading, now), allowed = allowed_queue(bare);
    rate_add(&gate->rate, (struct rate_sample){reading->delivery_bytes_per_s, SECOND});
    double bytes_per_s = rate_recent(&gate->rate);
    double gain = reading->round_trip < bare + allowed / 2 ? UNQUEUED_GAIN : 1;
    double excess_bytes =
        (double)reading->flight_bytes - fmax(gain * bytes_per_s * to_seconds(bare + allowed), LEAST_BYTES);
    if (excess_bytes < 0)
        return 0;
    /* An idle sender is not a slow link, so only a shut gate lets the rate age. */
    if (now - gate->rate_began > RATE_PERIOD_ROUND_TRIPS * later(reading->round_trip, allowed)) {
        rate_begin_period(&gate->rate);
        gate->rate_began = now;
    }
    return later(LEAST_WAIT, earlier(from_seconds(excess_bytes / fmax(bytes_per_s, 1)), allowed));
}
