#include <stdlib.h>

#include "delivery/host/delivery.h"
#include "late/host/late.h"
#include "late/options.h"
#include "memory/host/memory.h"
#include "outbox/host/outlet.h"

static size_t *account_of(const struct session *session)
{
    return &session->lanes->memory->bridge_bytes;
}

static enum delay large_delay(const struct session *session)
{
    switch (dispatch_wait_reason(session)) {
    case WAIT_CONGESTION:
        return DELAY_CONGESTION;
    case WAIT_PROBE:
        return DELAY_PROBE;
    case WAIT_SITE:
        return DELAY_SITE;
    case WAIT_WINDOW:
        return DELAY_WINDOW;
    case WAIT_ORDER:
        return DELAY_ORDER;
    case WAIT_SPOOL:
        return DELAY_SPOOL;
    default:
        return DELAY_SOCKET;
    }
}

static enum lane lane_for(enum late_class kind)
{
    return kind == LATE_LARGE ? LANE_LARGE : LANE_SMALL;
}

/* When Mosquitto has asked for a message, and been given none. */
static enum delay refusal_delay(const struct session *session, enum late_class kind, int free_slots)
{
    const struct queue *queue = &session->sched->queue;
    enum lane lane = lane_for(kind);
    if (queue->load[lane].messages == 0)
        return session->sched->parked[lane].messages ? DELAY_SPOOL : DELAY_SOCKET;
    const struct queue_entry *next = kind == LATE_URGENT  ? queue_next_urgent(queue, true)
                                     : kind == LATE_SMALL ? queue_next_small(queue, true)
                                                          : NULL;
    /* One that is not free to go follows a large one. */
    if (!next)
        return large_delay(session);
    if (free_slots > 0 && queued_message(next)->paged)
        return DELAY_SPOOL;
    return free_slots > 0 && kind == LATE_URGENT ? DELAY_SOCKET : DELAY_WINDOW;
}

/* While the socket is full Mosquitto does not ask, so that is the delay from each message until it asks again. */
static enum delay delay_now(const struct session *session, enum late_class kind)
{
    static const enum clearance stopped_from[] = {CLEAR_NOTHING, CLEAR_URGENT, CLEAR_LIVE};
    if (!session->online)
        return DELAY_OFFLINE;
    if (session->clearance >= stopped_from[kind])
        return session->clearance == CLEAR_NOTHING ? DELAY_RATE : DELAY_QUOTA;
    if (!session->outlet)
        return DELAY_SOCKET;
    return session->outlet->keeper.outbox.pauses ? DELAY_PAUSED : DELAY_LINK;
}

static bool any_waits(const struct session *session, enum late_class kind)
{
    return session_waiting_in(session, lane_for(kind)).messages > 0 ||
           (session->outlet && session->outlet->keeper.outbox.all.messages > 0);
}

static void note(struct session *session, enum late_class kind, enum delay delay)
{
    timeline_note(&session->late->timelines[kind], delay, any_waits(session, kind), session->lanes->now,
                  account_of(session));
}

static void report(struct session *session, const char *topic, uint64_t bytes, bool large, duration_t wait)
{
    struct lanes *lanes = session->lanes;
    bool urgent = filters_match(&lanes->sched->options.rules.urgent, topic);
    enum late_class kind = urgent ? LATE_URGENT : large ? LATE_LARGE : LATE_SMALL;
    struct late_message *message = late_log_add(lanes->late, session->late, kind, wait);
    if (!message)
        return;
    const char *bridge = session->outlet ? outlet_bridge_name(session->outlet) : NULL;
    *message = (struct late_message){
        .is_bridge = session->outlet, .serial = lanes->late->total, .bytes = bytes, .at = lanes->now, .wait = wait};
    name_show(message->client, bridge ? bridge : session_id(session));
    name_show(message->topic, topic);
    timeline_explain(&session->late->timelines[kind], lanes->now - wait, lanes->now, message->seconds);
}

