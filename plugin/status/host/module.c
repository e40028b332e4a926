/* Decides when to survey the broker, and gives the result to $SYS, to the history and to the status server. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "delivery/host/delivery.h"
#include "status/host/status.h"
#include "status/server.h"

/* A visit takes under a microsecond, so a turn grows by a fraction of a millisecond at most. */
#define SUBSCRIBERS_PER_TURN 256
/* The rest between surveys for readers. However often they ask, they take a few percent of the broker's time. */
#define REST_LEAST (20 * MILLISECOND)
#define REST_PER_SUBSCRIBER (20 * MILLISECOND / 1000)

static bool sys_is_due(const struct status *status, instant_t now)
{
    duration_t interval = mosquitto_sys_interval() * SECOND;

    return interval > 0 && (!status->published_at || now / interval != status->published_at / interval);
}

static bool sample_is_due(const struct status *status, instant_t now)
{
    return status->server && now / HISTORY_STEP != status->sampled_at / HISTORY_STEP;
}

static bool reader_is_due(const struct status *status, instant_t now)
{
    return status->server && server_ticket(status->server) != status->ticket && now >= status->rested_at;
}

/* An idle broker is not walked, even if messages wait for sessions that are offline. */
static bool may_be_waiting_online(const struct status *status, const struct lanes *lanes)
{
    if (lanes->delivery->waiting[LANE_SMALL].messages + lanes->delivery->waiting[LANE_LARGE].messages == 0)
        return false;
    return status->was_waiting_online || status->online_count != lanes->online_count ||
           memcmp(&status->counters, &lanes->counters, sizeof(status->counters)) != 0;
}

static bool begin_if_due(struct status *status, struct lanes *lanes)
{
    enum survey_depth depth;

    if (reader_is_due(status, lanes->now)) {
        status->ticket = server_ticket(status->server);
        depth = SURVEY_LISTS;
    } else if (sys_is_due(status, lanes->now) || sample_is_due(status, lanes->now)) {
        depth = may_be_waiting_online(status, lanes) ? SURVEY_TOTALS : SURVEY_COUNTERS;
    } else {
        return false;
    }
    status->counters = lanes->counters;
    status->online_count = lanes->online_count;
    return survey_begin(&status->survey, lanes, depth);
}

static void add_sample(struct history *history, const struct snapshot *snapshot)
{
    const struct broker_figures *broker = &snapshot->broker;
    struct history_sample sample = {
        .uptime_seconds = snapshot->uptime_seconds,
        .small_wait_seconds = broker->lanes[LANE_SMALL].oldest_wait_seconds,
        .large_wait_seconds = broker->lanes[LANE_LARGE].oldest_wait_seconds,
        .waiting_bytes = broker->waiting_bytes,
        .held_bytes = broker->held_bytes,
        .bridge_backlog_bytes = broker->bridge_backlog_bytes,
        .small_sent_bytes = broker->lanes[LANE_SMALL].sent_bytes,
        .large_sent_bytes = broker->lanes[LANE_LARGE].sent_bytes,
        .congested = broker->congested,
        .discarded_messages = broker->discarded_messages,
        .lost_messages = broker->lost_messages,
        .memory_used_bytes = broker->memory.used_bytes,
        .spool_used_bytes = broker->memory.spool_used_bytes,
    };

    history_add(history, &sample);
}

static void hand_out(struct status *status, struct snapshot *snapshot, instant_t now)
{
    status->was_waiting_online = snapshot->waiting_online;
    if (sys_is_due(status, now)) {
        status->published_at = now;
        sys_topics_publish(&status->sys_topics, snapshot);
    }
    if (sample_is_due(status, now)) {
        status->sampled_at = now;
        add_sample(&status->history, snapshot);
    }
    if (status->survey.depth != SURVEY_LISTS) {
        snapshot_free(snapshot);
        return;
    }
    status->rested_at = now + REST_LEAST + REST_PER_SUBSCRIBER * (duration_t)snapshot->subscriber_count;
    snapshot->history = status->history;
    server_deliver(status->server, snapshot, status->ticket);
}

