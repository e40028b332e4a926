#include "status/figures.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "status/snapshot.h"

/* A member's type and offset, so that a table cannot disagree with its struct. */
/* clang-format off */
#define MEMBER(type, member)                                                                    \
    _Generic(((type *)NULL)->member,                                                            \
             uint64_t: FIGURE_COUNT, bool: FIGURE_FLAG, double: FIGURE_REAL, duration_t: FIGURE_DURATION), \
    offsetof(type, member)
/* clang-format on */
#define BROKER(member) MEMBER(struct broker_figures, member)
#define SUBSCRIBER(member) MEMBER(struct subscriber_figures, member)
#define SITE(member) MEMBER(struct site_figures, member)
#define BRIDGE(member) MEMBER(struct bridge_figures, member)
#define HISTORY(member) MEMBER(struct history_sample, member)

#define SMALL "lane=\"small\""
#define LARGE "lane=\"large\""
#define NO_METRIC NULL, NULL, NULL

const struct figure broker_table[] = {
    {"subscribers/total", BROKER(subscribers), "lanes_subscribers", NULL, "Sessions, online or not."},
    {"subscribers/online", BROKER(online), "lanes_online_subscribers", NULL, "Sessions that are connected."},
    {"subscribers/congested", BROKER(congested), "lanes_congested_subscribers", NULL,
     "Connected subscribers whose link is congested."},
    {"subscribers/stalled", BROKER(memory.stalled_subscribers), "lanes_stalled_subscribers", NULL,
     "Connected subscribers that have stopped taking their messages."},
    {"waiting/messages", BROKER(waiting_messages), NO_METRIC},
    {"waiting/bytes", BROKER(waiting_bytes), NO_METRIC},
    {"small/waiting/messages", BROKER(lanes[LANE_SMALL].waiting_messages), "lanes_waiting_messages", SMALL,
     "Messages not yet sent, counted once for each subscriber."},
    {"large/waiting/messages", BROKER(lanes[LANE_LARGE].waiting_messages), "lanes_waiting_messages", LARGE, NULL},
    {"small/waiting/bytes", BROKER(lanes[LANE_SMALL].waiting_bytes), "lanes_waiting_bytes", SMALL,
     "Payload not yet sent, counted once for each subscriber."},
    {"large/waiting/bytes", BROKER(lanes[LANE_LARGE].waiting_bytes), "lanes_waiting_bytes", LARGE, NULL},
    {"held/messages", BROKER(held_messages), "lanes_held_messages", NULL,
     "Waiting large messages that are kept back for a link or a site."},
    {"held/bytes", BROKER(held_bytes), "lanes_held_bytes", NULL, "Payload of the held messages."},
    {"small/wait/seconds", BROKER(lanes[LANE_SMALL].oldest_wait_seconds), "lanes_oldest_wait_seconds", SMALL,
     "The longest that a message for a connected subscriber has been waiting."},
    {"large/wait/seconds", BROKER(lanes[LANE_LARGE].oldest_wait_seconds), "lanes_oldest_wait_seconds", LARGE, NULL},
    {"small/sent/messages", BROKER(lanes[LANE_SMALL].sent_messages), "lanes_sent_messages_total", SMALL,
     "Messages sent, not counting resends."},
    {"large/sent/messages", BROKER(lanes[LANE_LARGE].sent_messages), "lanes_sent_messages_total", LARGE, NULL},
    {"small/sent/bytes", BROKER(lanes[LANE_SMALL].sent_bytes), "lanes_sent_bytes_total", SMALL,
     "Payload sent, not counting resends."},
    {"large/sent/bytes", BROKER(lanes[LANE_LARGE].sent_bytes), "lanes_sent_bytes_total", LARGE, NULL},
    {"urgent/waiting/messages", BROKER(urgent.waiting_messages), "lanes_urgent_waiting_messages", NULL,
     "The waiting small messages that are urgent."},
    {"urgent/waiting/bytes", BROKER(urgent.waiting_bytes), "lanes_urgent_waiting_bytes", NULL, "Their payload."},
    {"urgent/wait/seconds", BROKER(urgent.oldest_wait_seconds), "lanes_urgent_oldest_wait_seconds", NULL,
     "The longest that an urgent message for a connected subscriber has been waiting."},
    {"urgent/sent/messages", BROKER(urgent.sent_messages), "lanes_urgent_sent_messages_total", NULL,
     "Urgent messages sent from sessions' queues, not counting resends."},
    {"urgent/sent/bytes", BROKER(urgent.sent_bytes), "lanes_urgent_sent_bytes_total", NULL, "Their payload."},
    {"discarded/total", BROKER(discarded_messages), NO_METRIC},
    {"lost/total", BROKER(lost_messages), NO_METRIC},
    {"late/total", BROKER(late_messages), "lanes_late_messages_total", NULL,
     "Messages that waited longer than late_after."},

    {"memory/used/bytes", BROKER(memory.used_bytes), "lanes_memory_used_bytes", NULL, "RAM that messages take."},
    {"memory/budget/bytes", BROKER(memory.budget_bytes), "lanes_memory_budget_bytes", NULL,
     "RAM that messages may take."},
    {"memory/full", BROKER(memory.full), "lanes_memory_full", NULL, "1 while neither RAM nor the spool has room."},
    {"spool/used/bytes", BROKER(memory.spool_used_bytes), "lanes_spool_used_bytes", NULL,
     "Disk that the spool and the journal take."},
    {"spool/limit/bytes", BROKER(memory.spool_limit_bytes), "lanes_spool_limit_bytes", NULL,
     "Disk that the spool and the journal may take."},
    {"spool/journal/bytes", BROKER(memory.journal_bytes), "lanes_journal_bytes", NULL,
     "Disk that the bridge journal takes."},
    {"spool/failing", BROKER(memory.spool_failing), "lanes_spool_failing", NULL,
     "1 while the spool cannot be written."},
    {"spool/errors", BROKER(memory.spool_errors), "lanes_spool_errors_total", NULL,
     "Failed writes and failed or damaged reads."},
    {"publishers/paused", BROKER(memory.paused_publishers), "lanes_paused_publishers", NULL,
     "Publishers that are paused, for lack of room."},

    {"quic/connections", BROKER(quic.connections), "lanes_quic_connections", NULL, "Connections on QUIC listeners."},
    {"quic/handshakes/pending", BROKER(quic.handshaking), "lanes_quic_pending_handshakes", NULL,
     "QUIC handshakes under way."},
    {"quic/handshakes/failed", BROKER(quic.failed_handshakes), "lanes_quic_failed_handshakes_total", NULL,
     "QUIC handshakes that failed or timed out."},
    {"quic/handshakes/retried", BROKER(quic.retries), "lanes_quic_retried_handshakes_total", NULL,
     "Times that a QUIC client had to prove its address first."},
    {"quic/handshakes/refused", BROKER(quic.refusals), "lanes_quic_refused_handshakes_total", NULL,
     "QUIC handshakes refused for want of memory."},
    {"quic/memory/bytes", BROKER(quic.memory_bytes), "lanes_quic_memory_bytes", NULL,
     "The part of the used RAM that is charged to QUIC."},

    {"bridges/total", BROKER(bridges), "lanes_bridges", NULL, "Bridges, outgoing and incoming."},
    {"bridges/down", BROKER(bridges_down), "lanes_down_bridges", NULL, "Bridges that are not connected."},
    {"bridges/backlog/messages", BROKER(bridge_backlog_messages), NO_METRIC},
    {"bridges/backlog/bytes", BROKER(bridge_backlog_bytes), NO_METRIC},
    {"transform/waiting/messages", BROKER(transform_waiting_messages), "lanes_transform_waiting_messages", NULL,
     "Messages that wait for a transform's program."},
    {"transform/waiting/bytes", BROKER(transform_waiting_bytes), "lanes_transform_waiting_bytes", NULL,
     "Size of the messages that wait for a transform's program."},

    {"sync/devices/online", BROKER(catchup.devices_online), "lanes_sync_online_devices", NULL,
     "Connected devices that use catch-up."},
    {"sync/devices/catching_up", BROKER(catchup.devices_catching_up), "lanes_sync_catching_up_devices", NULL,
     "Devices that are sending records which they kept while offline."},
    {"sync/records/left", BROKER(catchup.records_left), "lanes_sync_remaining_records", NULL,
     "Records that connected devices have and the broker has not published."},
    {"sync/waiting/bytes", BROKER(catchup.waiting_bytes), "lanes_sync_waiting_bytes", NULL,
     "Batches received and not yet unpacked."},
    {"sync/records/recovered", BROKER(catchup.records_recovered), "lanes_sync_records_total", "outcome=\"recovered\"",
     "Records from devices, by what became of them."},
    {"sync/records/live", BROKER(catchup.records_live), "lanes_sync_records_total", "outcome=\"live\"", NULL},
    {"sync/records/doubled", BROKER(catchup.records_doubled), "lanes_sync_records_total", "outcome=\"doubled\"", NULL},
    {"sync/records/denied", BROKER(catchup.records_denied), "lanes_sync_records_total", "outcome=\"denied\"", NULL},
    {"sync/records/missing", BROKER(catchup.records_missing), "lanes_sync_records_total", "outcome=\"missing\"", NULL},
    {"sync/batches/refused", BROKER(catchup.batches_refused), "lanes_sync_refused_batches_total", NULL,
     "Batches that the broker refused."},
    {"sync/subscribers/passed_over", BROKER(catchup.subscribers_passed_over),
     "lanes_sync_passed_over_subscribers_total", NULL, "Times that catch-up stopped waiting for a slow subscriber."},
    {0},
};

