#include "congestion/congestion.h"

#include <math.h>

#define FIRST_WINDOW_PACKETS 10 /* RFC 9002 */
#define LEAST_WINDOW_PACKETS 2
#define MOST_WINDOW_BYTES (64 << 20)
#define GUESSED_ROUND_TRIP (100 * MILLISECOND)
/* On a short link, a round of one round trip would measure the two machines' schedulers, or the jitter. */
#define SHORTEST_ROUND (30 * MILLISECOND)

/* The queue that is aimed at: enough to outlast a late timer, and to be measured on a long link. */
#define AIM_LEAST (4 * MILLISECOND)
#define AIM_PER_ROUND_TRIP 0.03
#define AIM_PER_JITTER 0.5
/* A small window has too few samples to tell jitter from a queue, and could otherwise shrink for good. */
#define FEW_PACKETS 40
#define AIM_FOR_FEW 0.1
#define AIM_FOR_FEW_PER_JITTER 0.75
/* The share of the error that one round corrects. Its effect is seen two rounds later, so more would swing. */
#define CORRECTION 0.35
/* A small window grows by a larger share than a large one, which evens out the senders on a link. */
#define EVENING 0.07
/* With no queue the window grows by a share that begins at this, and rises by half in each round. */
#define FIRST_STEP 0.01
#define STEP_GROWTH 1.5
#define LARGEST_STEP 0.25
/* The window never grows past this many times what the link has delivered, whatever the losses seem to be. */
#define MOST_OVER_DELIVERED 1.5
/* A queue shows a round late, when doubling would have filled most buffers. So a larger window grows by half. */
#define DOUBLING_PACKETS 40
#define ACK_DELAY (30 * MILLISECOND) /* The usual limit, with a late timer */
#define START_GAIN 0.55
#define START_GROWTH 1.2      /* Less in a round means that the link is full */
#define START_JITTER_ROUNDS 3 /* Too small to make a queue */
#define START_FLAT_ROUNDS 2
#define YOUNG_ROUNDS 30 /* In which little is known of the jitter */
#define FULL_SHARE 0.9
#define YIELD_UNTIL 1.1 /* Of the window that met a loss */
#define DEPTHS_PER_AIM 3
#define DEEPEST (60 * SECOND)
#define OVERFLOW_KEPT 0.95
#define DEPTH_RECOVERY 1.01 /* In each round */

#define DOUBLING_PACE 2.0
/* Just what the window's growth needs. More would come in bursts, whose queue is not that of a full link. */
#define START_PACE 1.27
#define STEADY_PACE 1.1
#define EASE_PACE 0.5
/* Easing idles the link for less than half a round trip: about 2% of the time. */
#define EASE_INTERVAL (4 * SECOND)
#define EASE_INTERVAL_ROUNDS 20
/* Our own queue is gone three rounds after we retreat. */
#define CONTESTED_ROUNDS 4
#define CONTESTED_SHARE 0.7
#define BEST_WINDOW_KEPT 0.995 /* In each round */

static double packets(const struct congestion *congestion, double count)
{
    return count * (double)congestion->packet_bytes;
}

static void begin_round(struct congestion *congestion, instant_t now)
{
    double used = congestion->phase == CONGESTION_START ? 0.4 : 0.75;
    bool busy = (double)congestion->round.peak_bytes >= used * congestion->window_bytes;
    congestion->last_shortest = congestion->round.shortest ? congestion->round.shortest : congestion->smoothed;
    congestion->last_longest = congestion->round.longest;
    congestion->round = (struct congestion_round){.began_at = now, .busy = busy};
}

void congestion_init(struct congestion *congestion, size_t packet_bytes, duration_t calendar_offset, instant_t now)
{
    *congestion =
        (struct congestion){.packet_bytes = packet_bytes, .calendar_offset = calendar_offset, .round.began_at = now};
    congestion->is_starting = true;
    congestion->window_bytes = packets(congestion, FIRST_WINDOW_PACKETS);
}

static void start_again(struct congestion *congestion, double window_bytes, instant_t now)
{
    struct congestion old = *congestion;
    congestion_init(congestion, old.packet_bytes, old.calendar_offset, now);
    congestion->window_bytes = fmax(congestion->window_bytes, window_bytes);
    congestion->smoothed = old.smoothed;
    congestion->jitter = old.jitter;
    congestion->losses.gentle = old.losses.gentle;
    congestion->losses.all = old.losses.all;
    losses_answered(&congestion->losses, now);
}

