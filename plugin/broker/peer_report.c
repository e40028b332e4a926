#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "broker/peer.h"

/* Less than this is everyday traffic, not a backlog. */
#define BACKLOG_MESSAGES 100
#define BACKLOG_BYTES (1 << 20)
#define LOG_INTERVAL (10 * SECOND)
#define LOOK_INTERVAL SECOND

const char *peer_name(const struct peer *peer)
{
    const char *name = peer_bridge_name(peer);
    return name ? name : peer->client_id;
}

void peer_note_topic(char noted[NOTED_TOPIC_BYTES], struct span topic)
{
    size_t length = topic.bytes < NOTED_TOPIC_BYTES ? topic.bytes : NOTED_TOPIC_BYTES - 1;
    /* It may be refused for not being text. */
    for (size_t i = 0; i < length; i++)
        noted[i] = (char)(topic.at[i] >= ' ' && topic.at[i] <= '~' ? topic.at[i] : '?');
    noted[length] = 0;
}

static char *format_remaining(char text[UNIT_TEXT_SIZE], const struct peer *peer)
{
    snprintf(text, UNIT_TEXT_SIZE, "%.1fMB", (double)sender_remaining_bytes(&peer->sender) / MEGABYTE);
    return text;
}

static uint64_t done_bytes(const struct peer *peer)
{
    return peer->added_bytes - sender_remaining_bytes(&peer->sender);
}

static bool has_backlog(const struct peer *peer)
{
    return peer->outbox.waiting[FLOW_BULK].messages >= BACKLOG_MESSAGES ||
           sender_remaining_bytes(&peer->sender) >= BACKLOG_BYTES + peer->sender.unsettled_bytes;
}

static double done_since(const struct peer *peer, uint64_t earlier_bytes)
{
    /* A cut can put a part of a message back. */
    return done_bytes(peer) > earlier_bytes ? (double)(done_bytes(peer) - earlier_bytes) : 0;
}

static duration_t time_left(const struct peer *peer)
{
    const struct catch_up *catch_up = &peer->catch_up;
    duration_t span = peer->bridges->lanes->now - catch_up->sampled_at[1];
    double rate = pacer_rate_bytes_per_s(&peer->sender.pacer);
    if (catch_up->began_at && span >= LOOK_INTERVAL)
        rate = done_since(peer, catch_up->sampled_bytes[1]) / to_seconds(span);
    if (peer->outbox.all.messages == 0)
        return 0;
    return peer->online && rate >= 1 ? from_seconds((double)sender_remaining_bytes(&peer->sender) / rate) : -1;
}

struct bridge_figures peer_figures(const struct peer *peer)
{
    const struct sender *sender = &peer->sender;
    bool catching_up = peer->catch_up.began_at || has_backlog(peer);
    double done = peer->catch_up.began_at ? done_since(peer, peer->catch_up.began_bytes) : 0;
    double remaining = (double)sender_remaining_bytes(sender);
    return (struct bridge_figures){
        .client_id = peer->client_id,
        .name = peer_name(peer),
        .state = !peer->online    ? BRIDGE_DOWN
                 : peer->ordinary ? BRIDGE_ORDINARY
                 : catching_up    ? BRIDGE_CATCHING_UP
                                  : BRIDGE_UP,
        .outgoing = peer_bridge_name(peer) != NULL,
        .journaled = peer_is_journaled(peer),
        .backlog_messages = peer->outbox.all.messages,
        .backlog_bytes = peer->outbox.all.bytes - BODY_FRAMING_BYTES * peer->outbox.all.messages,
        .progress = catching_up && remaining > 0 ? done / (done + remaining) : 1,
        .time_left = time_left(peer),
        .round_trip = sender->pacer.shortest,
        .rate_bytes_per_s = (uint64_t)pacer_rate_bytes_per_s(&sender->pacer),
        .batch_bytes = sender_batch_bytes(sender),
        .counters = peer->counters,
    };
}

static void begin_catch_up(struct peer *peer)
{
    instant_t now = peer->bridges->lanes->now;
    uint64_t done = done_bytes(peer);
    peer->catch_up = (struct catch_up){now, done, {now, now}, {done, done}, false};
}