const struct figure subscriber_table[] = {
    {"online", SUBSCRIBER(online), "lanes_client_online", NULL, "1 while the subscriber is connected."},
    {"congested", SUBSCRIBER(congested), "lanes_client_congested", NULL, "1 while its link is congested."},
    {"stalled", SUBSCRIBER(stalled), "lanes_client_stalled", NULL, "1 while it takes no messages."},
    {"paused", SUBSCRIBER(paused), "lanes_client_paused", NULL, "1 while its publishing is paused, for lack of room."},
    {"probing", SUBSCRIBER(probing), NO_METRIC},
    {"round_trip/seconds", SUBSCRIBER(round_trip_seconds), "lanes_client_round_trip_seconds", NULL,
     "The round trip of a probe, or what one would take going by ordinary traffic."},
    {"calm_round_trip/seconds", SUBSCRIBER(calm_round_trip_seconds), "lanes_client_calm_round_trip_seconds", NULL,
     "The same round trip while the link is calm."},
    {"rate/bytes_per_second", SUBSCRIBER(rate_bytes_per_second), "lanes_client_rate_bytes_per_second", NULL,
     "The estimated rate of its link."},
    {"small/waiting/messages", SUBSCRIBER(lanes[LANE_SMALL].waiting_messages), "lanes_client_waiting_messages", SMALL,
     "Messages not yet sent to the subscriber."},
    {"large/waiting/messages", SUBSCRIBER(lanes[LANE_LARGE].waiting_messages), "lanes_client_waiting_messages", LARGE,
     NULL},
    {"small/waiting/bytes", SUBSCRIBER(lanes[LANE_SMALL].waiting_bytes), "lanes_client_waiting_bytes", SMALL,
     "Payload not yet sent to the subscriber."},
    {"large/waiting/bytes", SUBSCRIBER(lanes[LANE_LARGE].waiting_bytes), "lanes_client_waiting_bytes", LARGE, NULL},
    {"urgent/waiting/messages", SUBSCRIBER(urgent.waiting_messages), "lanes_client_urgent_waiting_messages", NULL,
     "Its waiting small messages that are urgent."},
    {"urgent/waiting/bytes", SUBSCRIBER(urgent.waiting_bytes), NO_METRIC},
    {"urgent/wait/seconds", SUBSCRIBER(urgent.oldest_wait_seconds), "lanes_client_urgent_oldest_wait_seconds", NULL,
     "How long its next urgent message has waited."},
    {"urgent/sent/messages", SUBSCRIBER(urgent.sent_messages), NO_METRIC},
    {"urgent/sent/bytes", SUBSCRIBER(urgent.sent_bytes), NO_METRIC},
    {"held/messages", SUBSCRIBER(held_messages), "lanes_client_held_messages", NULL,
     "Large messages that are kept back for its link or its site."},
    {"held/bytes", SUBSCRIBER(held_bytes), NO_METRIC},
    {"small/wait/seconds", SUBSCRIBER(lanes[LANE_SMALL].oldest_wait_seconds), "lanes_client_oldest_wait_seconds", SMALL,
     "How long its oldest message has been waiting."},
    {"large/wait/seconds", SUBSCRIBER(lanes[LANE_LARGE].oldest_wait_seconds), "lanes_client_oldest_wait_seconds", LARGE,
     NULL},
    {"small/sent/messages", SUBSCRIBER(lanes[LANE_SMALL].sent_messages), NO_METRIC},
    {"large/sent/messages", SUBSCRIBER(lanes[LANE_LARGE].sent_messages), NO_METRIC},
    {"small/sent/bytes", SUBSCRIBER(lanes[LANE_SMALL].sent_bytes), NO_METRIC},
    {"large/sent/bytes", SUBSCRIBER(lanes[LANE_LARGE].sent_bytes), NO_METRIC},
    {0},
};

