/*
 * Subscribers that probably share a bottleneck take turns with their large messages, oldest message first.
 *
 * The site sends at the limit of site/flow.h. The oldest transfer is offered most of that, and each younger one most of
 * what is left. The next turn begins when the transfers, but for the youngest, could not keep the link busy until the
 * youngest has reached speed.
 */
#pragma once

#include "base/heap.h"
#include "site/flow.h"

/* What TCP says about one member that is sending. */
struct site_progress {
    uint64_t delivered_bytes, resent_bytes; /* since the last report */
    uint64_t remaining_bytes;
    double wanted_rate; /* at which it would send if it had no share to keep to */
    duration_t round_trip, least_round_trip;
    bool speeding_up; /* in slow start */
    bool restartable; /* it can be put back there */
    bool stuck;
};

/* All zero is a member that neither waits nor sends. It can do both: wait for its next turn while one ends. */
struct site_member {
    struct heap_node place;
    struct site_member *prev, *next; /* in `sending`, oldest first */
    uint32_t wanted_bytes;
    bool granted; /* it has a turn, and has not used it yet */
    bool stalled;
    bool queues_alone; /* so far in this round */
    struct site_progress latest;
    instant_t started_at, advanced_at;
    uint64_t round_bytes;
    double load;    /* its part of the site's */
    double share;   /* the most that it may send now, in bytes per second; 0 is no limit */
    double ceiling; /* the rate of its own link; 0 unless it has been seen to have one */
};

struct site {
    struct heap waiting;
    struct site_member *sending;
    uint32_t member_count; /* kept by the caller */
    uint32_t waiting_count, sending_count;
    uint32_t moving_count; /* those of `sending` that have not stalled */
    double load;           /* 1 keeps the link busy until the horizon */
    /* Since the site was last idle: what has started, and its first message times the members, who may all get it. */
    uint64_t started_bytes, expected_bytes;
    duration_t horizon;
    double ceiling; /* that of the fastest member, which stands for those that have none yet */
    struct site_flow flow;
    struct flow_look look; /* being gathered from site_report() */
};

void site_init(struct site *site);

/* Whether the member may start a message now. If not it waits, until site_grant() returns it. */
bool site_request(struct site *site, struct site_member *member, uint32_t bytes, instant_t waiting_since);

/* The member starts a message, with or without a turn. */
void site_start(struct site *site, struct site_member *member, uint32_t bytes, instant_t now);

/* The member no longer wants the turn that it waits for or was granted. */
void site_withdraw(struct site *site, struct site_member *member);

/* It is gone, and so is whatever it was sending. */
void site_leave(struct site *site, struct site_member *member);

/* Report on each member of `sending`, which that may remove from the list. Then review, which sets their shares. */
void site_report(struct site *site, struct site_member *member, const struct site_progress *progress, instant_t now);
void site_review(struct site *site, instant_t now);

/* Whether its TCP should start anew, having taken chance loss or an earlier share for the link's limit. */
bool site_member_lags(const struct site *site, const struct site_member *member);

/* The next member whose turn has come, or NULL. The turn lapses at the next report. */
struct site_member *site_grant(struct site *site);

/* How many transfers like the present ones may run at once. */
double site_width(const struct site *site);
