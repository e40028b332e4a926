#include "broker/survey.h"

#include <math.h>
#include <string.h>

#include "broker/memory.h"
#include "broker/sync.h"

/* The size of message whose slowdown scales a congested link's rate: large enough that delay counts for little. */
#define RATE_BYTES MEGABYTE
#include "broker/bridges.h"

bool survey_is_held(const struct subscriber *subscriber)
{
    enum wait_reason reason = subscriber_wait_reason(subscriber);

    return reason == WAIT_CONGESTION || reason == WAIT_PROBE || reason == WAIT_SITE;
}

/* Nothing but a full window or a full socket keeps back a small message that is free to go. */
static enum wait_reason small_wait_reason(const struct subscriber *subscriber)
{
    const struct counters *counters = &subscriber->counters;
    const struct tally *waiting = subscriber->queue.load;

    if (!subscriber->online)
        return WAIT_OFFLINE;
    uint64_t in_flight = counters->offered - counters->delivered - figures_discarded(counters->discarded) -
                         waiting[LANE_SMALL].messages - waiting[LANE_LARGE].messages;
    /* A probe may have the last slot. */
    in_flight += subscriber->measure.prober.outstanding;
    return in_flight >= subscriber_limits(subscriber).window_messages ? WAIT_WINDOW : WAIT_SOCKET;
}

static void describe_oldest(const struct subscriber *subscriber, struct subscriber_figures *figures)
{
    struct queue_entry *small = queue_next_small(&subscriber->queue, true), *oldest = subscriber->queue.large;
    enum wait_reason reason = subscriber_wait_reason(subscriber);

    if (small && (!oldest || small->sequence < oldest->sequence)) {
        oldest = small;
        reason = small_wait_reason(subscriber);
    }
    figures->reason = wait_reason_name(reason);
    if (oldest)
        figures->oldest_topic = mosquitto_entry_message(container_of(oldest, struct entry, queued))->topic;
}

/* The estimate gives 0 for what it does not know. */
static double known(double value)
{
    return value > 0 ? value : NAN;
}

static void describe_link(const struct subscriber *subscriber, struct subscriber_figures *figures)
{
    const struct lanes *lanes = subscriber->lanes;
    const struct link_estimate *link = &subscriber->link;

    figures->probing = subscriber->online && subscriber->measure.prober.started;
    figures->round_trip_seconds = subscriber->online ? known(to_seconds(link_latest(link, lanes->now))) : NAN;
    figures->calm_round_trip_seconds = known(to_seconds(link_round_trip(link, lanes->options.probe_bytes)));
    figures->rate_bytes_per_second = known(link_rate_bytes_per_s(link));
    if (!subscriber->congested)
        return;

    /* No probe can be sent while a large message crawls, so the latest may be from before the trouble. */
    duration_t probe_now = link_round_trip_now(link, lanes->options.probe_bytes, lanes->now);
    figures->round_trip_seconds = fmax(figures->round_trip_seconds, known(to_seconds(probe_now)));
    double slowdown =
        known(link_round_trip_now(link, RATE_BYTES, lanes->now)) / known(link_round_trip(link, RATE_BYTES));
    figures->rate_bytes_per_second /= fmax(slowdown, 1);
}

/* Subscribers that do not take turns are still shown together, by address. */
static struct site_figures describe_site(const struct subscriber *subscriber)
{
    const struct paced_site *site = subscriber->pacing.site;

    if (site)
        return (struct site_figures){
            .name = site->name,
            .transfers = site->turns.sending_count,
            .width = site->turns.width.transfers,
            .rate_bytes_per_second = known(site->turns.width.top_rate),
        };
    return (struct site_figures){
        .name = subscriber->online ? mosquitto_client_address(subscriber->client) : NULL,
        .transfers = NAN,
        .width = NAN,
        .rate_bytes_per_second = NAN,
    };
}

static void describe_queue(const struct subscriber *subscriber, struct subscriber_figures *figures)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        instant_t oldest = queue_oldest(&subscriber->queue, lane);
        figures->lanes[lane] = (struct lane_figures){
            .waiting_messages = subscriber->queue.load[lane].messages,
            .waiting_bytes = subscriber->queue.load[lane].bytes,
            .sent_messages = subscriber->counters.sent[lane].messages,
            .sent_bytes = subscriber->counters.sent[lane].bytes,
            .oldest_wait_seconds = oldest == NEVER ? 0 : to_seconds(subscriber->lanes->now - oldest),
        };
    }
    if (survey_is_held(subscriber)) {
        figures->held_messages = subscriber->queue.load[LANE_LARGE].messages;
        figures->held_bytes = subscriber->queue.load[LANE_LARGE].bytes;
    }
}

static void visit(struct snapshot *snapshot, const struct subscriber *subscriber, enum survey_depth depth)
{
    struct subscriber_figures figures = {.online = subscriber->online, .congested = subscriber->congested};

    figures.stalled = memory_is_stalled(subscriber);
    describe_queue(subscriber, &figures);
    snapshot_count_subscriber(snapshot, &figures);
    if (depth != SURVEY_LISTS)
        return;

    figures.clientid = subscriber_id(subscriber);
    figures.address = mosquitto_client_address(subscriber->client);
    figures.stalled = memory_is_stalled(subscriber);
    figures.paused = subscriber->online && memory_is_paused(subscriber);
    figures.policy = subscriber_settings(subscriber).policy->name;
    memcpy(figures.discarded, subscriber->counters.discarded, sizeof(figures.discarded));
    describe_oldest(subscriber, &figures);
    describe_link(subscriber, &figures);
    struct site_figures site = describe_site(subscriber);
    snapshot_list_subscriber(snapshot, &figures, site.name ? &site : NULL);
}

static void describe_bridge(void *snapshot, const struct bridge_figures *bridge)
{
    snapshot_add_bridge(snapshot, bridge);
}

static void describe_broker(struct snapshot *snapshot, struct lanes *lanes)
{
    struct broker_figures *broker = &snapshot->broker;

    snapshot->policy = lanes->options.policy.policy->name;
    snapshot->uptime_seconds = to_seconds(lanes->now - lanes->started_at);
    broker->subscribers = lanes->subscriber_count;
    broker->online = lanes->online_count;
    broker->congested = lanes->congested_count;
    broker->memory = memory_figures(lanes);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        broker->waiting_messages += broker->lanes[lane].waiting_messages = lanes->waiting[lane].messages;
        broker->waiting_bytes += broker->lanes[lane].waiting_bytes = lanes->waiting[lane].bytes;
        broker->lanes[lane].sent_messages = lanes->counters.sent[lane].messages;
        broker->lanes[lane].sent_bytes = lanes->counters.sent[lane].bytes;
        broker->waits[lane] = lanes->waits[lane];
    }
    memcpy(broker->discarded, lanes->counters.discarded, sizeof(broker->discarded));
    broker->memory = memory_figures(lanes);
    catchup_read_counters(lanes, &broker->catchup);
    broker->discarded_messages = figures_discarded(broker->discarded);
    bridges_each(lanes, describe_bridge, snapshot);
}

bool survey_begin(struct survey *survey, struct lanes *lanes, enum survey_depth depth)
{
    *survey = (struct survey){.snapshot = snapshot_new(), .depth = depth};
    if (survey->snapshot && depth != SURVEY_COUNTERS)
        survey->next = lanes->subscribers;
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
    survey->snapshot = NULL;
    return snapshot;
}

struct snapshot *survey_now(struct lanes *lanes, const struct subscriber *only)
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