void congestion_moved(struct congestion *congestion, instant_t now)
{
    double known_bytes = congestion->is_starting ? congestion->known_bytes : congestion->window_bytes;
    start_again(congestion, congestion->window_bytes / 2, now);
    congestion->known_bytes = known_bytes;
}

void congestion_cut_off(struct congestion *congestion, instant_t now)
{
    start_again(congestion, 0, now);
}

static double best_delivered_per_s(const struct congestion *congestion)
{
    double best = 0;
    for (int i = 0; i < CONGESTION_HISTORY_ROUNDS; i++)
        best = fmax(best, congestion->delivered_per_s[i]);
    return best;
}

static duration_t usual_aim(const struct congestion *congestion)
{
    double few = fmax(0, 1 - congestion->window_bytes / packets(congestion, FEW_PACKETS));
    double share = AIM_PER_ROUND_TRIP + AIM_FOR_FEW * few * few;
    duration_t queue = later(AIM_LEAST, (duration_t)(share * (double)congestion->bare));
    return queue + (duration_t)((AIM_PER_JITTER + AIM_FOR_FEW_PER_JITTER * few * few) * (double)congestion->jitter);
}

static duration_t aim(const struct congestion *congestion)
{
    return earlier(usual_aim(congestion), congestion->depth ? congestion->depth / DEPTHS_PER_AIM : NEVER);
}

static double evening(const struct congestion *congestion)
{
    return EVENING / sqrt(congestion->window_bytes / packets(congestion, 1));
}

static bool doubles(const struct congestion *congestion)
{
    return congestion->window_bytes < packets(congestion, DOUBLING_PACKETS);
}

static void set_window(struct congestion *congestion, double bytes)
{
    congestion->window_bytes = fmin(fmax(bytes, packets(congestion, LEAST_WINDOW_PACKETS)), MOST_WINDOW_BYTES);
}

static void ease(struct congestion *congestion, instant_t now)
{
    congestion->phase = CONGESTION_EASE;
    congestion->empty_rounds = 0;
    losses_begin_gentle(&congestion->losses, now);
}

void congestion_sent(struct congestion *congestion, uint64_t in_flight_bytes)
{
    if (in_flight_bytes > congestion->round.peak_bytes)
        congestion->round.peak_bytes = in_flight_bytes;
}

void congestion_acked(struct congestion *congestion, size_t bytes, instant_t sent_at)
{
    congestion->round.acked_bytes += bytes;
    losses_acked(&congestion->losses, sent_at);
    double gain = doubles(congestion) ? 1 : START_GAIN;
    if (congestion->phase == CONGESTION_START && congestion->round.busy)
        set_window(congestion, congestion->window_bytes + gain * (double)bytes);
}

/* What is in flight when the link is full and has this queue. */
static double filling_bytes(const struct congestion *congestion, duration_t queue)
{
    double sent_per_s = best_delivered_per_s(congestion) / (1 - losses_chance(&congestion->losses));
    return sent_per_s * to_seconds(congestion->bare + queue);
}

static void note_depth(struct congestion *congestion)
{
    duration_t longest = later(later(congestion->round.longest, congestion->last_longest), congestion->smoothed);
    congestion->depth = later(later(longest - congestion->bare, congestion->jitter), MILLISECOND);
    congestion->empty_rounds = 0;
}

static void answer_overflow(struct congestion *congestion, instant_t now)
{
    note_depth(congestion);
    set_window(congestion, OVERFLOW_KEPT * fmin(congestion->window_bytes, filling_bytes(congestion, aim(congestion))));
    congestion->rival.window = fmin(congestion->rival.window, congestion->window_bytes / packets(congestion, 1));
    losses_answered(&congestion->losses, now);
}

void congestion_lost(struct congestion *congestion, uint64_t number, instant_t sent_at, instant_t now)
{
    losses_lost(&congestion->losses, number, sent_at);
    /* Where chance takes next to nothing, one loss in a queue longer than ours means what it means to TCP. */
    duration_t ours = (duration_t)((double)congestion->bare * evening(congestion) / CORRECTION) + aim(congestion);
    bool crowded = losses_are_rare(&congestion->losses, congestion->window_bytes / packets(congestion, 1)) &&
                   congestion->phase == CONGESTION_STEADY &&
                   congestion->smoothed > congestion->bare + ours + congestion->jitter;
    if (sent_at <= congestion->rival.reduced_at || !(crowded || congestion->contested))
        return;
    double window = crowded ? congestion->window_bytes / packets(congestion, 1) : congestion->rival.window;
    cubic_reduce(&congestion->rival, window, now);
    if (crowded) {
        note_depth(congestion);
        set_window(congestion, packets(congestion, congestion->rival.window));
        congestion->yielding = true;
    }
}

