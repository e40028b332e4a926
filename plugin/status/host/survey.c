#include "bridge/host/metering.h"
#include "catchup/host/catchup.h"
#include "delivery/host/delivery.h"
#include "late/host/late.h"
#include "site/host/pacing.h"
#include "status/host/status.h"
#include "transform/host/transform.h"
#include "transport/host/transport.h"

#include <math.h>
#include <string.h>

/* The size of message whose slowdown scales a congested link's rate: large enough that delay counts for little. */
#define RATE_BYTES MEGABYTE

/* Nothing but a full window or a full socket keeps back a small message that is free to go. */
static enum wait_reason small_wait_reason(const struct session *session)
{
    if (!session->online)
        return WAIT_OFFLINE;
    uint64_t in_flight = session->memory->backlog_count - session_waiting(session).messages;
    /* A probe may have the last slot. */
    in_flight += session->link->prober.outstanding;
    return in_flight >= session_limits(session).window_messages ? WAIT_WINDOW : WAIT_SOCKET;
}

static void describe_oldest(const struct session *session, struct subscriber_figures *figures)
{
    struct queue_entry *small = queue_first_small(&session->sched->queue), *oldest = session->sched->queue.large;
    enum wait_reason reason = dispatch_wait_reason(session);

    if (small && (!oldest || small->sequence < oldest->sequence)) {
        oldest = small;
        reason = small_wait_reason(session);
    }
    figures->reason = wait_reason_name(reason);
    if (oldest)
        figures->oldest_topic = queued_message(oldest)->topic;
}

/* The estimate gives 0 for what it does not know. */
static double known(double value)
{
    return value > 0 ? value : NAN;
}

static void describe_link(const struct session *session, struct subscriber_figures *figures)
{
    const struct lanes *lanes = session->lanes;
    const struct link_estimate *link = &session->link->estimate;

    figures->probing = session->online && session->link->prober.started;
    figures->round_trip_seconds = session->online ? known(to_seconds(link_latest(link, lanes->now))) : NAN;
    figures->calm_round_trip_seconds = known(to_seconds(link_round_trip(link, lanes->link->options.probe_bytes)));
    figures->rate_bytes_per_second = known(link_rate_bytes_per_s(link));
    if (!session->link->congested)
        return;

    /* No probe can be sent while a large message crawls, so the latest may be from before the trouble. */
    duration_t probe_now = link_round_trip_now(link, lanes->link->options.probe_bytes, lanes->now);
    figures->round_trip_seconds = fmax(figures->round_trip_seconds, known(to_seconds(probe_now)));
    double slowdown =
        known(link_round_trip_now(link, RATE_BYTES, lanes->now)) / known(link_round_trip(link, RATE_BYTES));
    figures->rate_bytes_per_second /= fmax(slowdown, 1);
}

/* Subscribers that do not take turns are still shown together, by address. */
static struct site_figures describe_site(const struct session *session)
{
    const struct paced_site *site = session->site->site;

    if (site)
        return (struct site_figures){
            .name = site->name,
            .transfers = site->turns.sending_count,
            .width = site_width(&site->turns),
            .rate_bytes_per_second = known(site->turns.flow.rate.top),
        };
    return (struct site_figures){
        .name = session->online ? mosquitto_client_address(session->client) : NULL,
        .transfers = NAN,
        .width = NAN,
        .rate_bytes_per_second = NAN,
    };
}

static struct lane_figures urgent_figures(struct tally waiting, struct tally sent)
{
    return (struct lane_figures){waiting.messages, waiting.bytes, sent.messages, sent.bytes, 0};
}

static void describe_queue(const struct session *session, struct subscriber_figures *figures)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        instant_t oldest = queue_oldest(&session->sched->queue, lane);
        figures->lanes[lane] = (struct lane_figures){
            .waiting_messages = session_waiting_in(session, lane).messages,
            .waiting_bytes = session_waiting_in(session, lane).bytes,
            .sent_messages = session->counters.sent[lane].messages,
            .sent_bytes = session->counters.sent[lane].bytes,
            .oldest_wait_seconds = oldest == NEVER ? 0 : to_seconds(session->lanes->now - oldest),
        };
    }
    const struct queue_entry *urgent = queue_next_urgent(&session->sched->queue, true);
    figures->urgent = urgent_figures(session->sched->urgent, session->sched->urgent_sent);
    figures->urgent.oldest_wait_seconds = urgent ? to_seconds(session->lanes->now - urgent->queued_at) : 0;
    if (dispatch_is_holding(session)) {
        figures->held_messages = session->sched->queue.load[LANE_LARGE].messages;
        figures->held_bytes = session->sched->queue.load[LANE_LARGE].bytes;
    }
}