const struct figure site_table[] = {
    {"members", SITE(members), "lanes_site_members", NULL, "Connected subscribers at the site."},
    {"congested", SITE(congested), "lanes_site_congested_members", NULL, "Members whose link is congested."},
    {"transfers", SITE(transfers), "lanes_site_transfers", NULL, "Large messages on their way to the site."},
    {"width", SITE(width), "lanes_site_width", NULL, "Large messages that may be on their way at once."},
    {"rate/bytes_per_second", SITE(rate_bytes_per_second), "lanes_site_rate_bytes_per_second", NULL,
     "The measured rate of the site's link."},
    {"round_trip/seconds", SITE(round_trip_seconds), NO_METRIC},
    {"waiting/messages", SITE(waiting_messages), NO_METRIC},
    {"waiting/bytes", SITE(waiting_bytes), "lanes_site_waiting_bytes", NULL, "Payload not yet sent to its members."},
    {"held/messages", SITE(held_messages), NO_METRIC},
    {"wait/seconds", SITE(oldest_wait_seconds), "lanes_site_oldest_wait_seconds", NULL,
     "The longest that a message for a member has been waiting."},
    {0},
};

const struct figure bridge_table[] = {
    {"outgoing", BRIDGE(outgoing), NO_METRIC},
    {"journaled", BRIDGE(journaled), "lanes_bridge_journaled", NULL, "1 if the bridge's backlog survives a restart."},
    {"urgent/messages", BRIDGE(urgent_messages), "lanes_bridge_urgent_messages", NULL,
     "Urgent messages that are not yet sent."},
    {"backlog/messages", BRIDGE(backlog_messages), "lanes_bridge_backlog_messages", NULL,
     "Messages that the far end has not confirmed."},
    {"backlog/bytes", BRIDGE(backlog_bytes), "lanes_bridge_backlog_bytes", NULL, "The size of those messages."},
    {"oldest/seconds", BRIDGE(oldest), "lanes_bridge_oldest_message_seconds", NULL,
     "How long the oldest of those messages has waited."},
    {"quic", BRIDGE(quic), "lanes_bridge_quic", NULL, "1 while the bridge is connected by QUIC."},
    {"paused", BRIDGE(paused), "lanes_bridge_paused", NULL, "1 if the operator has paused the bridge, or some topics."},
    {"set_aside/messages", BRIDGE(set_aside_messages), "lanes_bridge_set_aside_messages", NULL,
     "Messages that could not cross, and are kept for another try."},
    {"set_aside/lost/messages", BRIDGE(forgotten_messages), "lanes_bridge_set_aside_lost_total", NULL,
     "Set-aside messages for which there was no room."},
    {"progress", BRIDGE(progress), "lanes_bridge_progress_ratio", NULL,
     "How much of the current backlog has been sent; 1 when there is none."},
    {"remaining/seconds", BRIDGE(time_left), "lanes_bridge_remaining_seconds", NULL,
     "The estimated time until the backlog is gone."},
    {"round_trip/seconds", BRIDGE(round_trip), "lanes_bridge_round_trip_seconds", NULL,
     "The round trip to the far end."},
    {"rate/bytes_per_second", BRIDGE(rate_bytes_per_s), "lanes_bridge_rate_bytes_per_second", NULL,
     "The measured rate of the bridge's link."},
    {"quota/bytes", BRIDGE(quota_bytes), "lanes_bridge_quota_bytes", NULL, "The bridge's quota, or 0 if it has none."},
    {"quota/used/bytes", BRIDGE(quota_used_bytes), "lanes_bridge_quota_used_bytes", NULL,
     "What it has used of that in this day or month."},
    {"batch/bytes", BRIDGE(batch_bytes), "lanes_bridge_batch_bytes", NULL, "The size of a slice or a batch now."},
    {"sent/messages", BRIDGE(counters.sent_messages), "lanes_bridge_messages_total", "outcome=\"sent\"",
     "Messages that crossed the bridge or failed to."},
    {"refused/messages", BRIDGE(counters.refused_messages), "lanes_bridge_messages_total", "outcome=\"refused\"", NULL},
    {"discarded/messages", BRIDGE(counters.discarded_messages), "lanes_bridge_messages_total", "outcome=\"discarded\"",
     NULL},
    {"received/messages", BRIDGE(counters.received_messages), "lanes_bridge_messages_total", "outcome=\"received\"",
     NULL},
    {"rejected/messages", BRIDGE(counters.rejected_messages), "lanes_bridge_messages_total", "outcome=\"rejected\"",
     NULL},
    {"duplicate/messages", BRIDGE(counters.duplicate_messages), "lanes_bridge_messages_total", "outcome=\"duplicate\"",
     NULL},
    {"sent/bytes", BRIDGE(counters.sent_bytes), "lanes_bridge_sent_bytes_total", NULL,
     "Bytes that the far end has confirmed."},
    {"received/bytes", BRIDGE(counters.received_bytes), "lanes_bridge_received_bytes_total", NULL,
     "Bytes received from the far end."},
    {"connections", BRIDGE(counters.connections), "lanes_bridge_connections_total", NULL,
     "Times that the bridge has connected."},
    {"resumes", BRIDGE(counters.resumes), "lanes_bridge_resumes_total", NULL,
     "Sliced messages that went on after a cut."},
    {"resets", BRIDGE(counters.resets), "lanes_bridge_resets_total", NULL,
     "Times that the far end had lost its state."},
    {"rewinds", BRIDGE(counters.rewinds), "lanes_bridge_rewinds_total", NULL,
     "Times that this broker's journal proved to be restored or copied, so that what waited was sent again."},
    {"timeouts", BRIDGE(counters.timeouts), "lanes_bridge_timeouts_total", NULL,
     "Times that the far end did not answer."},
    {"protocol/errors", BRIDGE(counters.protocol_errors), "lanes_bridge_protocol_errors_total", NULL,
     "Frames that broke the bridge protocol."},
    {0},
};

