/* Tells chance loss from a full buffer. Chance takes the same share however little is sent, so it is measured on the
 * packets that were sent well below the link's rate. Only what exceeds that share beyond doubt is an overflow.
 *
 * Neighbours that are lost together count once: a fade takes all the packets of its time, and says nothing about their
 * rate. */
#pragma once

#include <stdbool.h>

#include "base/time.h"

struct loss_count {
    double packets, losses;
};

struct losses {
    struct loss_count all;
    struct loss_count gentle; /* Of packets that cannot have filled a buffer */
    struct loss_count recent; /* Of the others, since they last looked like chance */
    struct loss_count round, last_round;
    struct loss_count eased; /* Of the last gentle spell, until it is judged */
    struct loss_count raw;   /* Of the last few rounds, with runs counted in full */
    unsigned heavy_rounds;
    instant_t gentle_from, gentle_until;
    instant_t answered_at; /* What was sent before this has had its effect */
    uint64_t run_first, run_last;
};

void losses_acked(struct losses *losses, instant_t sent_at);
void losses_lost(struct losses *losses, uint64_t number, instant_t sent_at);
/* What is sent from now until losses_end_gentle() cannot fill a buffer. */
void losses_begin_gentle(struct losses *losses, instant_t now);
void losses_end_gentle(struct losses *losses, instant_t now);
/* Its losses are chance, unless others kept the buffer full meanwhile. */
void losses_judge_gentle(struct losses *losses, bool by_chance);
/* With `had_room`, it has turned out that the round before this one did not fill the link. */
void losses_end_round(struct losses *losses, bool had_room);

double losses_chance(const struct losses *losses);
/* Whether most rounds of so many packets lose none. If not, TCP cannot fill a buffer here. */
bool losses_are_rare(const struct losses *losses, double round_packets);
bool losses_overflow(const struct losses *losses);
/* The same on half the evidence, which chance alone often gives. */
bool losses_hint_overflow(const struct losses *losses);
void losses_answered(struct losses *losses, instant_t now);
