/*
 * Subscribers that probably share a bottleneck take turns with their large messages, oldest message first.
 * A turn lasts until the peer has acknowledged the message. How many run at once is site/width.h's business,
 * and how fast site/rate.h's.
 */
#pragma once

#include "base/heap.h"
#include "site/rate.h"

/* All zero is a member that neither waits nor sends. It can do both: wait for its next turn while one ends. */
struct site_member {
    struct heap_node place;
    struct site_member *prev, *next; /* in `sending` */
    uint32_t wanted_bytes;
    bool granted; /* it has a turn, and has not used it yet */
    uint64_t remaining_bytes;
    double load; /* its part of the site's */
    uint64_t window_bytes;
    instant_t started_at;
    instant_t advanced_at;
};

struct site {
    struct heap waiting;
    struct site_member *sending;
    uint32_t waiting_count;
    uint32_t sending_count;
    double load;
    struct site_width width;
    struct site_rate rate;
    uint64_t window_bytes;     /* what the members could send in the next round trip */
    struct site_sample sample; /* being gathered from site_report() */
};

/* What TCP says about one member that is sending. */
struct site_progress {
    uint64_t delivered_bytes; /* since the last report */
    uint64_t remaining_bytes;
    uint64_t flight_bytes; /* the part of those that TCP has sent */
    uint64_t window_bytes;
    duration_t round_trip;
    duration_t least_round_trip;
    bool stuck;
};

void site_init(struct site *site);

/* Whether the member may start a message now. If not it waits, until site_grant() returns it. */
bool site_request(struct site *site, struct site_member *member, uint32_t bytes, instant_t waiting_since);

/* The member starts a message, with or without a turn. */
void site_start(struct site *site, struct site_member *member, uint32_t bytes, uint64_t window_bytes, instant_t now);

/* The member no longer wants the turn that it waits for or was granted. */
void site_withdraw(struct site *site, struct site_member *member);

/* It is gone, and so is whatever it was sending. */
void site_leave(struct site *site, struct site_member *member);

/* Report on each member of `sending`, which that may remove from the list, then review. */
void site_report(struct site *site, struct site_member *member, const struct site_progress *progress, instant_t now);
void site_review(struct site *site, instant_t now);

/* The most that a member should send now, in bytes per second; 0 is no limit. */
double site_share(const struct site *site, const struct site_member *member);

/* The next member whose turn has come, or NULL. The turn lapses at the next report. */
struct site_member *site_grant(struct site *site);
