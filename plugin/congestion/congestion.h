/* Decides how much a QUIC connection keeps in flight, and how fast it sends. docs/internals/congestion.md has the
 * reasons.
 *
 * Once in each round trip the window moves towards a queue of a few milliseconds, as in FAST TCP (Wei et al., 2006).
 * Loss counts only where it is more than the link loses by chance (losses.h). Now and then the sender eases off for one
 * round, which shows the bare round trip and the chance loss. A queue that outlasts our own retreat is another
 * sender's, and the window is then no smaller than that sender's would be (cubic.h). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "congestion/cubic.h"
#include "congestion/losses.h"

#define CONGESTION_HISTORY_ROUNDS 8

/* What is heard in one round was sent in the round before. */
enum congestion_phase {
    CONGESTION_START,  /* The window grows fast */
    CONGESTION_STEADY, /* It follows the queue */
    CONGESTION_EASE,   /* The pace is so low that our queue drains */
    CONGESTION_LISTEN, /* The acks of that come in */
    CONGESTION_REFILL, /* The acks still show less queue than the window makes */
};

struct congestion_round {
    instant_t began_at;
    duration_t shortest, longest; /* Round trips; 0 for none */
    duration_t rise, fall;        /* The largest, from any earlier one */
    uint64_t acked_bytes;
    uint64_t peak_bytes; /* In flight */
    bool busy;           /* The round before it used its window */
};

struct congestion {
    size_t packet_bytes;
    double window_bytes;
    enum congestion_phase phase;
    struct congestion_round round;

    duration_t smoothed; /* Round trip; 0 until measured */
    duration_t bare;     /* With none of our queue */
    duration_t floor;    /* What the last easing showed */
    duration_t jitter;
    duration_t last_queue, last_shortest, last_longest; /* Of the round before */
    duration_t depth;                                   /* The queue at which the buffer overflowed, or 0 */
    instant_t ease_at;
    duration_t calendar_offset;
    double delivered_per_s[CONGESTION_HISTORY_ROUNDS]; /* In busy rounds */
    uint64_t busy_rounds;
    unsigned flat_rounds;  /* In the start: those that delivered little more than the last */
    unsigned empty_rounds; /* In a row, with no queue */
    unsigned long_rounds;  /* In a row, with too long a queue */
    double best_window_bytes;
    double known_bytes; /* The window before a move, which ends the start */
    bool is_starting;   /* Also while a start eases off, to see whether it has filled the link */
    bool contested;     /* The window is no smaller than the rival's */
    bool yielding;      /* And no larger */

    struct losses losses;
    struct cubic rival;
};

/* `now` and `calendar_offset` add up to the time of day. */
void congestion_init(struct congestion *congestion, size_t packet_bytes, duration_t calendar_offset, instant_t now);
/* One end has another address. As a rule the link is the same, but that must be shown again. */
void congestion_moved(struct congestion *congestion, instant_t now);
/* Nothing has got through for several round trips. */
void congestion_cut_off(struct congestion *congestion, instant_t now);

void congestion_sent(struct congestion *congestion, uint64_t in_flight_bytes);
void congestion_acked(struct congestion *congestion, size_t bytes, instant_t sent_at);
void congestion_lost(struct congestion *congestion, uint64_t number, instant_t sent_at, instant_t now);
/* Follows the packets that one ack has settled, if its newest is among them. */
void congestion_timed(struct congestion *congestion, duration_t round_trip, instant_t now);

uint64_t congestion_window_bytes(const struct congestion *congestion);
double congestion_pace_bytes_per_s(const struct congestion *congestion);
