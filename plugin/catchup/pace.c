#include "catchup/pace.h"

#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

/* Keeping up is finishing this much work within the patience. A message is one unit, and one more for each 4 KB.
 * At the default of 30 s that is about two messages a second or 70 kbit/s. One message at a time over a geostationary
 * satellite is slower, but Mosquitto's default window of twenty is eight times faster. */
#define WORK_PER_PATIENCE 64
#define BYTES_PER_WORK 4096

/* An unsettled record. */
struct catchup_ticket {
    struct catchup_ticket *prev, *next;
    struct catchup_source *source; /* NULL once forgotten */
    uint64_t number;
    size_t claims;
    bool lost_by_some;
    bool kept_by_some;
    bool owed;
};

/* An unsettled record in one subscriber's queue. */
struct catchup_claim {
    const void *entry;
    struct catchup_ticket *ticket;
    bool paced;
    size_t bytes;
    instant_t queued;
    UT_hash_handle hh;
};

/* 1 at the follower's fill. */
static double fullness(const struct catchup_follower *follower)
{
    double by_records = (double)follower->records / (double)follower->fill_records;
    double by_bytes = (double)follower->bytes / (double)follower->fill_bytes;
    return by_records > by_bytes ? by_records : by_bytes;
}

static void stop_waiting(struct catchup_source *source)
{
    if (source->fullest)
        DL_DELETE2(source->fullest->waiters, source, prev_waiter, next_waiter);
    source->fullest = NULL;
}

static void update_level(struct catchup_pace *pace, struct catchup_follower *follower)
{
    double level = fullness(follower);
    /* A source learns that a subscriber is full by giving it one more record. A crowd of sources could overflow it
     * that way, so an overfull subscriber stops them all. Two large records are no crowd. */
    bool overfull = follower->records > 2 && level >= (follower->overfull ? 1 : 1.5);
    if (overfull != follower->overfull) {
        follower->overfull = overfull;
        pace->overfull_followers += overfull ? 1 : -1;
        pace->relieved |= !overfull;
    }

    follower->full = follower->full ? level > 0.75 : level >= 1;
    while (!follower->full && follower->waiters) {
        stop_waiting(follower->waiters);
        pace->relieved = true;
    }
}

static void start_period(struct catchup_follower *follower, instant_t now)
{
    follower->period_start = now;
    follower->period_work = 0;
}

void catchup_pace_begin(struct catchup_pace *pace, struct catchup_source *source, uint64_t number, bool paced)
{
    pace->source = source;
    pace->number = number;
    pace->paced = paced;
    pace->ticket = NULL;
}

static void release(struct catchup_pace *pace, struct catchup_ticket *ticket)
{
    if (--ticket->claims)
        return;
    struct catchup_source *source = ticket->source;
    if (source && (ticket->owed || (ticket->lost_by_some && !ticket->kept_by_some)))
        return;
    if (source) {
        DL_DELETE(source->tickets, ticket);
        source->ticket_count--;
        pace->settled(source);
    }
    free(ticket);
}

void catchup_pace_end(struct catchup_pace *pace)
{
    if (pace->ticket)
        release(pace, pace->ticket);
    pace->source = NULL;
    pace->ticket = NULL;
}

/* Made for the first subscriber. It holds a claim of its own until catchup_pace_end(). */
static struct catchup_ticket *current_ticket(struct catchup_pace *pace)
{
    if (!pace->ticket && (pace->ticket = malloc(sizeof(*pace->ticket)))) {
        *pace->ticket = (struct catchup_ticket){.source = pace->source, .number = pace->number, .claims = 1};
        DL_APPEND(pace->source->tickets, pace->ticket);
        pace->source->ticket_count++;
    }
    return pace->ticket;
}

void catchup_pace_queued(struct catchup_pace *pace, struct catchup_follower *follower, const void *entry, size_t bytes,
                         instant_t now)
{
    struct catchup_claim *claim;
    if (follower->passed_over || !current_ticket(pace) || !(claim = malloc(sizeof(*claim))))
        return;
    *claim = (struct catchup_claim){
        .entry = entry, .ticket = pace->ticket, .paced = pace->paced, .bytes = bytes, .queued = now};
    HASH_ADD_PTR(follower->claims, entry, claim);
    if (!claim->hh.tbl) {
        free(claim);
        return;
    }
    pace->ticket->claims++;
    if (!claim->paced)
        return;

    follower->records++;
    follower->bytes += bytes;
    update_level(pace, follower);
    struct catchup_source *source = pace->source;
    if (follower->full && (!source->fullest || fullness(follower) > fullness(source->fullest))) {
        stop_waiting(source);
        source->fullest = follower;
        DL_APPEND2(follower->waiters, source, prev_waiter, next_waiter);
    }
}

static void free_claim(struct catchup_pace *pace, struct catchup_follower *follower, struct catchup_claim *claim)
{
    if (claim->paced) {
        follower->records--;
        follower->bytes -= claim->bytes;
    }
    release(pace, claim->ticket);
    free(claim);
}

void catchup_pace_removed(struct catchup_pace *pace, struct catchup_follower *follower, const void *entry, size_t bytes,
                          enum catchup_departure departure, instant_t now)
{
    if (departure == CATCHUP_DELIVERED) {
        if (follower->passed_over && now - follower->period_start > pace->patience)
            start_period(follower, now);
        follower->period_work += 1 + bytes / BYTES_PER_WORK;
        if (follower->period_work >= WORK_PER_PATIENCE) {
            follower->passed_over = false;
            start_period(follower, now);
        }
    }

    struct catchup_claim *claim;
    HASH_FIND_PTR(follower->claims, &entry, claim);
    if (claim) {
        claim->ticket->owed |= departure == CATCHUP_OWED;
        claim->ticket->lost_by_some |= departure == CATCHUP_LOST;
        claim->ticket->kept_by_some |= departure != CATCHUP_LOST;
        HASH_DEL(follower->claims, claim);
        free_claim(pace, follower, claim);
        update_level(pace, follower);
    }
}

bool catchup_pace_allows(const struct catchup_pace *pace, const struct catchup_source *source)
{
    return !source->fullest && !pace->overfull_followers;
}

instant_t catchup_pace_deadline(const struct catchup_pace *pace, const struct catchup_follower *follower)
{
    return follower->claims ? later(follower->period_start, follower->claims->queued) + pace->patience : NEVER;
}

void catchup_pace_pass_over(struct catchup_pace *pace, struct catchup_follower *follower, instant_t now)
{
    struct catchup_claim *claim = follower->claims;
    HASH_CLEAR(hh, follower->claims);
    while (claim) {
        struct catchup_claim *next = claim->hh.next;
        free_claim(pace, follower, claim);
        claim = next;
    }
    update_level(pace, follower);
    follower->passed_over = true;
    start_period(follower, now);
}

void catchup_pace_unsettled(const struct catchup_source *source, uint64_t *numbers)
{
    for (const struct catchup_ticket *ticket = source->tickets; ticket; ticket = ticket->next)
        *numbers++ = ticket->number;
}

void catchup_pace_forget(struct catchup_source *source)
{
    for (struct catchup_ticket *ticket = source->tickets, *next; ticket; ticket = next) {
        next = ticket->next;
        ticket->source = NULL;
        if (!ticket->claims)
            free(ticket);
    }
    stop_waiting(source);
    *source = (struct catchup_source){0};
}
