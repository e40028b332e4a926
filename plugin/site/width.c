#include "site/width.h"

#include <math.h>

/* A second transfer covers for the first while that one speeds up or recovers from a loss. */
#define NARROWEST 1.5
/* More than any broker has subscribers. */
#define WIDEST 1e6
/* A transfer cannot be taken back, so the width grows by at most this factor between measurements. */
#define LARGEST_STEP 4
/* TCP needs about this many round trips to reach speed, so the next transfer starts that long before one ends. */
#define LEAD_ROUND_TRIPS 2
/* Two initial windows (RFC 6928), for as long as the rate is unknown. */
#define LEAST_LEAD_BYTES 29200

/* A span is long enough for its rate to be good to about a tenth: SITE_MEASURABLE_BYTES, and this. */
#define SPAN_ROUND_TRIPS 2
#define SHORTEST_SPAN (10 * MILLISECOND)
#define LONGEST_SPAN_ROUND_TRIPS 20
/* Eight round trips, in which TCP's window grows to some megabytes. */
#define SLOW_START_SPANS 4

/* Doubling the width gains nothing on a shared link, and doubles the rate on separate ones. This is three times a
 * span's error. */
#define GAIN 1.3
/* The rate rose in step with the width, give or take the error of two spans. */
#define PROPORTIONAL 0.8
/* A link counts as full from this much of its best rate, which is as near as a span can tell. */
#define FULL 0.9
/* Longer than the pauses that TCP makes by itself: a timeout, or BBR's 200 ms to measure the round trip. */
#define LASTING_SLOWNESS SECOND
/* A verdict is tested again after this long, because links change. */
#define VERDICT_LIFE (120 * SECOND)

void site_width_init(struct site_width *width)
{
    *width = (struct site_width){.transfers = NARROWEST};
}

double site_width_load(const struct site_width *width, uint64_t bytes)
{
    double lead_bytes = width->rate.top * to_seconds(LEAD_ROUND_TRIPS * width->least_round_trip);
    return fmin(1, (double)bytes / fmax(lead_bytes, LEAST_LEAD_BYTES));
}

duration_t site_width_clear_queue(const struct site_width *width)
{
    return later(3 * MILLISECOND, width->least_round_trip / 5);
}

/* If the links are separate after all, slow members must not keep the turns from the others. */
static bool has_slowed(const struct site_width *width, instant_t now)
{
    return now - width->fast_at > later(LASTING_SLOWNESS, LONGEST_SPAN_ROUND_TRIPS * width->least_round_trip);
}

static void widen(struct site_width *width, double factor)
{
    width->transfers = fmin(ceil(width->transfers) * factor, WIDEST);
    width->spans = 0;
    width->span.began.at = 0;
}

static void narrow_to(struct site_width *width, double transfers)
{
    width->transfers = fmax(NARROWEST, fmin(width->transfers, transfers));
}

static void begin_trial(struct site_width *width, double factor)
{
    width->trial_from = width->transfers;
    width->trial_rate = rate_recent(&width->rate);
    widen(width, factor);
}

static void find_shared(struct site_width *width, instant_t now)
{
    if (width->trial_from)
        narrow_to(width, width->trial_from * rate_recent(&width->rate) / width->trial_rate);
    width->trial_from = 0;
    width->shared = true;
    width->shared_at = now;
    if (has_slowed(width, now))
        rate_forget(&width->rate);
}

static void judge_trial(struct site_width *width, bool settled, instant_t now)
{
    double gain = width->rate.current / width->trial_rate;
    if (gain > PROPORTIONAL * width->transfers / ceil(width->trial_from)) {
        /* Only a rate that it never had before shows that the site is not one link after all. */
        width->shared = width->shared && width->trial_rate * 2 < width->rate.top;
        begin_trial(width, width->shared ? 2 : LARGEST_STEP);
    } else if (settled && gain > GAIN) {
        narrow_to(width, ceil(width->trial_from) * gain * GAIN);
        width->trial_from = 0;
    } else if (settled) {
        find_shared(width, now);
    }
}

/* From the load, because transfers that have started outlast a width that falls. */
static void narrow_a_little(struct site_width *width, double load, duration_t queue)
{
    if (width->rate.current > FULL * width->rate.top)
        narrow_to(width, fmax(load - 1, width->transfers) * (queue > 2 * site_width_clear_queue(width) ? 0.8 : 0.95));
}

static void judge_full_span(struct site_width *width, double load, duration_t queue, instant_t now)
{
    bool settled = width->spans > 1 && width->rate.current < GAIN * width->rate.previous;
    if (width->neighbours_delayed > width->neighbours_clear) {
        find_shared(width, now);
        narrow_a_little(width, load, queue);
    } else if (width->trial_from) {
        judge_trial(width, settled, now);
    } else if (width->shared && now - width->shared_at <= VERDICT_LIFE && !has_slowed(width, now)) {
        narrow_a_little(width, load, queue);
    } else if (settled && (!width->neighbours_heard || width->spans > SLOW_START_SPANS)) {
        /* A trial slows the transfers that are in it, so the neighbours were given time to answer first.
         * Without that, the mean of small messages in `site` is 0.15 s in place of 0.08. */
        begin_trial(width, 2);
    }
}

