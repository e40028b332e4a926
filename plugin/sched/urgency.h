/* When a subscriber's urgent messages go ahead of its others, and when they must not.
 *
 * They go first, and some places in the in-flight window are theirs alone. But where passing would spare only a brief
 * wait they keep their place in line, and after a burst they leave a quarter of the link to the others. */
#pragma once

#include "sched/choice.h"

/* All zero is a fresh start. */
struct urgency {
    uint64_t burst_bytes;    /* Sent while others waited */
    int64_t owed_bytes;      /* To the others. Below 0 after a large one */
    instant_t passing_since; /* With none of the others sent; 0 if they are not being passed */
    uint32_t in_flight;
};

enum urgent_turn {
    URGENT_GOES,
    URGENT_IN_LINE, /* An older message goes if it can, and otherwise nothing until the deadline */
    URGENT_YIELDS,  /* Any other message goes if it can, and otherwise the urgent one */
};

/* How many places of a window are kept, if there are urgent topics. */
uint32_t urgent_slots(uint64_t window_messages);
/* How many of the free places the other messages may take. */
int urgency_other_slots(const struct urgency *urgency, uint32_t kept_slots, int free_slots);

/* For the queue's next urgent message. `at->free_slots` are those for the others. */
enum urgent_turn urgency_turn(const struct urgency *urgency, const struct situation *at,
                              const struct queue_entry *urgent, instant_t *until);
/* Call for each message that is sent, before it leaves the queue. */
void urgency_sent(struct urgency *urgency, const struct queue *queue, const struct queue_entry *entry, instant_t now);
