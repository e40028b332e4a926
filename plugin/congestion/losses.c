#include "congestion/losses.h"

#include <math.h>

/* So many packets give 5% to within a tenth. Older ones fade, for a link's losses change. */
#define MEMORY_PACKETS 2000
/* Standard deviations. The test is repeated at every ack, so it must be strict. */
#define DOUBT 3.0
/* An excess below this is not worth any of the link's speed. */
#define TOLERATED 0.003
#define RARE 0.01
#define RARE_PER_ROUND 0.3
/* Where others keep a buffer full, their overflow looks like chance. This bounds what we then add to it. */
#define MOST_CHANCE 0.12
/* So much loss, round after round, is an overflow even if it comes in runs. */
#define HEAVY 0.2
#define HEAVY_PACKETS 20
#define HEAVY_ROUNDS 2

static void add(struct loss_count *count, struct loss_count more)
{
    count->packets += more.packets;
    count->losses += more.losses;
    if (count->packets > MEMORY_PACKETS)
        *count = (struct loss_count){MEMORY_PACKETS, count->losses * MEMORY_PACKETS / count->packets};
}

static void note(struct losses *losses, instant_t sent_at, bool lost)
{
    struct loss_count one = {1, lost};
    add(&losses->all, one);
    if (sent_at >= losses->gentle_from && sent_at < losses->gentle_until) {
        add(&losses->eased, one);
    } else if (sent_at >= losses->answered_at) {
        add(&losses->recent, one);
        add(&losses->round, one);
    }
}

void losses_acked(struct losses *losses, instant_t sent_at)
{
    losses->raw.packets += sent_at >= losses->answered_at;
    note(losses, sent_at, false);
}

void losses_lost(struct losses *losses, uint64_t number, instant_t sent_at)
{
    if (sent_at >= losses->answered_at)
        add(&losses->raw, (struct loss_count){1, 1});
    /* A run may be reported from either end, and a packet that holds only an ack may lie within it. */
    if (losses->run_last && number + 2 >= losses->run_first && number <= losses->run_last + 2) {
        losses->run_first = number < losses->run_first ? number : losses->run_first;
        losses->run_last = number > losses->run_last ? number : losses->run_last;
        return;
    }
    losses->run_first = losses->run_last = number;
    note(losses, sent_at, true);
}

void losses_begin_gentle(struct losses *losses, instant_t now)
{
    losses->gentle_from = now;
    losses->gentle_until = NEVER;
}

void losses_end_gentle(struct losses *losses, instant_t now)
{
    losses->gentle_until = now;
}

void losses_judge_gentle(struct losses *losses, bool by_chance)
{
    if (by_chance)
        add(&losses->gentle, losses->eased);
    losses->eased = (struct loss_count){0};
    losses->gentle_until = losses->gentle_from;
}

double losses_chance(const struct losses *losses)
{
    return fmin(losses->gentle.losses / (losses->gentle.packets + 1), MOST_CHANCE);
}

void losses_end_round(struct losses *losses, bool had_room)
{
    if (had_room)
        add(&losses->gentle, losses->last_round);
    if (had_room || losses->recent.losses <= losses->recent.packets * (losses_chance(losses) + TOLERATED))
        losses->recent = had_room ? losses->round : (struct loss_count){0};
    if (losses->raw.packets >= HEAVY_PACKETS) {
        losses->heavy_rounds = losses->raw.losses > HEAVY * losses->raw.packets ? losses->heavy_rounds + 1 : 0;
        losses->raw = (struct loss_count){0};
    }
    losses->last_round = losses->round;
    losses->round = (struct loss_count){0};
}

bool losses_are_rare(const struct losses *losses, double round_packets)
{
    return losses->all.losses - 1 < fmin(RARE, RARE_PER_ROUND / round_packets) * losses->all.packets;
}

/* Compares two shares, of which either may rest on few packets. */
static bool exceeds_chance(const struct losses *losses, double doubt)
{
    struct loss_count gentle = losses->gentle, recent = losses->recent;
    if (gentle.packets == 0 || recent.losses < DOUBT)
        return false;
    double both = (gentle.losses + recent.losses) / (gentle.packets + recent.packets);
    double deviation = sqrt(both * (1 - both) * (1 / gentle.packets + 1 / recent.packets));
    return recent.losses / recent.packets - losses_chance(losses) > TOLERATED + doubt * deviation;
}

bool losses_overflow(const struct losses *losses)
{
    return losses->heavy_rounds >= HEAVY_ROUNDS || exceeds_chance(losses, DOUBT);
}

bool losses_hint_overflow(const struct losses *losses)
{
    return exceeds_chance(losses, DOUBT / 2);
}

void losses_answered(struct losses *losses, instant_t now)
{
    losses->answered_at = now;
    losses->heavy_rounds = losses->heavy_rounds >= HEAVY_ROUNDS;
    losses->raw = losses->recent = losses->round = losses->last_round = (struct loss_count){0};
}
