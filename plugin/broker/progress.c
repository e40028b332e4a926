#include "broker/progress.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "broker/backlog.h"
#include "broker/memory.h"

/* A keepalive is counted in whole seconds. */
#define SAMPLE_INTERVAL SECOND
/* With less than a few segments queued it is a trickle, which the kernel of a hung client acknowledges too. */
#define DOWNLOAD_BYTES 4096
/* "Much longer than the estimate allows", and never less than TCP takes to back off four times from 300 ms. */
#define STALL_TIMEOUTS 4
#define SHORTEST_STALL (5 * SECOND)

static uint64_t waiting_count(const struct subscriber *subscriber)
{
    return subscriber->queue.load[LANE_SMALL].messages + subscriber->queue.load[LANE_LARGE].messages;
}

static bool awaits_acks(const struct subscriber *subscriber)
{
    return subscriber->memory.backlog_count > waiting_count(subscriber);
}

/* Returns whether the subscriber has done any of what we are waiting for. */
static bool sample(struct subscriber *subscriber)
{
    struct session_memory *own = &subscriber->memory;
    int queued_bytes = 0;
    ioctl(mosquitto_client_socket(subscriber->client), SIOCOUTQ, &queued_bytes);
    int64_t passed_bytes = (int64_t)mosquitto_client_bytes_written(subscriber->client) - queued_bytes;
    bool advanced = passed_bytes > own->socket_passed_bytes;
    bool downloading = advanced && (queued_bytes >= DOWNLOAD_BYTES || own->socket_queued_bytes >= DOWNLOAD_BYTES);
    own->socket_passed_bytes = passed_bytes;
    own->socket_queued_bytes = queued_bytes;
    if (downloading)
        own->heard_at = subscriber->lanes->now;
    return downloading || (!awaits_acks(subscriber) && (advanced || queued_bytes == 0));
}

/* The patience is fixed now, because the estimate grows with the stall itself. */
static void note_movement(struct subscriber *subscriber)
{
    struct session_memory *own = &subscriber->memory;
    uint64_t waiting_bytes = subscriber->queue.load[LANE_SMALL].bytes + subscriber->queue.load[LANE_LARGE].bytes;
    uint64_t sent_bytes = own->backlog_bytes - waiting_bytes - backlog_entry_bytes(own->backlog_count);
    own->moved_at = subscriber->lanes->now;
    own->patience = later(SHORTEST_STALL, STALL_TIMEOUTS * link_timeout(&subscriber->link, sent_bytes));
}

static void set_stalled(struct subscriber *subscriber, bool stalled)
{
    subscriber->lanes->memory->stalled_count += (uint64_t)stalled - (uint64_t)subscriber->memory.stalled;
    subscriber->memory.stalled = stalled;
}

static void sample_due(struct timer *timer)
{
    struct subscriber *subscriber = container_of(timer, struct subscriber, memory.progress_timer);
    struct session_memory *own = &subscriber->memory;
    instant_t now = subscriber->lanes->now;
    /* If we are not reading it, or wait for the disk, the fault is ours. */
    bool moved = sample(subscriber) || own->acked || (!own->stalled && (own->not_read || own->reader_prev));
    bool stalled = !moved && now - own->moved_at > own->patience;
    own->acked = false;
    if (stalled && !own->stalled)
        lanes_log(MOSQ_LOG_WARNING, "Client %s is stalled (no progress for %.0f s).", subscriber_id(subscriber),
                  to_seconds(now - own->moved_at));
    else if (!stalled && own->stalled)
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is no longer stalled (after %.0f s).", subscriber_id(subscriber),
                  to_seconds(now - own->moved_at));
    set_stalled(subscriber, stalled);
    if (moved)
        note_movement(subscriber);
    own->watched = own->socket_queued_bytes > 0 || awaits_acks(subscriber) || own->reader_prev;
    if (own->watched)
        timer_set(&subscriber->lanes->timers, timer, now + SAMPLE_INTERVAL);
}

void progress_start_watching(struct subscriber *subscriber)
{
    subscriber->memory.watched = true;
    note_movement(subscriber);
    timer_set(&subscriber->lanes->timers, &subscriber->memory.progress_timer, subscriber->lanes->now + SAMPLE_INTERVAL);
}

void progress_connected(struct subscriber *subscriber)
{
    struct session_memory *own = &subscriber->memory;
    own->progress_timer.fire = sample_due;
    own->socket_passed_bytes = (int64_t)mosquitto_client_bytes_written(subscriber->client);
    own->socket_queued_bytes = 0;
    own->heard_at = 0;
    progress_start_watching(subscriber);
}

void progress_disconnected(struct subscriber *subscriber)
{
    timer_cancel(&subscriber->lanes->timers, &subscriber->memory.progress_timer);
    set_stalled(subscriber, false);
}

int progress_idle_seconds(void *session)
{
    struct subscriber *subscriber = session;
    struct session_memory *own = &subscriber->memory;
    instant_t now = lanes_read_clock(subscriber->lanes);
    if (memory_is_paused(subscriber) || own->reader_prev)
        return 0;
    if (own->watched)
        own->acked |= sample(subscriber);
    return own->heard_at ? (int)((now - own->heard_at) / SECOND) : -1;
}

bool memory_is_stalled(const struct subscriber *subscriber)
{
    return subscriber->memory.stalled;
}