/* A queue that grows or drains moves the round trips one way. Jitter moves them both ways. */
static duration_t swing(const struct congestion *congestion)
{
    return earlier(congestion->round.rise, congestion->round.fall);
}

/* A queue that grows or drains spreads a round's samples too, so one round can add only a little. */
static void measure_jitter(struct congestion *congestion)
{
    /* The packets of one round may all have met the same delay. */
    duration_t spread = later(congestion->round.longest, congestion->last_longest) -
                        earlier(congestion->round.shortest, congestion->last_shortest);
    duration_t rounds = congestion->busy_rounds < YOUNG_ROUNDS ? 2 : 8;
    congestion->jitter += (earlier(spread, 2 * congestion->jitter + AIM_LEAST) - congestion->jitter) / rounds;
}

static void end_start_round(struct congestion *congestion, bool outdone, instant_t now)
{
    /* One late ack of a lone packet is no jitter. */
    duration_t spread = congestion->round.longest - congestion->bare;
    spread = spread > ACK_DELAY ? spread : 2 * (congestion->smoothed - congestion->bare);
    if (congestion->busy_rounds < START_JITTER_ROUNDS)
        congestion->jitter = later(spread, congestion->round.busy ? congestion->jitter : congestion->jitter * 7 / 8);
    if (!congestion->round.busy)
        return;
    congestion->jitter = later(congestion->jitter, swing(congestion));
    congestion->flat_rounds = outdone ? 0 : congestion->flat_rounds + 1;
    if (losses_overflow(&congestion->losses))
        note_depth(congestion);
    else if (congestion->flat_rounds < START_FLAT_ROUNDS)
        return;
    congestion->is_starting = false;
    set_window(congestion, fmin(congestion->window_bytes, filling_bytes(congestion, aim(congestion))));
    losses_answered(&congestion->losses, now);
    ease(congestion, now);
}

/* By the end of the round the queue would be far longer, so a start eases off at its first sign. */
static bool start_must_ease(const struct congestion *congestion)
{
    bool has_queue = congestion->smoothed > congestion->bare + usual_aim(congestion) + congestion->jitter / 2;
    return congestion->round.busy &&
           (has_queue || (congestion->known_bytes > 0 && congestion->window_bytes >= congestion->known_bytes));
}

/* Jitter and other senders lengthen a round trip too. But only a full link delivers less than a window in one. */
static void judge_start(struct congestion *congestion, duration_t queue, instant_t now)
{
    congestion->jitter = later(congestion->jitter, swing(congestion));
    double full_bytes = filling_bytes(congestion, aim(congestion));
    bool is_full = queue > usual_aim(congestion) && full_bytes < FULL_SHARE * congestion->window_bytes;
    congestion->is_starting = !is_full && !losses_overflow(&congestion->losses) && congestion->known_bytes <= 0;
    if (congestion->is_starting) {
        congestion->jitter = later(congestion->jitter, congestion->round.longest - congestion->bare);
        congestion->flat_rounds = 0;
        return;
    }
    set_window(congestion, fmin(congestion->window_bytes, full_bytes));
    losses_answered(&congestion->losses, now);
    congestion->rival.reduced_at = now;
}

static void note_contest(struct congestion *congestion, duration_t queue, bool too_long, instant_t now)
{
    bool drains = queue < congestion->last_queue * 7 / 8;
    congestion->last_queue = queue;
    congestion->long_rounds = too_long && !drains ? congestion->long_rounds + 1 : 0;
    congestion->best_window_bytes = fmax(congestion->best_window_bytes * BEST_WINDOW_KEPT, congestion->window_bytes);
    if (congestion->contested || congestion->long_rounds < CONTESTED_ROUNDS)
        return;
    congestion->contested = true;
    congestion->floor = 0;
    congestion->ease_at = now;
    cubic_reduce(&congestion->rival, congestion->best_window_bytes / packets(congestion, 1) * CONTESTED_SHARE, now);
}

