/* The load generator: every publisher and subscriber of a run, on one epoll loop and one clock. */
#pragma once

#include "mqtt.h"

#include <stdio.h>

struct client;

/* What differs between a publisher and a subscriber. */
struct role {
    void (*accepted)(struct client *client, bool session_present);
    void (*head)(struct client *client, const struct mqtt_head *head);
    void (*tail)(struct client *client, const uint8_t *bytes, size_t length, bool is_last);
};

struct client {
    struct load *load;
    const struct role *role;
    const char *id;
    struct endpoint endpoint;
    struct mqtt_session session;
    struct transport transport;
    struct mqtt_reader reader;
    uint32_t watched_events;
    uint32_t connections; /* started so far */
    uint32_t disconnects; /* not of our own making */
    bool fresh_id;        /* each connection has an id of its own */
    bool acks_at_once;    /* in TCP, so that a closed loop never waits 40 ms for Nagle's algorithm */
    bool accepted;
    bool prepared; /* has been ready for the run to start */
    bool stalled;
    bool leaving; /* closes once its output is written */
    bool malformed;
    int64_t reconnect_ns, ping_ns;
};

/* After the load, this much silence means that the rest is lost. It is twice the plugin's default max_hold. */
#define SILENCE_NS (40 * NS_PER_S)

struct publisher {
    struct client client; /* first, so that a role's callbacks can cast */
    const char *topic;
    size_t topic_length;
    size_t payload_bytes; /* 0 for readings */
    int qos;
    int64_t start_ns, stop_ns, interval_ns;
    uint32_t batch, count, window, record_every;
    uint32_t closed_loop;          /* messages on their way at once; 0 follows the schedule */
    const struct publisher *along; /* stop once its messages have all arrived */
    bool connects_per_message;
    uint32_t audience; /* subscribers */

    uint32_t sent, refused, unacknowledged, everywhere;
    uint32_t *arrivals; /* of each message in the closed loop */
    uint64_t delivered;
    int64_t last_arrival_ns;
    int64_t last_read_ns; /* of any of its messages' bytes */
    bool has_used_connection;
};

/* What one subscriber has had from one publisher. */
struct tally {
    bool expected;
    uint32_t received, doubled, reordered, next_sequence;
    uint8_t *seen; /* a bit for each sequence number */
    size_t seen_bytes;
};

struct subscriber {
    struct client client; /* first, so that a role's callbacks can cast */
    const char **filters;
    size_t filter_count;
    int qos;
    const char *probe_topic; /* empty for none */
    int64_t pause_ns, resume_ns;
    bool pauses_offline;

    struct tally *tallies; /* by publisher */
    uint8_t *unreleased;   /* a bit for each QoS 2 packet id */
    size_t awaited_subacks;
    uint32_t damaged, probes;
    struct {
        struct stamp stamp;
        size_t position;
        uint16_t packet_id;
        int qos;
        bool is_probe, intact;
    } incoming;
};

struct load {
    struct publisher *publishers;
    struct subscriber *subscribers;
    size_t publisher_count, subscriber_count;
    int64_t settle_ns, duration_ns, drain_ns;
    FILE *records;
    int epoll_fd;
    size_t prepared_count;
    bool started;
    int64_t zero_ns;      /* on the monotonic clock; every other time counts from it */
    int64_t now_ns;       /* as of the last read */
    int64_t last_read_ns; /* of a subscriber's PUBLISH bytes, probes aside */
    int64_t last_paused_ns;
    int64_t worst_lag_ns; /* how late the loop has been for a deadline */
};

extern const struct role publisher_role, subscriber_role;

void plan_read(struct load *load, const char *path);

void client_connect(struct client *client);
void client_close(struct client *client);
void client_handle(struct client *client, uint32_t events);
void client_flush(struct client *client);
void client_prepared(struct client *client);
void client_keep_alive(struct client *client);

static inline bool client_is_closed(const struct client *client)
{
    return client->transport.phase == TRANSPORT_CLOSED;
}

static inline int64_t publisher_scheduled_ns(const struct publisher *publisher, uint32_t sequence)
{
    return publisher->start_ns + (int64_t)(sequence / publisher->batch) * publisher->interval_ns;
}

/* Publishes what is due, and returns when to call again if nothing else happens. */
int64_t publisher_run(struct publisher *publisher);
void publisher_note_arrival(struct publisher *publisher, uint32_t sequence);
bool publisher_is_done(const struct publisher *publisher);
void publisher_report(const struct publisher *publisher);

/* Starts and ends pauses, and reconnects. */
void subscriber_tick(struct subscriber *subscriber);
void subscriber_report(const struct subscriber *subscriber);