/* A subscriber's message has waited until it is handed to the socket. */
static void on_asked(struct session *session, const struct entry *chosen, int free_slots)
{
    if (!session->late)
        return;
    duration_t wait = chosen ? session->lanes->now - chosen->queued.queued_at : 0;
    if (chosen && wait > session->lanes->late->after)
        report(session, queued_message(&chosen->queued)->topic, chosen->queued.bytes, chosen->queued.lane == LANE_LARGE,
               wait);
    for (enum late_class kind = 0; kind < LATE_CLASSES; kind++) {
        enum delay delay = delay_now(session, kind);
        note(session, kind, delay == DELAY_SOCKET && !chosen ? refusal_delay(session, kind, free_slots) : delay);
    }
}

/* A bridge's has waited until the far end has it, since it may be sent more than once. */
static void on_finished(void *keeper, const struct parcel *parcel)
{
    struct session *session = container_of(keeper, struct outlet, keeper)->session;
    struct carried_message message;
    if (!session || !session->late || !parcel->taken_at_ms)
        return;
    int64_t now_ms = calendar_ms();
    duration_t wait = (now_ms - parcel->taken_at_ms) * MILLISECOND;
    bool expired = parcel->expires_at_s && now_ms / 1000 > parcel->expires_at_s;
    if (wait > session->lanes->late->after && !expired && body_read(parcel->body, &message)) {
        lanes_read_clock(session->lanes);
        report(session, (const char *)message.topic.at, message.payload.bytes, parcel->flow->bulk, wait);
    }
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    if (session->outlet)
        session->outlet->keeper.outbox.finished = session->late ? on_finished : NULL;
    for (enum late_class kind = 0; session->late && kind < LATE_CLASSES; kind++)
        note(session, kind, delay_now(session, kind));
}

static void on_disconnected(struct session *session)
{
    if (session->late)
        lanes_read_clock(session->lanes);
    for (enum late_class kind = 0; session->late && kind < LATE_CLASSES; kind++)
        note(session, kind, DELAY_OFFLINE);
}

static void begin_track(struct session *session, enum delay earlier)
{
    if (!session->lanes->late->ring || !(session->late = calloc(1, sizeof *session->late)))
        return;
    *account_of(session) += sizeof *session->late;
    for (enum late_class kind = 0; kind < LATE_CLASSES; kind++)
        session->late->timelines[kind] =
            (struct timeline){.since = session->lanes->now, .current = delay_now(session, kind), .earlier = earlier};
}

/* A bridge's messages can be older than its session, and than the process. */
static void on_began(struct session *session)
{
    begin_track(session, DELAY_OFFLINE);
}

static void end_track(struct session *session)
{
    if (!session->late)
        return;
    for (enum late_class kind = 0; kind < LATE_CLASSES; kind++)
        timeline_forget(&session->late->timelines[kind], account_of(session));
    *account_of(session) -= sizeof *session->late;
    free(session->late);
    session->late = NULL;
}

static void follow_option(struct lanes *lanes)
{
    struct late *late = lanes->late;
    if ((late->after > 0) == (late->ring != NULL))
        return;
    if (late->ring)
        late_log_close(late);
    else if (!late_log_open(late))
        lanes_log(MOSQ_LOG_ERR, "There is no memory for late_after.");
    lanes->delivery->asked = late->ring ? on_asked : NULL;
    for (struct session *each = lanes->sessions; each; each = each->next) {
        end_track(each);
        begin_track(each, DELAY_UNKNOWN);
        if (each->online)
            mosquitto_client_wake(each->client);
        if (each->outlet)
            each->outlet->keeper.outbox.finished = each->late ? on_finished : NULL;
    }
}

static int start(struct lanes *lanes)
{
    lanes->late->lanes = lanes;
    follow_option(lanes);
    return MOSQ_ERR_SUCCESS;
}

static void stop(struct lanes *lanes)
{
    late_log_close(lanes->late);
}

const struct module late_module = {
    .state = SLOT(lanes, late),
    .options = late_options,
    .start = start,
    .stop = stop,
    .reconfigured = follow_option,
    .began = on_began,
    .connected = on_connected,
    .disconnected = on_disconnected,
    .ended = end_track,
};