static double next_step(struct congestion *congestion, duration_t queue)
{
    duration_t wanted = aim(congestion);
    double step = CORRECTION * (double)(wanted - queue) / (double)later(congestion->round.shortest, SHORTEST_ROUND);
    /* One round may show a queue by chance. */
    bool has_filled = queue > wanted && congestion->last_queue > wanted;
    congestion->empty_rounds = has_filled ? 0 : congestion->empty_rounds + (queue <= wanted * 3 / 4);
    if (congestion->empty_rounds && queue <= wanted)
        step = fmax(step, FIRST_STEP * pow(STEP_GROWTH, fmin(congestion->empty_rounds - 1, 20)));
    return fmin(step, LARGEST_STEP) + evening(congestion);
}

/* A sender that is late now and then lets a small buffer run dry once in a round, and overflows it for the rest. So
 * where a buffer is known or suspected, the mean queue counts too. */
static double most_for_buffer(const struct congestion *congestion, double delivered_per_s)
{
    duration_t mean_queue = congestion->smoothed - congestion->bare;
    double bytes = congestion->window_bytes;
    /* With next to no loss it is not we who fill it. */
    if (!congestion->depth || mean_queue <= aim(congestion) ||
        losses_are_rare(&congestion->losses, bytes / packets(congestion, 1)))
        return INFINITY;
    if (!losses_hint_overflow(&congestion->losses))
        return mean_queue > congestion->depth / 2 ? bytes : INFINITY;
    double passed_bytes = delivered_per_s / (1 - losses_chance(&congestion->losses)) * to_seconds(congestion->smoothed);
    return fmax(fmin(passed_bytes, bytes), OVERFLOW_KEPT * bytes);
}

static void follow_queue(struct congestion *congestion, duration_t queue, double delivered_per_s, instant_t now)
{
    double window = congestion->window_bytes * (1 + next_step(congestion, queue));
    double most_bytes = MOST_OVER_DELIVERED * filling_bytes(congestion, aim(congestion)) + packets(congestion, 2);
    window = fmin(window, fmax(most_bytes, congestion->window_bytes));
    window = fmin(window, most_for_buffer(congestion, delivered_per_s));

    /* On a slow link, two packets are a long queue. */
    duration_t usual = usual_aim(congestion),
               excess = queue - usual - from_seconds(packets(congestion, 2) / delivered_per_s);
    if (excess > usual + congestion->bare / 4)
        window = fmin(window, delivered_per_s / (1 - losses_chance(&congestion->losses)) *
                                  to_seconds(congestion->bare + usual));
    note_contest(congestion, queue, excess > usual / 2, now);

    if (congestion->contested || congestion->yielding)
        cubic_grow(&congestion->rival, now);
    double rival_bytes = packets(congestion, congestion->rival.window);
    congestion->yielding &= congestion->rival.window < YIELD_UNTIL * congestion->rival.peak;
    if (congestion->yielding && window > rival_bytes) {
        window = rival_bytes;
        congestion->empty_rounds = 0;
    }
    set_window(congestion, congestion->contested ? fmax(window, rival_bytes) : window);
    if (congestion->depth)
        congestion->depth = earlier((duration_t)((double)congestion->depth * DEPTH_RECOVERY), DEEPEST);
}

/* All senders ease by the calendar, so that those who share a link do it together, and its queue really drains. */
static void plan_easing(struct congestion *congestion, instant_t now)
{
    duration_t interval = EASE_INTERVAL;
    while (interval < EASE_INTERVAL_ROUNDS * congestion->bare)
        interval *= 2;
    interval /= congestion->contested ? 2 : 1;
    instant_t soonest = now + 4 * congestion->bare;
    congestion->ease_at = soonest + interval - (soonest + congestion->calendar_offset) % interval;
}

static void take_floor(struct congestion *congestion, instant_t now)
{
    duration_t floor = congestion->round.shortest, noise = (AIM_LEAST + congestion->jitter) / 2;
    bool is_higher = floor > congestion->bare + noise, is_lower = floor < congestion->floor - noise;
    /* Another sender's queue rises and falls, so a floor that stays is the link's own. */
    if (!is_higher && !is_lower) {
        congestion->contested = false;
        congestion->long_rounds = 0;
    }
    if (is_higher && !congestion->contested && floor > congestion->bare * 5 / 4)
        set_window(congestion, fmax(congestion->window_bytes, congestion->best_window_bytes));
    losses_judge_gentle(&congestion->losses, !is_higher && !congestion->contested);
    congestion->bare = congestion->floor = floor;
    plan_easing(congestion, now);
}

static duration_t shortest_round(const struct congestion *congestion)
{
    return SHORTEST_ROUND + 2 * congestion->jitter;
}

