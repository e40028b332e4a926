/* Whether what is sent to a client is getting anywhere: for its keepalive, and to report it as stalled. */
#include "link/host/measure.h"
#include "memory/host/private.h"
#include "session/host/socket.h"

/* A keepalive is counted in whole seconds. */
#define SAMPLE_INTERVAL SECOND
/* With less than a few segments queued it is a trickle, which the kernel of a hung client acknowledges too. */
#define DOWNLOAD_BYTES 4096
/* "Much longer than the estimate allows", and never less than TCP takes to back off four times from 300 ms. */
#define STALL_TIMEOUTS 4
#define SHORTEST_STALL (5 * SECOND)

static bool awaits_acks(const struct session *session)
{
    return session->memory->backlog_count > session_waiting(session).messages;
}

/* Returns whether the subscriber has done any of what we are waiting for. */
static bool sample(struct session *session)
{
    struct memory_part *own = session->memory;
    int queued_bytes = socket_outstanding_bytes(mosquitto_client_socket(session->client));
    int64_t passed_bytes = (int64_t)mosquitto_client_bytes_written(session->client) - queued_bytes;
    bool advanced = passed_bytes > own->socket_passed_bytes;
    bool downloading = advanced && (queued_bytes >= DOWNLOAD_BYTES || own->socket_queued_bytes >= DOWNLOAD_BYTES);
    own->socket_passed_bytes = passed_bytes;
    own->socket_queued_bytes = queued_bytes;
    if (downloading)
        own->heard_at = session->lanes->now;
    return downloading || (!awaits_acks(session) && (advanced || queued_bytes == 0));
}

/* The patience is fixed now, because the estimate grows with the stall itself. */
static void note_movement(struct session *session)
{
    struct memory_part *own = session->memory;
    uint64_t sent_bytes = own->backlog_bytes - session_waiting(session).bytes - backlog_entry_bytes(own->backlog_count);
    own->moved_at = session->lanes->now;
    own->patience = later(SHORTEST_STALL, STALL_TIMEOUTS * link_timeout(&session->link->estimate, sent_bytes));
}

static void set_stalled(struct session *session, bool stalled)
{
    session->lanes->memory->stalled_count += (uint64_t)stalled - (uint64_t)session->memory->stalled;
    session->memory->stalled = stalled;
}

static duration_t silence_of(struct session *session)
{
    return inflow_silence(&session->link->inflow, mosquitto_client_socket(session->client), session->lanes->now);
}

static void sample_due(struct timer *timer)
{
    struct memory_part *own = container_of(timer, struct memory_part, progress_timer);
    struct session *session = own->session;
    instant_t now = session->lanes->now;
    /* By as much as this is late, the broker itself stood still. */
    own->moved_at = earlier(own->moved_at + now - timer->node.key, now);
    if (own->not_read_since)
        silence_of(session);
    /* If we are not reading it, or wait for the disk, the fault is ours. */
    bool moved = sample(session) || own->acked || (!own->stalled && (own->not_read_since || own->reader_prev));
    bool stalled = !moved && now - own->moved_at > own->patience;
    own->acked = false;
    if (stalled && !own->stalled)
        lanes_log(MOSQ_LOG_WARNING, "Client %s is stalled (no progress for %.0f s).", session_id(session),
                  to_seconds(now - own->moved_at));
    else if (!stalled && own->stalled)
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is no longer stalled (after %.0f s).", session_id(session),
                  to_seconds(now - own->moved_at));
    set_stalled(session, stalled);
    if (moved)
        note_movement(session);
    own->watched = own->socket_queued_bytes > 0 || awaits_acks(session) || own->reader_prev || own->not_read_since;
    if (own->watched)
        timer_set(&session->lanes->timers, timer, now + SAMPLE_INTERVAL);
}

void progress_watch(struct session *session)
{
    if (session->memory->watched)
        return;
    session->memory->watched = true;
    note_movement(session);
    timer_set(&session->lanes->timers, &session->memory->progress_timer, session->lanes->now + SAMPLE_INTERVAL);
}

void progress_connected(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    struct memory_part *own = session->memory;
    own->progress_timer.fire = sample_due;
    own->socket_passed_bytes = (int64_t)mosquitto_client_bytes_written(session->client);
    own->socket_queued_bytes = 0;
    own->heard_at = 0;
    progress_watch(session);
}

void progress_disconnected(struct session *session)
{
    timer_cancel(&session->lanes->timers, &session->memory->progress_timer);
    session->memory->watched = false;
    set_stalled(session, false);
}

/* The far end of our own bridge answers a ping, and has no reason to speak again while that answer lies unread. */
static bool bridge_answer_unread(const struct session *session)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(session->client, &terms);
    return terms.bridge_name && socket_has_unread(mosquitto_client_socket(session->client));
}

int progress_idle_seconds(void *context)
{
    struct session *session = context;
    struct memory_part *own = session->memory;
    instant_t now = lanes_read_clock(session->lanes);
    if (own->reader_prev || (memory_is_paused(session) && bridge_answer_unread(session)))
        return 0;
    if (own->watched)
        own->acked |= sample(session);
    duration_t idle = own->heard_at ? now - own->heard_at : NEVER;
    if (memory_is_paused(session))
        idle = earlier(idle, silence_of(session));
    /* Mosquitto rounds the half of an odd keepalive away. */
    return idle == NEVER ? -1 : (int)((idle - SECOND / 2) / SECOND);
}
