#include <inttypes.h>
#include <stdio.h>

#include "aside/host/aside.h"
#include "bridge/host/bridge.h"

/* Less than this is everyday traffic, not a backlog. */
#define BACKLOG_MESSAGES 100
#define BACKLOG_BYTES (1 << 20)
#define LOG_INTERVAL (10 * SECOND)
#define LOOK_INTERVAL SECOND

const char *bridge_name(const struct bridge *bridge)
{
    const char *name = outlet_bridge_name(&bridge->outlet);
    return name ? name : bridge->outlet.client_id;
}

void report_note_topic(char noted[NOTED_TOPIC_BYTES], struct span topic)
{
    size_t length = topic.bytes < NOTED_TOPIC_BYTES ? topic.bytes : NOTED_TOPIC_BYTES - 1;
    /* It may be refused for not being text. */
    for (size_t i = 0; i < length; i++)
        noted[i] = (char)(topic.at[i] >= ' ' && topic.at[i] <= '~' ? topic.at[i] : '?');
    noted[length] = 0;
}

static char *format_remaining(char text[UNIT_TEXT_SIZE], const struct bridge *bridge)
{
    snprintf(text, UNIT_TEXT_SIZE, "%.1fMB", (double)sender_remaining_bytes(&bridge->sender) / MEGABYTE);
    return text;
}

static uint64_t done_bytes(const struct bridge *bridge)
{
    return bridge->outlet.added_bytes - sender_remaining_bytes(&bridge->sender);
}

static bool has_backlog(const struct bridge *bridge)
{
    return bridge->outlet.keeper.outbox.waiting[FLOW_BULK].messages >= BACKLOG_MESSAGES ||
           sender_remaining_bytes(&bridge->sender) >=
               BACKLOG_BYTES + bridge->sender.unsettled_bytes + bridge->courier.taken_bytes;
}

static double done_since(const struct bridge *bridge, uint64_t earlier_bytes)
{
    /* A cut can put a part of a message back. */
    return done_bytes(bridge) > earlier_bytes ? (double)(done_bytes(bridge) - earlier_bytes) : 0;
}

static const struct pacer *pacer_of(const struct bridge *bridge)
{
    return bridge->ordinary ? &bridge->courier.pacer : &bridge->sender.pacer;
}

static duration_t time_left(const struct bridge *bridge)
{
    const struct drain *drain = &bridge->drain;
    duration_t span = bridge->outlet.lanes->now - drain->sampled_at[1];
    double rate = pacer_rate_bytes_per_s(pacer_of(bridge));
    if (drain->began_at && span >= LOOK_INTERVAL)
        rate = done_since(bridge, drain->sampled_bytes[1]) / to_seconds(span);
    if (bridge->outlet.keeper.outbox.all.messages == 0)
        return 0;
    return bridge->outlet.keeper.outbox.online && rate >= 1
               ? from_seconds((double)sender_remaining_bytes(&bridge->sender) / rate)
               : -1;
}

struct bridge_figures bridge_figures(const struct bridge *bridge)
{
    const struct sender *sender = &bridge->sender;
    bool catching_up = bridge->drain.began_at || has_backlog(bridge);
    double done = bridge->drain.began_at ? done_since(bridge, bridge->drain.began_bytes) : 0;
    double remaining = (double)sender_remaining_bytes(sender);
    struct bridge_counters counters = bridge->counters;
    counters.discarded_messages = bridge->outlet.discarded_messages;
    const struct drawer *drawer = aside_drawer(bridge->outlet.lanes->aside, bridge->outlet.client_id);
    bool has_oldest = bridge->outlet.keeper.outbox.all.messages && bridge->oldest.at_ms;
    return (struct bridge_figures){
        .client_id = bridge->outlet.client_id,
        .name = bridge_name(bridge),
        .state = !bridge->outlet.keeper.outbox.online ? BRIDGE_DOWN
                 : bridge->ordinary                   ? BRIDGE_ORDINARY
                 : catching_up                        ? BRIDGE_CATCHING_UP
                                                      : BRIDGE_UP,
        .outgoing = outlet_bridge_name(&bridge->outlet) != NULL,
        .journaled = outlet_is_journaled(&bridge->outlet),
        .urgent_messages = bridge->outlet.keeper.outbox.waiting[FLOW_URGENT].messages,
        .backlog_messages = bridge->outlet.keeper.outbox.all.messages,
        .backlog_bytes =
            bridge->outlet.keeper.outbox.all.bytes - BODY_FRAMING_BYTES * bridge->outlet.keeper.outbox.all.messages,
        .oldest = has_oldest ? later(calendar_ms() - bridge->oldest.at_ms, 0) * MILLISECOND : 0,
        .quic = bridge->connection.carriage.is_quic,
        .paused = bridge->pauses.count > 0,
        .set_aside_messages = drawer ? drawer->held.messages : 0,
        .forgotten_messages = drawer ? drawer->forgotten_messages : 0,
        .progress = catching_up && remaining > 0 ? done / (done + remaining) : 1,
        .time_left = time_left(bridge),
        .round_trip = pacer_of(bridge)->shortest,
        .rate_bytes_per_s = (uint64_t)pacer_rate_bytes_per_s(pacer_of(bridge)),
        .batch_bytes = sender_batch_bytes(sender),
        .counters = counters,
    };
}