static void visit(struct snapshot *snapshot, const struct session *session, enum survey_depth depth)
{
    struct subscriber_figures figures = {.online = session->online, .congested = session->link->congested};

    figures.stalled = session->memory->stalled;
    describe_queue(session, &figures);
    snapshot_count_subscriber(snapshot, &figures);
    if (depth != SURVEY_LISTS)
        return;

    figures.clientid = session_id(session);
    figures.address = mosquitto_client_address(session->client);
    figures.paused = session->online && memory_is_paused(session);
    figures.policy = session->sched->settings.policy->name;
    memcpy(figures.discarded, session->counters.discarded, sizeof(figures.discarded));
    describe_oldest(session, &figures);
    describe_link(session, &figures);
    struct site_figures site = describe_site(session);
    snapshot_list_subscriber(snapshot, &figures, site.name ? &site : NULL);
}

static void describe_broker(struct snapshot *snapshot, struct lanes *lanes)
{
    struct broker_figures *broker = &snapshot->broker;

    snapshot->policy = lanes->sched->options.policy.policy->name;
    snapshot->uptime_seconds = to_seconds(lanes->now - lanes->status->started_at);
    broker->subscribers = lanes->session_count;
    broker->online = lanes->online_count;
    broker->congested = lanes->link->congested_count;
    broker->memory = memory_figures(lanes->memory);
    broker->quic = transport_figures(lanes->transport);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        broker->waiting_messages += broker->lanes[lane].waiting_messages = lanes->delivery->waiting[lane].messages;
        broker->waiting_bytes += broker->lanes[lane].waiting_bytes = lanes->delivery->waiting[lane].bytes;
        broker->lanes[lane].sent_messages = lanes->counters.sent[lane].messages;
        broker->lanes[lane].sent_bytes = lanes->counters.sent[lane].bytes;
        broker->waits[lane] = lanes->delivery->waits[lane];
    }
    double urgent_wait_s = broker->urgent.oldest_wait_seconds;
    broker->urgent = urgent_figures(lanes->delivery->urgent_waiting, lanes->delivery->urgent_sent);
    broker->urgent.oldest_wait_seconds = urgent_wait_s;
    memcpy(broker->discarded, lanes->counters.discarded, sizeof(broker->discarded));
    broker->catchup = lanes->catchup->host.counters;
    broker->discarded_messages = figures_discarded(broker->discarded);
    for (enum discard_reason reason = 0; reason < DISCARD_REASON_COUNT; reason++)
        broker->lost_messages += discard_is_loss(reason) ? broker->discarded[reason] : 0;
    broker->late_messages = lanes->late->total;
    FOR_EACH_BRIDGE (lanes, bridge) {
        bridge_find_oldest(bridge, false);
        struct bridge_figures figures = bridge_figures(bridge);
        metering_figures(lanes, &figures);
        if (bridge_is_shown(bridge))
            snapshot_add_bridge(snapshot, &figures);
    }
    /* Another broker's bridge that comes in is known for one only by its rate or quota. */
    for (struct tap *tap = lanes->tariff->taps[false]; tap; tap = tap->hh.next) {
        struct bridge_figures figures = {tap->name, tap->name, tap->session ? BRIDGE_ORDINARY : BRIDGE_DOWN,
                                         .progress = 1, .time_left = -1};
        if (outlet_find(lanes->outlets, tap->name))
            continue;
        metering_figures(lanes, &figures);
        snapshot_add_bridge(snapshot, &figures);
    }
    broker->transform_waiting_messages = lanes->transforms->waiting.messages;
    broker->transform_waiting_bytes = lanes->transforms->waiting.bytes;
    const struct rules *rules = &lanes->transforms->rules;
    for (size_t i = 0; i < rules->count; i++) {
        struct transform_figures figures = rule_figures(&rules->items[i]);
        snapshot_add_transform(snapshot, &figures);
    }
}

static void describe_recent(struct snapshot *snapshot, const struct lanes *lanes)
{
    snapshot->taken_at = lanes->now;
    snapshot->late_after = lanes->late->after;
    snapshot->late_count = late_log_latest(lanes->late, snapshot->late);
    snapshot->discards = lanes->discards;
}

bool survey_begin(struct survey *survey, struct lanes *lanes, enum survey_depth depth)
{
    *survey = (struct survey){.snapshot = snapshot_new(), .depth = depth};
    if (survey->snapshot && depth != SURVEY_COUNTERS)
        survey->next = lanes->sessions;
    return survey->snapshot != NULL;
}

struct snapshot *survey_continue(struct survey *survey, struct lanes *lanes, size_t subscribers)
{
    struct snapshot *snapshot = survey->snapshot;

    for (; survey->next && subscribers > 0; survey->next = survey->next->next, subscribers--)
        visit(snapshot, survey->next, survey->depth);
    if (survey->next)
        return NULL;
    describe_broker(snapshot, lanes);
    if (survey->depth == SURVEY_LISTS)
        describe_recent(snapshot, lanes);
    survey->snapshot = NULL;
    return snapshot;
}

struct snapshot *survey_now(struct lanes *lanes, const struct session *only)
{
    struct survey survey;

    if (!survey_begin(&survey, lanes, SURVEY_LISTS))
        return NULL;
    struct snapshot *snapshot = survey.snapshot;
    if (only)
        visit(snapshot, only, SURVEY_LISTS);
    else
        survey_continue(&survey, lanes, SIZE_MAX);
    if (!snapshot->incomplete)
        return snapshot;
    snapshot_free(snapshot);
    return NULL;
}
