/*
 * The estimate of one subscriber's link. A message's round trip is a * size + b (Fuchs 2007, section 2.3.4).
 *
 * Three kinds of sample feed it, and each is compared with its own calm mean and deviation:
 *
 *   acks of small messages   b, and the queue that other traffic keeps standing
 *   transfers, large acks    a
 *   probes                   both, and they go on while large messages are held
 *
 * Slow samples belong to a spell of congestion and leave the calm figures alone, until the spell is so old that
 * it is the new normal.
 */
#pragma once

#include "base/rate.h"
#include "link/calm.h"
#include "link/spells.h"

/* threshold_l is at least this far above the calm mean: scheduling noise on either host is not congestion. */
#define LINK_MARGIN (20 * MILLISECOND)

struct link_probes {
    struct calm calm_s;
    float latest_s;  /* 0 unless the subscriber is being probed */
    float excused_s; /* how much of the outstanding probe's time may be our own doing */
    uint32_t bytes;
    uint8_t slow_run;  /* consecutive slow probes */
    bool proven;       /* the spell has shown more than chance loss */
    bool slow;         /* the verdict of the latest probe that had the link to itself */
    bool chance_loss;  /* may be what delays the outstanding probe */
    instant_t sent_at; /* NEVER when none is outstanding */
};

struct link_acks {
    struct calm calm_s;
    float standing_s; /* the shortest round trip of the last window: one late ack is not a queue */
    float shortest_s; /* in the current window */
    uint8_t slow_run; /* consecutive slow windows */
    instant_t window_began;
    instant_t latest_at;
};

struct link_transfers {
    struct calm calm_s_per_byte;
    float latest_s_per_byte;
    bool slow;
    instant_t slow_until; /* when a slow transfer stops saying anything about the present */
};

struct link_estimate {
    struct link_probes probes;
    struct link_acks acks;
    struct link_transfers transfers;
    struct spells spells;
    float spell_loss;    /* the share of packets that the current spell loses */
    float path_s;        /* TCP's shortest round trip */
    float threshold_s;   /* the configured threshold_l, or 0 */
    bool slow_is_normal; /* the link has settled above the configured threshold */
};

/* The best that a link has shown. All zero is one that is not known to be fast. */
struct link_speed {
    double bytes_per_s;
    duration_t round_trip;
};

void link_init(struct link_estimate *link);

/* Has spells of congestion judged by a fixed threshold_l; 0 goes back to the learned one. */
void link_set_threshold(struct link_estimate *link, duration_t configured);

/* A real message was acknowledged. The caller has taken our own queueing out of the round trip. */
void link_acked(struct link_estimate *link, instant_t now, uint32_t bytes, duration_t round_trip);

void link_probe_sent(struct link_estimate *link, instant_t now);
/* The probe just sent follows this many bytes of ours that have not crossed the link yet. */
void link_probe_behind(struct link_estimate *link, uint64_t bytes);
/* For this long the broker was not looking, so the probe may have been answered. */
void link_probe_excuse(struct link_estimate *link, duration_t unwatched);
/* Whether chance loss may be what delays the probe. */
void link_probe_chance_loss(struct link_estimate *link, bool likely);
void link_probe_acked(struct link_estimate *link, instant_t now, uint32_t bytes, duration_t round_trip);
/* No probe is outstanding and none is to come: ordinary traffic decides again. */
void link_probes_ended(struct link_estimate *link);

/* The peer acknowledged these bytes, and throughout that time we had data for it. */
void link_transferred(struct link_estimate *link, instant_t now, struct rate_sample sample);
/* The same, where chance loss set the pace: however slow, that is how this link is. */
void link_transferred_as_usual(struct link_estimate *link, struct rate_sample sample);

/* TCP has resent so many of the packets that it sent since the link was last calm, or carried a large message. */
void link_spell_losses(struct link_estimate *link, uint32_t resent, uint32_t sent);

void link_path_rtt(struct link_estimate *link, duration_t min_rtt);

/* Whether TCP's counters miss most of the link: the socket is not TCP, or it ends at a proxy far from the client. */
bool link_beyond_tcp(const struct link_estimate *link);

/* The round trip of a message of this size on the calm link; 0 when nothing is known. */
duration_t link_round_trip(const struct link_estimate *link, uint64_t bytes);

/* How long to wait for its ack before doubting it: four deviations more, and longer during congestion. */
duration_t link_timeout(const struct link_estimate *link, uint64_t bytes);

/* The calm rate; 0 when unknown. */
double link_rate_bytes_per_s(const struct link_estimate *link);

/* `tcp_bytes_per_s` is TCP's best sample, which resolves transfers that are too short for the estimate. */
struct link_speed link_speed(const struct link_estimate *link, double tcp_bytes_per_s);

/* threshold_l: `configured`, or if that is 0 the longest round trip that a probe takes on the calm link. */
duration_t link_threshold(const struct link_estimate *link, duration_t configured);

/*
 * The paper's RTT_latest: the latest probe's round trip, or the age of an unanswered one if that is more.
 * Without probes, what one would take going by ordinary traffic.
 */
duration_t link_latest(const struct link_estimate *link, instant_t now);

/* When link_latest() may fall with no new sample, because its evidence has grown old; else NEVER. */
instant_t link_stale_at(const struct link_estimate *link, instant_t now);

/* The round trip of a message of this size, on a link that is calm but for taking `probe` over a probe. */
duration_t link_scale(const struct link_estimate *link, duration_t probe, uint64_t bytes);

/* The round trip of a message of this size that starts now. */
duration_t link_round_trip_now(const struct link_estimate *link, uint64_t bytes, instant_t now);

/* How much later than on the calm link that message would arrive. */
duration_t link_extra_latency(const struct link_estimate *link, uint64_t bytes, instant_t now);

/* Whether the link is in a spell of congestion that neither a few lost packets nor our own queue explains. */
bool link_congested(const struct link_estimate *link, duration_t configured_threshold, instant_t now);

/* Whether lost packets, with no queue behind them, are all that this spell has to show. */
bool link_merely_lossy(const struct link_estimate *link, instant_t now);

/* Whether small messages meet a queue when none of our own data is ahead of them. */
bool link_others_queue(const struct link_estimate *link, instant_t now);

/* How long a congested link has been so. */
duration_t link_congested_for(const struct link_estimate *link, instant_t now);