static void judge_empty_span(struct site_width *width, duration_t queue)
{
    /* TCP's bursts leave a trace of a queue, which grows with the load. Far from its capacity a link shows none. */
    double room = (double)site_width_clear_queue(width) / (double)later(queue, 1);
    width->trial_from = 0;
    /* Transfers that are still speeding up may yet fill the link. */
    if (width->spans < 2 || width->rate.current > 2 * width->rate.previous)
        return;
    bool full = width->rate.current > FULL * width->rate.top;
    bool recovering = width->rate.current * FULL > width->rate.previous;
    if (!width->shared)
        widen(width, fmax(1.5, fmin(room / 2, LARGEST_STEP)));
    else if (!full && !recovering)
        width->transfers = fmin(width->transfers + fmax(0.5, width->transfers / 4), WIDEST);
}

/* With nobody waiting there is nothing to try, but transfers that are far slower than one has been are too many. */
static void judge_unpaced_span(struct site_width *width, double load, bool queued, instant_t now)
{
    width->trial_from = 0;
    if (!queued || width->spans < SLOW_START_SPANS || width->transfer_rate == 0 ||
        (width->cut_at && now - width->cut_at < VERDICT_LIFE))
        return;
    double enough = rate_recent(&width->rate) / width->transfer_rate;
    if (load > 2 * enough) {
        narrow_to(width, enough);
        rate_forget(&width->rate);
        width->cut_at = now;
    }
}

static void end_span(struct site_width *width, instant_t now)
{
    struct site_span span = width->span;
    width->span = (struct site_span){.began = {now, width->delivered_bytes}};
    rate_begin_period(&width->rate);
    rate_add(&width->rate, rate_between(span.began, width->span.began));
    double rate = width->rate.current;
    double load = span.load_sum / span.looks;
    duration_t queue = span.queue_sum / span.looks;
    if (width->spans < UINT8_MAX)
        width->spans++;
    if (rate * GAIN * GAIN > width->rate.top || span.had_spare_turns)
        width->fast_at = now;

    if (span.had_spare_turns) {
        judge_unpaced_span(width, load, queue > site_width_clear_queue(width), now);
    } else {
        width->transfer_rate = fmax(width->transfer_rate, rate / fmax(load, 1));
        if (queue > site_width_clear_queue(width))
            judge_full_span(width, load, queue, now);
        else
            judge_empty_span(width, queue);
    }
    width->neighbours_delayed = width->neighbours_clear = 0;
}

static void follow_queue(struct site_width *width, duration_t queue, instant_t now)
{
    /* Neighbours are judged only now, when the transfers' own round trips have caught up with theirs. */
    if (queue <= site_width_clear_queue(width)) {
        width->queued_since = 0;
        width->neighbours_clear = 0;
    } else if (!width->queued_since) {
        width->queued_since = now - width->least_round_trip;
    } else if (width->neighbours_clear > 1 && width->neighbours_delayed == 0 && !width->shared && width->spans > 0) {
        width->neighbours_clear = 0;
        begin_trial(width, LARGEST_STEP);
    }
    width->queue = queue;
}

void site_width_sample(struct site_width *width, const struct site_sample *sample, instant_t now)
{
    struct site_span *span = &width->span;
    width->delivered_bytes += sample->delivered_bytes;
    if (sample->load == 0 && !sample->waiting) {
        *span = (struct site_span){0};
        width->spans = 0;
        width->queued_since = width->fast_at = 0;
        width->neighbours_heard = false;
        width->trial_from = 0;
        return;
    }
    duration_t queue = 0;
    if (sample->transfers > 0) {
        width->round_trip = sample->round_trips / sample->transfers;
        width->least_round_trip = sample->least_round_trips / sample->transfers;
        queue = width->round_trip - width->least_round_trip;
        follow_queue(width, queue, now);
    }
    if (!span->began.at) {
        if (sample->delivered_bytes > 0)
            *span = (struct site_span){.began = {now, width->delivered_bytes}};
        if (!width->fast_at)
            width->fast_at = now;
        return;
    }

    span->queue_sum += queue;
    span->load_sum += sample->load;
    span->looks++;
    span->had_spare_turns |= !sample->waiting;
    struct rate_sample so_far = rate_between(span->began, (struct rate_mark){now, width->delivered_bytes});
    if (so_far.elapsed >= later(SPAN_ROUND_TRIPS * width->least_round_trip, SHORTEST_SPAN) &&
        (so_far.bytes >= SITE_MEASURABLE_BYTES || so_far.elapsed > LONGEST_SPAN_ROUND_TRIPS * width->round_trip))
        end_span(width, now);
}

void site_width_neighbour(struct site_width *width, instant_t sent_at, duration_t delay)
{
    width->neighbours_heard = true;
    if (!width->queued_since || sent_at < width->queued_since)
        return;
    if (delay > width->queue / 2)
        width->neighbours_delayed++;
    /* Slow start's bursts queue for up to half a round trip, and a neighbour can slip in between them. */
    else if (delay < width->queue / 5 && width->queue > width->least_round_trip / 2)
        width->neighbours_clear++;
}
