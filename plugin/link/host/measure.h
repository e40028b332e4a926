/* Takes the samples for a session's link estimate: it sends the probes, times acks, and asks TCP. */
#pragma once

#include "link/host/inflow.h"
#include "link/meter.h"
#include "link/options.h"
#include "link/padding.h"
#include "session/host/session.h"

struct links {
    struct link_options options;
    uint64_t congested_count;
};

/* From the session's policy. */
struct probe_settings {
    duration_t threshold_l, interval;
    bool sparing; /* Probes give way to messages */
};

/* A message on its way, of which `entry` is only compared. */
struct sent_message {
    const struct entry *entry;
    uint32_t bytes;
    bool urgent; /* so it carries no padding */
};

struct link_part {
    struct session *session;
    struct probe_settings settings;
    const instant_t *site_busy_until; /* NULL if it is in no site */
    struct link_estimate estimate;
    bool congested;
    bool has_acked; /* anything, on this connection */
    instant_t congested_at, connected_at;
    instant_t speed_read_at;

    struct timer timer;
    int free_slots;     /* in the in-flight window, when the latest message was chosen */
    bool large_waiting; /* likewise */
    bool subscriptions_changed;

    struct prober prober;
    struct padding padding;
    const struct entry *padded; /* the outstanding probe, if it is one; only compared */
    bool goes_by_padding;       /* the estimate's latest probe was a padded message */
    bool probe_outstanding;
    uint32_t probe_bytes;
    instant_t probe_sent_at;
    instant_t probe_checked_at; /* when it was last seen to be unanswered */
    instant_t probe_check_due;

    struct inflow inflow;
    struct meter meter;
    instant_t meter_due;
    bool large_in_socket;
    instant_t large_sent_at;

    struct sent_message timed; /* one at a time, as TCP does */
    instant_t timed_at;
    instant_t timed_check_due;      /* 0 unless it is large: a timer that is late for this has met a stall */
    struct sent_message last_large; /* until it is acknowledged */
};

extern const struct module link_module;

/* Call after a sample or a setting has changed: logs a change in congestion, and has the session decide again. */
void measure_reconsider(struct session *session);

/* `bytes` is 0 for a message that has been seen before. */
void measure_saw_large(struct session *session, uint32_t bytes);

/* Whether the last large message has left the socket. If not, the session is woken when it has. */
bool measure_socket_clear(struct session *session);
/* How much longer the large message that has just left the socket queues in the network. */
duration_t measure_own_queue(struct session *session);

/* All zero while the link is congested. */
struct link_speed measure_speed(struct session *session);

/* From the `next` hook: sends a probe if one is due, and says whether it did. */
bool measure_send_probe(struct session *session, int free_slots, bool large_waiting);

/* Call before the estimate is consulted: it tells a late probe from one whose answer lies unread, or was lost. */
void measure_check_probe(struct session *session);

/* Until when a large message waits for a fresh probe. */
instant_t measure_awaited_until(const struct session *session);

void measure_sent(struct session *session, struct sent_message message, enum lane lane, bool awaits_ack);
/* `entry` is NULL for a probe. */
void measure_acked(struct session *session, const struct entry *entry, bool large_waiting);
/* The entry is about to be freed. */
void measure_forget(struct session *session, const struct entry *entry);