static void end_round(struct congestion *congestion, instant_t now)
{
    const struct congestion_round *round = &congestion->round;
    duration_t queue = round->shortest - congestion->bare;
    /* Any longer, and the sender was idle. */
    duration_t elapsed = earlier(now - round->began_at, 3 * round->longest / 2 + shortest_round(congestion));
    double delivered_per_s = (double)(round->acked_bytes + 1) / to_seconds(elapsed);
    bool outdone = round->busy && delivered_per_s > START_GROWTH * best_delivered_per_s(congestion);
    if (congestion->phase != CONGESTION_LISTEN && (round->busy || delivered_per_s > best_delivered_per_s(congestion)))
        congestion->delivered_per_s[congestion->busy_rounds++ % CONGESTION_HISTORY_ROUNDS] = delivered_per_s;
    bool had_room = outdone || (!round->busy && congestion->phase != CONGESTION_EASE);
    losses_end_round(&congestion->losses, had_room && queue <= 2 * usual_aim(congestion));

    /* A link that has slowed cannot wait for the easing to end. */
    if (!congestion->is_starting && (congestion->phase == CONGESTION_EASE || congestion->phase == CONGESTION_REFILL) &&
        round->busy && !congestion->contested && queue > congestion->bare / 2 + 2 * usual_aim(congestion))
        follow_queue(congestion, queue, delivered_per_s, now);
    switch (congestion->phase) {
    case CONGESTION_START:
        end_start_round(congestion, outdone, now);
        break;
    case CONGESTION_STEADY:
        measure_jitter(congestion);
        /* A shorter queue costs no speed, so less evidence will do for that. */
        if (round->busy && losses_hint_overflow(&congestion->losses))
            note_depth(congestion);
        if (round->busy && losses_overflow(&congestion->losses))
            answer_overflow(congestion, now);
        else if (round->busy)
            follow_queue(congestion, queue, delivered_per_s, now);
        break;
    case CONGESTION_EASE:
        if (congestion->is_starting)
            judge_start(congestion, queue, now);
        losses_end_gentle(&congestion->losses, now);
        congestion->phase = CONGESTION_LISTEN;
        break;
    case CONGESTION_LISTEN:
        take_floor(congestion, now);
        congestion->phase = congestion->is_starting ? CONGESTION_START : CONGESTION_REFILL;
        break;
    case CONGESTION_REFILL:
        congestion->phase = CONGESTION_STEADY;
        break;
    }
    begin_round(congestion, now);
}

void congestion_timed(struct congestion *congestion, duration_t round_trip, instant_t now)
{
    struct congestion_round *round = &congestion->round;
    round_trip = later(round_trip, 1);
    congestion->smoothed += congestion->smoothed ? (round_trip - congestion->smoothed) / 8 : round_trip;
    congestion->bare = congestion->bare ? earlier(congestion->bare, round_trip) : round_trip;
    round->shortest = round->shortest ? earlier(round->shortest, round_trip) : round_trip;
    round->longest = later(round->longest, round_trip);
    round->rise = later(round->rise, round_trip - round->shortest);
    round->fall = later(round->fall, round->longest - round_trip);
    if (now - round_trip >= round->began_at && now - round->began_at >= shortest_round(congestion))
        end_round(congestion, now);
    if (congestion->phase == CONGESTION_START ? start_must_ease(congestion)
                                              : congestion->phase == CONGESTION_STEADY && now >= congestion->ease_at) {
        ease(congestion, now);
        begin_round(congestion, now);
    }
}

uint64_t congestion_window_bytes(const struct congestion *congestion)
{
    return (uint64_t)congestion->window_bytes;
}

double congestion_pace_bytes_per_s(const struct congestion *congestion)
{
    duration_t round_trip = congestion->smoothed ? congestion->smoothed : GUESSED_ROUND_TRIP;
    duration_t aimed = congestion->bare + aim(congestion);
    double per_s = congestion->window_bytes / to_seconds(round_trip);
    switch (congestion->phase) {
    case CONGESTION_START:
        return per_s * (doubles(congestion) ? DOUBLING_PACE : START_PACE);
    case CONGESTION_STEADY:
        return per_s * STEADY_PACE;
    case CONGESTION_EASE:
        /* The longer the queue, the less is sent, so that one round always drains our share of it. */
        return EASE_PACE * fmin(1, (double)aimed / (double)round_trip) *
               fmin(per_s, fmax(best_delivered_per_s(congestion), per_s / 4));
    default:
        /* The window was made for a round trip with the queue that has just drained. */
        return STEADY_PACE * congestion->window_bytes / to_seconds(later(round_trip, aimed));
    }
}
