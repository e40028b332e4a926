/* Follows device records through the queues of their subscribers, for two purposes.
 *
 * Pacing: a device's unpacking waits while a subscriber of its records has its fill of them. A subscriber that leaves a
 * record waiting for the whole of `patience` and takes next to nothing meanwhile, connected or not, is passed over:
 * nothing waits for it, and its queue's own limits apply, until it is taking messages again.
 *
 * Settling: a record is unsettled while it is in the queue of a subscriber that is not passed over. A crash would lose
 * it, so it is left out of the stored cursor. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/time.h"

struct catchup_ticket;
struct catchup_claim;
struct catchup_follower;

/* How a message left a queue. */
enum catchup_departure {
    CATCHUP_DELIVERED,
    CATCHUP_RELEASED, /* Discarded, or in the care of Mosquitto's persistence */
    CATCHUP_LOST,     /* To a shutdown. A record that all its subscribers lose stays unsettled. */
    CATCHUP_OWED,     /* Lost, and the device must send it again whoever else has it */
};

/* A device, as a source of records. Starts zeroed. */
struct catchup_source {
    struct catchup_ticket *tickets; /* Its unsettled records */
    size_t ticket_count;
    struct catchup_follower *fullest; /* Of the subscribers that it has filled */
    struct catchup_source *prev_waiter, *next_waiter;
};

/* A subscriber that has been given records. Starts zeroed but for its fill. */
struct catchup_follower {
    size_t fill_records;
    size_t fill_bytes;

    struct catchup_claim *claims; /* Its unsettled records, by queue entry */
    size_t records;
    size_t bytes;
    bool full;        /* From its fill down to three quarters of it */
    bool overfull;    /* From one and a half times its fill down to its fill */
    bool passed_over; /* The caller resets it if the subscriber's queue is empty */
    instant_t period_start;
    size_t period_work;
    struct catchup_source *waiters;
};

struct catchup_pace {
    duration_t patience;
    /* Some record of this source has settled. */
    void (*settled)(struct catchup_source *source);

    size_t overfull_followers;
    bool relieved; /* A source that had to wait may go on. The caller resets it. */

    /* The record that is being published */
    struct catchup_source *source;
    uint64_t number;
    bool paced;
    struct catchup_ticket *ticket;
};

/* Brackets the publishing of a record, during which catchup_pace_queued() is called for each subscriber. */
void catchup_pace_begin(struct catchup_pace *pace, struct catchup_source *source, uint64_t number, bool paced);
void catchup_pace_end(struct catchup_pace *pace);
/* If memory is short, the record is not followed. */
void catchup_pace_queued(struct catchup_pace *pace, struct catchup_follower *follower, const void *entry, size_t bytes,
                         instant_t now);
/* Any message, a record or not, has left the follower's queue. */
void catchup_pace_removed(struct catchup_pace *pace, struct catchup_follower *follower, const void *entry, size_t bytes,
                          enum catchup_departure departure, instant_t now);

bool catchup_pace_allows(const struct catchup_pace *pace, const struct catchup_source *source);

/* When the follower will have been too slow, unless it gets on. */
instant_t catchup_pace_deadline(const struct catchup_pace *pace, const struct catchup_follower *follower);
/* Stops waiting for the follower, and settles its records. Also comes before freeing one. */
void catchup_pace_pass_over(struct catchup_pace *pace, struct catchup_follower *follower, instant_t now);

/* Writes the `ticket_count` numbers of the source's unsettled records. */
void catchup_pace_unsettled(const struct catchup_source *source, uint64_t *numbers);
/* The source is going away, or its numbers are about to mean other records. */
void catchup_pace_forget(struct catchup_source *source);
