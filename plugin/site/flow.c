#include "site/flow.h"

#include <math.h>

/* The wanted queue as a share of the round trip, and so the limit's lead over the rate on an empty link. CUBIC leaves
 * slow start at a longer queue (RFC 9406, section 4.3). */
#define LEAST_HEADROOM 0.125
/* CoDel's target (RFC 8289): a shorter queue is noise. */
#define LEAST_QUEUE (5 * MILLISECOND)
/* Pacing sends two segments at a time, so two transfers make this queue on a link that is not full. */
#define CLUMP_BYTES (4 * SEGMENT_BYTES)
/* Slow start's gain (RFC 5681), and BBR's for draining a queue (Cardwell et al., 2016). */
#define MOST_GAIN 2.0
#define LEAST_GAIN 0.75
/* Two segments to an ack time twenty to about a tenth. */
#define MEASURABLE_BYTES (20 * SEGMENT_BYTES)
/* A queue of our own grows for two rounds before a lower limit shows. One that outlasts twice that is not ours. */
#define PATIENT_ROUNDS 4
/* Until the link has been full, turns that would save less than this are not worth the risk that links are separate. */
#define FIRST_HORIZON (750 * MILLISECOND)

void flow_init(struct site_flow *flow)
{
    *flow = (struct site_flow){.headroom = MOST_GAIN - 1, .ambient = NEVER};
}

void flow_rest(struct site_flow *flow)
{
    flow->round = (struct flow_round){0};
    flow->burst_began.at = flow->queue = flow->stubborn_rounds = 0;
    flow->ambient = NEVER;
}

void flow_queue_before(struct site_flow *flow, duration_t queue)
{
    if (!flow->round.began.at)
        flow->ambient = earlier(flow->ambient, queue);
}

static duration_t ambient_queue(const struct site_flow *flow)
{
    return earlier(flow->ambient, flow->queue);
}

/* No less than the jitter, which would otherwise pass for a queue half of the time. */
static duration_t wanted_queue(const struct site_flow *flow, double headroom)
{
    double round_trip = (double)(flow->least_round_trip + ambient_queue(flow));
    duration_t noise = later(LEAST_QUEUE, earlier(ambient_queue(flow), flow->least_round_trip / 2));
    if (flow->rate.top > 0)
        noise = later(noise, from_seconds(CLUMP_BYTES / flow->rate.top));
    return later(noise, (duration_t)(fmax(headroom, LEAST_HEADROOM) * round_trip));
}

duration_t flow_own_queue(const struct site_flow *flow, duration_t queue)
{
    return queue - earlier(flow->ambient, queue);
}

bool flow_is_full(const struct site_flow *flow, duration_t own_queue)
{
    return own_queue > 2 * wanted_queue(flow, 0);
}

double flow_limit(const struct site_flow *flow)
{
    duration_t wanted = flow->least_round_trip + ambient_queue(flow) + wanted_queue(flow, flow->headroom);
    double gain = (double)wanted / (double)(flow->least_round_trip + flow->queue + 1);
    return flow->rate.top * fmax(LEAST_GAIN, fmin(gain, MOST_GAIN));
}

bool flow_is_paced(const struct site_flow *flow)
{
    return flow->headroom < MOST_GAIN - 1 && flow->rate.top > 0;
}

duration_t flow_horizon(const struct site_flow *flow, duration_t age)
{
    duration_t round_trip = flow->least_round_trip + ambient_queue(flow) + LEAST_QUEUE;
    double doublings = log2(2 + flow->rate.top * to_seconds(round_trip) / (10 * SEGMENT_BYTES));
    return later((duration_t)(doublings * (double)round_trip) - age, flow->was_full ? round_trip : FIRST_HORIZON);
}

double flow_brief_bytes(const struct site_flow *flow)
{
    return flow->rate.top * to_seconds(flow->least_round_trip);
}