static void log_websockets(const char *line)
{
    mosquitto_log_printf(MOSQ_LOG_WEBSOCKETS, "%.*s", (int)strcspn(line, "\n"), line);
}

/* Not before the first turn: by then Mosquitto's listeners, which may use libwebsockets too, have been set up. */
static void start_server(struct status *status)
{
    int failure = server_start(status->server, log_websockets);

    status->server_started = true;
    if (failure) {
        lanes_log(MOSQ_LOG_ERR, "Cannot start the status server's thread: %s.", strerror(failure));
        server_close(status->server);
        status->server = NULL;
    }
}

static bool turn(struct lanes *lanes)
{
    struct status *status = lanes->status;

    if (status->server && !status->server_started)
        start_server(status);
    if (!status->survey.snapshot && !begin_if_due(status, lanes))
        return false;
    struct snapshot *snapshot = survey_continue(&status->survey, lanes, SUBSCRIBERS_PER_TURN);
    if (!snapshot)
        return true;
    hand_out(status, snapshot, lanes->now);
    return false;
}

static void on_ended(struct session *session)
{
    struct status *status = session->lanes->status;

    if (status->survey.next == session)
        status->survey.next = session->next;
}

static bool serve(struct status *status, const struct endpoint *endpoint)
{
    char authority[ENDPOINT_TEXT_BYTES];

    status->served = *endpoint;
    status->server_started = false;
    status->ticket = 0;
    if (!endpoint->address_length)
        return true;

    endpoint_format(endpoint, authority);
    status->server = server_open(endpoint, status->options.http_credential);
    if (status->server)
        lanes_log(MOSQ_LOG_INFO, "The status page is at http://%s/, and metrics are at /metrics.", authority);
    else
        lanes_log(MOSQ_LOG_ERR, "Cannot listen on %s, which option http names: %s.", authority, strerror(errno));
    return status->server != NULL;
}

static int start(struct lanes *lanes)
{
    lanes->status->started_at = lanes->now;
    endpoint_end_lookups(&lanes->status->options.http);
    return serve(lanes->status, &lanes->status->options.http) ? MOSQ_ERR_SUCCESS : MOSQ_ERR_UNKNOWN;
}

/* The new address may overlap the old, which is therefore closed first, and opened again if the new one fails. */
static void reconfigured(struct lanes *lanes)
{
    struct status *status = lanes->status;
    const struct status_options *options = &status->options;
    struct endpoint before = status->served;
    bool moves = before.address_length != options->http.address_length ||
                 strcmp(before.host, options->http.host) != 0 ||
                 memcmp(&before.address, &options->http.address, before.address_length) != 0;

    if (status->server && !moves && !options_changed(&lanes->options, &options->http_credential))
        return;
    server_close(status->server);
    status->server = NULL;
    snapshot_free(status->survey.snapshot);
    status->survey.snapshot = NULL;
    if (!serve(status, &options->http) && moves && (before.loopback || options->http_credential))
        serve(status, &before);
}

static void stop(struct lanes *lanes)
{
    struct status *status = lanes->status;

    server_close(status->server);
    snapshot_free(status->survey.snapshot);
    sys_topics_free(&status->sys_topics);
}

static bool check(const struct lanes *lanes, char error[OPTION_ERROR_SIZE])
{
    const struct status_options *options = &lanes->status->options;
    if (!options->http.address_length || options->http.loopback || options->http_credential)
        return true;
    snprintf(error, OPTION_ERROR_SIZE,
             "Option http listens beyond loopback, so it needs plugin_opt_http_credential USER:PASSWORD.");
    return false;
}

const struct module status_module = {
    .state = SLOT(lanes, status),
    .options = status_options,
    .check = check,
    .start = start,
    .stop = stop,
    .reconfigured = reconfigured,
    .turn = turn,
    .ended = on_ended,
};
