/* Puts our congestion controller in the place of ngtcp2's, whose interface has no way to supply one. */
#include <string.h>

#include "base/numbers.h"
#include "congestion/congestion.h"
#include "quic/internals.h"
#include "quic/private.h"

/* What leaves at once: the loop's timers count whole milliseconds. */
#define QUANTUM_TIME (2 * MILLISECOND)
#define QUANTUM_MAX_BYTES 65536
/* How much of late wake-ups the pace makes up for. */
#define CATCH_UP_TIME (10 * MILLISECOND)
/* Gives a share of one packet in 333. */
#define LOSSY_ROUND_PACKETS 100
/* In each round. */
#define MOST_HURRIED_PACKETS 16

struct control {
    ngtcp2_cc cc;
    struct congestion congestion;
    instant_t hurried_round;
    unsigned hurried_packets, owed_packets;
};

_Static_assert(sizeof(struct control) <= sizeof(ngtcp2_cc_bbr), "It lies in the union of ngtcp2's controllers");

static struct control *control_of(ngtcp2_cc *cc)
{
    return (struct control *)(void *)cc;
}

static struct congestion *congestion_of(ngtcp2_cc *cc)
{
    return &control_of(cc)->congestion;
}

static void apply(ngtcp2_cc *cc, ngtcp2_conn_stat *stat)
{
    ngtcp2_conn *conn = container_of(cc, ngtcp2_conn, cc);
    double bytes_per_s = congestion_pace_bytes_per_s(congestion_of(cc));
    uint64_t quantum_bytes = (uint64_t)(bytes_per_s * to_seconds(QUANTUM_TIME));
    uint64_t owed_bytes = (uint64_t)control_of(cc)->owed_packets * QUIC_PACKET_BYTES;
    stat->cwnd = most(congestion_window_bytes(congestion_of(cc)), owed_bytes ? stat->bytes_in_flight + owed_bytes : 0);
    stat->pacing_interval_m = most((uint64_t)(1024.0 * NGTCP2_SECONDS / bytes_per_s), 1);
    stat->send_quantum = (size_t)least(most(quantum_bytes, 2 * QUIC_PACKET_BYTES), QUANTUM_MAX_BYTES);
    conn->tx.pacing.compensation = least(conn->tx.pacing.compensation, to_ngtcp2(CATCH_UP_TIME));
}

static void on_sent(ngtcp2_cc *cc, ngtcp2_conn_stat *stat, const ngtcp2_cc_pkt *packet)
{
    (void)packet;
    congestion_sent(congestion_of(cc), stat->bytes_in_flight);
    if (control_of(cc)->owed_packets > 0) {
        control_of(cc)->owed_packets--;
        apply(cc, stat);
    }
}

static void on_acked(ngtcp2_cc *cc, ngtcp2_conn_stat *stat, const ngtcp2_cc_pkt *packet, ngtcp2_tstamp now)
{
    (void)stat, (void)now;
    congestion_acked(congestion_of(cc), packet->pktlen, from_ngtcp2(packet->sent_ts));
}

static void on_lost(ngtcp2_cc *cc, ngtcp2_conn_stat *stat, const ngtcp2_cc_pkt *packet, ngtcp2_tstamp now)
{
    (void)stat;
    congestion_lost(congestion_of(cc), (uint64_t)packet->pkt_num, from_ngtcp2(packet->sent_ts), from_ngtcp2(now));
}

static void on_ack(ngtcp2_cc *cc, ngtcp2_conn_stat *stat, const ngtcp2_cc_ack *ack, ngtcp2_tstamp now)
{
    if (ack->rtt != UINT64_MAX && ack->bytes_delivered > 0)
        congestion_timed(congestion_of(cc), from_ngtcp2(ack->rtt), from_ngtcp2(now));
    apply(cc, stat);
}

static void on_cut_off(ngtcp2_cc *cc, ngtcp2_conn_stat *stat, ngtcp2_tstamp now)
{
    congestion_cut_off(congestion_of(cc), from_ngtcp2(now));
    apply(cc, stat);
}

static void on_new_path(ngtcp2_cc *cc, ngtcp2_conn_stat *stat, ngtcp2_tstamp now)
{
    congestion_moved(congestion_of(cc), from_ngtcp2(now));
    apply(cc, stat);
}

void quic_control_install(struct quic_connection *connection)
{
    ngtcp2_conn *conn = connection->conn;
    const ngtcp2_cc cc = {
        .log = conn->cc.log,
        .on_pkt_sent = on_sent,
        .on_pkt_acked = on_acked,
        .on_pkt_lost = on_lost,
        .on_ack_recv = on_ack,
        .on_persistent_congestion = on_cut_off,
        .reset = on_new_path,
    };
    memcpy(&conn->bbr, &(struct control){.cc = cc}, sizeof(struct control));
    congestion_init(congestion_of(&conn->cc), QUIC_PACKET_BYTES, connection->context->calendar_offset, connection->now);
    apply(&conn->cc, &conn->cstat);
}

void quic_connection_hurry(struct quic_connection *connection, size_t bytes)
{
    ngtcp2_conn *conn = connection->conn;
    struct control *control = control_of(&conn->cc);
    if (control->hurried_round != control->congestion.round.began_at)
        control->hurried_packets = 0;
    control->hurried_round = control->congestion.round.began_at;
    unsigned packets = (unsigned)least(bytes / QUIC_PACKET_BYTES + 1, MOST_HURRIED_PACKETS - control->hurried_packets);
    control->hurried_packets += packets;
    control->owed_packets = (unsigned)least(control->owed_packets + packets, MOST_HURRIED_PACKETS);
    apply(&conn->cc, &conn->cstat);
}

bool quic_connection_is_lossy(const struct quic_connection *connection)
{
    const struct losses *losses = &congestion_of(&connection->conn->cc)->losses;
    return losses->all.packets < LOSSY_ROUND_PACKETS || !losses_are_rare(losses, LOSSY_ROUND_PACKETS);
}