/* Slow start sends in bursts, whose acks show the link's rate some round trips before the link is full. */
static void time_burst(struct site_flow *flow, struct rate_mark now)
{
    struct rate_sample burst = rate_between(flow->burst_began, now);
    bool paused = (double)(now.at - flow->heard_at) > LEAST_HEADROOM * (double)flow->least_round_trip;
    if (flow->burst_began.at && !paused) {
        /* Acks bunch up, so a part of a burst can look much faster than the whole. */
        if ((double)burst.bytes < fmax(MEASURABLE_BYTES, flow->rate.current * to_seconds(flow->least_round_trip)))
            return;
        duration_t jitter = 2 * later(ambient_queue(flow) - LEAST_QUEUE, 0);
        flow->rate.top = fmax(flow->rate.top, (double)burst.bytes / to_seconds(burst.elapsed + jitter + 1));
    }
    flow->burst_began = now;
}

static void found_full(struct site_flow *flow)
{
    flow->was_full = true;
    flow->headroom = 0;
}

/* With nobody waiting, a queue on separate links says nothing of the rate that all of them could reach. */
static bool queue_is_telling(const struct flow_look *look)
{
    return look->waiting || !look->separate;
}

static void end_round(struct site_flow *flow, const struct flow_look *look, struct rate_sample sample)
{
    const struct flow_round *round = &flow->round;
    rate_begin_period(&flow->rate);
    rate_add(&flow->rate, sample);

    flow->queue_stood = flow_is_full(flow, flow_own_queue(flow, round->least_queue));
    bool queued = queue_is_telling(look) && flow->queue_stood;
    /* A buffer that is too small to show a queue drops what the headroom adds. */
    bool overflowed = queue_is_telling(look) && (double)round->resent_bytes > LEAST_HEADROOM * (double)sample.bytes;
    duration_t mean_queue = round->queue_sum / round->looks;
    bool draining = (double)(flow->earlier_queue - mean_queue) > (1 - LEAST_GAIN) / 2 * (double)sample.elapsed;
    flow->stubborn_rounds = queued ? flow->stubborn_rounds + !draining : 0;
    flow->earlier_queue = mean_queue;
    /* A queue that others fill does not go away by our waiting. */
    if (mean_queue < flow->ambient || flow->stubborn_rounds > PATIENT_ROUNDS)
        flow->ambient = mean_queue;

    if (queued || overflowed) {
        found_full(flow);
        /* With no queue the link may have stood idle while the losses were repaired, so its rate is only halved. */
        double least_top = queued ? 0 : flow->rate.top / MOST_GAIN;
        rate_forget(&flow->rate);
        flow->rate.top = fmax(flow->rate.top, least_top);
    } else {
        /* It looks for twice as much as it last found. A new limit takes two rounds to show in the rate. */
        double growth = flow->rate.top / fmax(flow->earlier_tops[1], 1) - 1;
        flow->headroom = look->separate ? MOST_GAIN - 1 : fmin(2 * growth, MOST_GAIN - 1);
    }
    flow->earlier_tops[1] = flow->earlier_tops[0];
    flow->earlier_tops[0] = flow->rate.top;
}

duration_t flow_look(struct site_flow *flow, const struct flow_look *look, instant_t now)
{
    struct flow_round *round = &flow->round;
    flow->delivered_bytes += look->delivered_bytes;
    struct rate_mark mark = {now, flow->delivered_bytes};
    /* Anything less is a small message from before the transfers. */
    if (look->delivered_bytes > SEGMENT_BYTES / 2)
        flow->heard_at = now;
    if (!flow->was_full)
        time_burst(flow, mark);
    if (look->least_round_trip) {
        flow->least_round_trip = look->least_round_trip;
        flow->queue = look->queue;
        flow_queue_before(flow, look->queue);
        if (queue_is_telling(look) && flow_is_full(flow, flow_own_queue(flow, flow->queue)))
            found_full(flow);
    }
    if (!round->began.at) {
        if (look->delivered_bytes > 0)
            *round = (struct flow_round){.began = mark, .least_queue = NEVER};
        return 0;
    }

    round->resent_bytes += look->resent_bytes;
    round->least_queue = earlier(round->least_queue, flow->queue);
    round->queue_sum += flow->queue;
    round->looks++;
    struct rate_sample sample = rate_between(round->began, mark);
    if (sample.elapsed < flow->least_round_trip + later(flow->queue, LEAST_QUEUE) || sample.bytes < MEASURABLE_BYTES)
        return 0;
    end_round(flow, look, sample);
    *round = (struct flow_round){.began = mark, .least_queue = NEVER};
    return sample.elapsed;
}