static void begin_drain(struct bridge *bridge)
{
    instant_t now = bridge->outlet.lanes->now;
    uint64_t done = done_bytes(bridge);
    bridge->drain = (struct drain){now, done, {now, now}, {done, done}, false};
}

void report_abandoned(const struct bridge *bridge)
{
    int64_t left_s = bridge->outlet.keep_s - (bridge->outlet.seen_at_s ? time(NULL) - bridge->outlet.seen_at_s : 0);
    bool has_session = mosquitto_client(bridge->outlet.client_id);
    if (left_s < 0 || (!bridge->outlet.keeper.outbox.flows && !has_session))
        return;
    char size[UNIT_TEXT_SIZE];
    lanes_log(MOSQ_LOG_WARNING,
              "Bridge %s is no longer configured, and takes no new messages. %" PRIu64
              " message(s), %s, wait another %" PRId64 " s for a connection with that local_clientid.",
              bridge->outlet.client_id, bridge->outlet.keeper.outbox.all.messages, format_remaining(size, bridge),
              left_s);
}

void report_connected(struct bridge *bridge)
{
    if (bridge->ordinary) {
        lanes_log(MOSQ_LOG_INFO,
                  "Bridge %s is an ordinary one. The bridge protocol needs the plugin at both ends, and "
                  "bridge_protocol_version mqttv50.",
                  bridge_name(bridge));
    } else {
        lanes_log(MOSQ_LOG_INFO, "Bridge %s speaks version %d of the bridge protocol.", bridge_name(bridge),
                  bridge->connection.version);
    }
    if (!has_backlog(bridge))
        return;
    struct drain before = bridge->drain;
    begin_drain(bridge);
    if (before.began_at) {
        bridge->drain.began_at = before.began_at;
        bridge->drain.began_bytes = before.began_bytes;
    }
    bridge->drain.logged = true;
    char size[UNIT_TEXT_SIZE];
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has a backlog of %" PRIu64 " message(s), %s.", bridge_name(bridge),
              bridge->outlet.keeper.outbox.all.messages, format_remaining(size, bridge));
}

static void log_progress(struct bridge *bridge)
{
    struct bridge_figures figures = bridge_figures(bridge);
    char size[UNIT_TEXT_SIZE], left[64] = "time left unknown";
    if (figures.time_left >= 0)
        snprintf(left, sizeof(left), "about %.0f s left", to_seconds(figures.time_left));
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s is catching up: %.0f%% done, %" PRIu64 " message(s) and %s to go, %s.",
              figures.name, 100 * figures.progress, figures.backlog_messages, format_remaining(size, bridge), left);
}

static instant_t follow_drain(struct bridge *bridge)
{
    struct drain *drain = &bridge->drain;
    instant_t now = bridge->outlet.lanes->now;
    if (!bridge->outlet.keeper.outbox.online || bridge->pauses.count || bridge->outlet.session->rationed)
        return NEVER;
    if (!drain->began_at && !has_backlog(bridge))
        return NEVER;
    if (!drain->began_at)
        begin_drain(bridge);

    const struct outbox *outbox = &bridge->outlet.keeper.outbox;
    if (outbox->waiting[FLOW_BULK].messages == 0 && outbox->slicing_count == 0 && bridge->sender.bulk_in_flight == 0 &&
        bridge->courier.bulk_count == 0 && !has_backlog(bridge)) {
        struct drain ended = *drain;
        *drain = (struct drain){0};
        if (ended.logged)
            lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has caught up, after %.1f s.", bridge_name(bridge),
                      to_seconds(now - ended.began_at));
        return NEVER;
    }
    if (now >= drain->sampled_at[0] + LOG_INTERVAL) {
        drain->sampled_at[1] = drain->sampled_at[0];
        drain->sampled_bytes[1] = drain->sampled_bytes[0];
        drain->sampled_at[0] = now;
        drain->sampled_bytes[0] = done_bytes(bridge);
        drain->logged = true;
        log_progress(bridge);
    }
    return now + LOOK_INTERVAL;
}

static instant_t log_refusals(struct bridge *bridge)
{
    instant_t now = bridge->outlet.lanes->now;
    uint64_t refused = bridge->counters.refused_messages - bridge->logged_refused;
    uint64_t rejected = bridge->counters.rejected_messages - bridge->logged_rejected;
    if (refused == 0 && rejected == 0)
        return NEVER;
    if (now < bridge->next_refusal_log_at)
        return bridge->next_refusal_log_at;
    bridge->next_refusal_log_at = now + LOG_INTERVAL;
    bridge->logged_refused += refused;
    bridge->logged_rejected += rejected;
    if (refused)
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s has set aside %" PRIu64 " message(s) that the far end refuses, the last on \"%s\": %s.",
                  bridge_name(bridge), refused, bridge->refused_topic, refusal_text(bridge->refused_reason));
    if (rejected)
        lanes_log(MOSQ_LOG_WARNING, "Refused %" PRIu64 " message(s) from bridge %s, the last on \"%s\": %s.", rejected,
                  bridge_name(bridge), bridge->rejected_topic, mosquitto_reason_string(bridge->rejected_reason));
    return NEVER;
}

instant_t report_review(struct bridge *bridge)
{
    instant_t due = log_refusals(bridge);
    return earlier(due, follow_drain(bridge));
}