void peer_report_abandoned(const struct peer *peer)
{
    int64_t left_s = peer->keep_s - (peer->seen_at_s ? time(NULL) - peer->seen_at_s : 0);
    bool has_session = !peer->ordinary && mosquitto_client(peer->client_id);
    if (left_s < 0 || (!peer->outbox.flows && !has_session))
        return;
    char size[UNIT_TEXT_SIZE];
    lanes_log(MOSQ_LOG_WARNING,
              "Bridge %s is no longer configured, and takes no new messages. %" PRIu64
              " message(s), %s, wait another %" PRId64 " s for a connection with that local_clientid.",
              peer->client_id, peer->outbox.all.messages, format_remaining(size, peer), left_s);
}

void peer_report_connected(struct peer *peer)
{
    if (peer->ordinary) {
        lanes_log(MOSQ_LOG_INFO, "Bridge %s is an ordinary one: the far end does not speak the bridge protocol.",
                  peer_name(peer));
    } else {
        lanes_log(MOSQ_LOG_INFO, "Bridge %s speaks version " WIRE_VERSION " of the bridge protocol.", peer_name(peer));
    }
    if (!has_backlog(peer))
        return;
    struct catch_up before = peer->catch_up;
    begin_catch_up(peer);
    if (before.began_at) {
        peer->catch_up.began_at = before.began_at;
        peer->catch_up.began_bytes = before.began_bytes;
    }
    peer->catch_up.logged = true;
    char size[UNIT_TEXT_SIZE];
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has a backlog of %" PRIu64 " message(s), %s.", peer_name(peer),
              peer->outbox.all.messages, format_remaining(size, peer));
}

static void log_progress(struct peer *peer)
{
    struct bridge_figures figures = peer_figures(peer);
    char size[UNIT_TEXT_SIZE], left[64] = "time left unknown";
    if (figures.time_left >= 0)
        snprintf(left, sizeof(left), "about %.0f s left", to_seconds(figures.time_left));
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s is catching up: %.0f%% done, %" PRIu64 " message(s) and %s to go, %s.",
              figures.name, 100 * figures.progress, figures.backlog_messages, format_remaining(size, peer), left);
}

static instant_t follow_catch_up(struct peer *peer)
{
    struct catch_up *catch_up = &peer->catch_up;
    instant_t now = peer->bridges->lanes->now;
    if (!peer->online)
        return NEVER;
    if (!catch_up->began_at && !has_backlog(peer))
        return NEVER;
    if (!catch_up->began_at)
        begin_catch_up(peer);

    const struct outbox *outbox = &peer->outbox;
    if (outbox->waiting[FLOW_BULK].messages == 0 && outbox->slicing_count == 0 && peer->sender.bulk_in_flight == 0 &&
        !has_backlog(peer)) {
        struct catch_up ended = *catch_up;
        *catch_up = (struct catch_up){0};
        if (ended.logged)
            lanes_log(MOSQ_LOG_NOTICE, "Bridge %s has caught up, after %.1f s.", peer_name(peer),
                      to_seconds(now - ended.began_at));
        return NEVER;
    }
    if (now >= catch_up->sampled_at[0] + LOG_INTERVAL) {
        catch_up->sampled_at[1] = catch_up->sampled_at[0];
        catch_up->sampled_bytes[1] = catch_up->sampled_bytes[0];
        catch_up->sampled_at[0] = now;
        catch_up->sampled_bytes[0] = done_bytes(peer);
        catch_up->logged = true;
        log_progress(peer);
    }
    return now + LOOK_INTERVAL;
}

static instant_t log_refusals(struct peer *peer)
{
    instant_t now = peer->bridges->lanes->now;
    uint64_t refused = peer->counters.refused_messages - peer->logged_refused;
    uint64_t rejected = peer->counters.rejected_messages - peer->logged_rejected;
    if (refused == 0 && rejected == 0)
        return NEVER;
    if (now < peer->next_refusal_log_at)
        return peer->next_refusal_log_at;
    peer->next_refusal_log_at = now + LOG_INTERVAL;
    peer->logged_refused += refused;
    peer->logged_rejected += rejected;
    if (refused)
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s has set aside %" PRIu64 " message(s) that the far end refuses, the last on \"%s\": %s.",
                  peer_name(peer), refused, peer->refused_topic, mosquitto_reason_string(peer->refused_reason));
    if (rejected)
        lanes_log(MOSQ_LOG_WARNING, "Refused %" PRIu64 " message(s) from bridge %s, the last on \"%s\": %s.", rejected,
                  peer_name(peer), peer->rejected_topic, mosquitto_reason_string(peer->rejected_reason));
    return NEVER;
}

instant_t peer_report_review(struct peer *peer)
{
    instant_t due = log_refusals(peer);
    return earlier(due, follow_catch_up(peer));
}