const struct figure history_table[] = {
    {"uptime/seconds", HISTORY(uptime_seconds), NO_METRIC},
    {"small/wait/seconds", HISTORY(small_wait_seconds), NO_METRIC},
    {"large/wait/seconds", HISTORY(large_wait_seconds), NO_METRIC},
    {"waiting/bytes", HISTORY(waiting_bytes), NO_METRIC},
    {"held/bytes", HISTORY(held_bytes), NO_METRIC},
    {"bridges/backlog/bytes", HISTORY(bridge_backlog_bytes), NO_METRIC},
    {"small/sent/bytes", HISTORY(small_sent_bytes), NO_METRIC},
    {"large/sent/bytes", HISTORY(large_sent_bytes), NO_METRIC},
    {"subscribers/congested", HISTORY(congested), NO_METRIC},
    {"discarded/total", HISTORY(discarded_messages), NO_METRIC},
    {"lost/total", HISTORY(lost_messages), NO_METRIC},
    {"memory/used/bytes", HISTORY(memory_used_bytes), NO_METRIC},
    {"spool/used/bytes", HISTORY(spool_used_bytes), NO_METRIC},
    {0},
};

/* From here on a fraction says nothing. */
#define WHOLE_FROM 1e4

static bool real_text(double value, char text[static FIGURE_TEXT_BYTES])
{
    if (!isfinite(value))
        return false;
    /* No exponent, which not every reader of $SYS can parse. */
    snprintf(text, FIGURE_TEXT_BYTES, value == floor(value) || fabs(value) >= WHOLE_FROM ? "%.0f" : "%.6f", value);
    return true;
}

bool figure_text(const struct figure *figure, const void *figures, char text[static FIGURE_TEXT_BYTES])
{
    const void *member = (const char *)figures + figure->offset;

    switch (figure->type) {
    case FIGURE_COUNT:
        snprintf(text, FIGURE_TEXT_BYTES, "%" PRIu64, *(const uint64_t *)member);
        return true;
    case FIGURE_FLAG:
        snprintf(text, FIGURE_TEXT_BYTES, "%d", *(const bool *)member);
        return true;
    case FIGURE_REAL:
        return real_text(*(const double *)member, text);
    case FIGURE_DURATION:
        return *(const duration_t *)member >= 0 && real_text(to_seconds(*(const duration_t *)member), text);
    }
    return false;
}
