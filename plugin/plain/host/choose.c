#include "outbox/flow.h"
#include "plain/host/courier.h"
#include "sched/urgency.h"
#include "transport/host/transport.h"

/* So many flows are compared for each message. */
#define FLOWS_COMPARED 32
/* Mosquitto has one packet id fewer than 65,536, and a bridge uses some for its subscriptions. */
#define WIDEST_WINDOW 60000
/* TCP's first window (RFC 6928): no link has a queue to speak of with so little in flight. */
#define UNPACED_BYTES 14600
/* Over so short a link so much is gone before anyone could notice a wait. */
#define NEAR_ROUND_TRIP (2 * MILLISECOND)
#define NEAR_BYTES (64 << 10)
#define SMALL_BYTES_PER_LARGE_BYTE 3

static bool is_large(const struct courier *courier, const struct parcel *parcel)
{
    return parcel->body->bytes > courier->outlet->lanes->sched->options.rules.threshold_bytes;
}

size_t courier_window(const struct courier *courier)
{
    struct mosquitto_queue_limits limits;
    mosquitto_client_limits(courier->outlet->session->client, &limits);
    return limits.max_inflight_messages ? least((size_t)limits.max_inflight_messages, WIDEST_WINDOW) : WIDEST_WINDOW;
}

size_t courier_free_places(const struct courier *courier, bool urgent)
{
    struct session *session = courier->outlet->session;
    struct mosquitto_queue_limits limits;
    mosquitto_client_limits(session->client, &limits);
    if (limits.max_inflight_bytes && courier->taken_bytes >= limits.max_inflight_bytes && !urgent)
        return 0;
    size_t window = courier_window(courier);
    size_t kept = !urgent && session->lanes->sched->options.rules.urgent.count ? urgent_slots(window) : 0;
    /* Or a flood of urgent messages would leave the others no place at all. */
    kept -= least(kept, courier->urgent_count);
    /* The bridge's notification counts against Receive Maximum too, and is answered first. */
    struct mosquitto_bridge_terms terms = {0};
    if (!courier->has_ack && window > kept + 1 &&
        mosquitto_client_protocol_version(session->client) == MQTT_PROTOCOL_V5)
        mosquitto_client_bridge_terms(session->client, &terms);
    window -= kept + terms.notifies;
    /* Messages that the far end ignores must leave a place for one that it may take. */
    if (courier->narrowed_window && !urgent)
        window = least(window, most(courier->narrowed_window, courier->ignored_count + 1) + courier->urgent_count);
    return window - least(window, courier->on_wire_count);
}

/* All that waits can go at once, so that no message gains by passing another. */
static bool is_roomy(const struct courier *courier, size_t places)
{
    const struct outbox *outbox = &courier->outlet->keeper.outbox;
    size_t bytes = courier->socket_round_trip < NEAR_ROUND_TRIP ? NEAR_BYTES : 0;
    return outbox->waiting[FLOW_LIVE].messages + outbox->waiting[FLOW_BULK].messages <= places &&
           outbox->all.bytes <= most(bytes, courier->pacer.window_bytes);
}

/* The oldest, or in a backlog the next in turn. There small ones go first, but leave large ones a quarter. */
static struct parcel *next_in(const struct courier *courier, enum flow_lane lane, bool oldest)
{
    struct outbox *outbox = &courier->outlet->keeper.outbox;
    outbox_unpark(outbox, lane);
    struct parcel *first = outbox_peek(outbox, lane), *best = first;
    if (!first || (!oldest && courier->small_bulk_bytes / SMALL_BYTES_PER_LARGE_BYTE >= first->body->bytes))
        return first;
    const struct flow_link *link = first->flow->turn.next;
    for (int i = 0; link && i < FLOWS_COMPARED && (oldest || is_large(courier, best)); i++, link = link->next) {
        struct parcel *other = link->flow->parcels;
        if (!other->after_id && (oldest ? other->id < best->id : !is_large(courier, other)))
            best = other;
    }
    return best;
}

static bool link_has_room(struct courier *courier)
{
    /* QUIC keeps the link's queue short by itself, and the pacer would take its waits for lost packets for a queue. */
    const struct quic_client *quic = quic_client_of(courier->outlet->session);
    if (quic && quic->connection && quic_connection_is_lossy(quic->connection))
        return true;
    if (courier->bulk_count == 0 || courier->pacer.in_flight_bytes < UNPACED_BYTES ||
        pacer_has_room(&courier->pacer, false))
        return true;
    pacer_blocked(&courier->pacer);
    return false;
}

static bool is_cleared(const struct courier *courier, enum flow_lane lane)
{
    enum clearance needed = lane == FLOW_URGENT ? CLEAR_URGENT : lane == FLOW_LIVE ? CLEAR_LIVE : CLEAR_ALL;
    return courier->outlet->session->clearance <= needed;
}

static void find_candidates(struct courier *courier, struct parcel *next[FLOW_CLASSES])
{
    size_t places = courier_free_places(courier, false);
    bool roomy = is_roomy(courier, places);
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++) {
        struct parcel *parcel = is_cleared(courier, lane) ? next_in(courier, lane, roomy || lane != FLOW_BULK) : NULL;
        bool has_place =
            parcel && (parcel->qos == 0 || (lane == FLOW_URGENT ? courier_free_places(courier, true) : places));
        next[lane] = has_place && (lane != FLOW_BULK || roomy || link_has_room(courier)) ? parcel : NULL;
    }
    if (roomy && next[FLOW_LIVE] && next[FLOW_BULK])
        next[next[FLOW_LIVE]->id < next[FLOW_BULK]->id ? FLOW_BULK : FLOW_LIVE] = NULL;
}

enum progress {
    WENT,
    WAITS,
    ALL_WAIT,
};

static enum progress send_one(struct courier *courier, struct parcel *parcel, enum flow_lane lane)
{
    struct outbox *outbox = &courier->outlet->keeper.outbox;
    struct suspicion suspicion = {0};
    if (courier_meet(courier, parcel))
        return WENT;
    if (courier_release_ids(courier, parcel))
        return WENT;
    if (goes_at_qos2(courier, parcel) && !(courier->ids_are_released && courier_free_id(courier, parcel)))
        return WAITS;
    enum treatment treatment =
        parcel->qos == 0 ? TREAT_AS_USUAL
                         : blame_judge(&courier->blame, likeness_of(parcel), courier->outlet->lanes->now, &suspicion);
    if (treatment == TREAT_AS_GUILTY) {
        outbox_take(outbox, parcel);
        courier_finish(courier, parcel, FATE_REFUSED, REFUSED_UNTRIED);
        return WENT;
    }
    if (treatment == TREAT_ALONE && !courier_may_try_suspect(courier))
        return courier->on_wire_count && lane != FLOW_URGENT ? ALL_WAIT : WAITS;

    size_t bytes = parcel->body->bytes;
    bool large = is_large(courier, parcel);
    if (!courier_dispatch(courier, parcel, suspicion))
        return WAITS;
    if (lane == FLOW_BULK)
        courier->small_bulk_bytes = large ? 0 : courier->small_bulk_bytes + bytes;
    shares_charge(&courier->shares, lane, bytes);
    return WENT;
}

static bool may_send(const struct courier *courier)
{
    const struct session *session = courier->outlet->session;
    /* What waits in the session itself is older. */
    return session->clearance != CLEAR_NOTHING && !courier->returned && session->lanes->now >= courier->resting_until &&
           session->memory->backlog_count == 0 && !(courier->copies && suspicion_is_strong(courier->copies->suspicion));
}

bool courier_send(struct courier *courier)
{
    struct outbox *outbox = &courier->outlet->keeper.outbox;
    enum progress progress = WAITS;
    lanes_read_clock(courier->outlet->lanes);
    if (outbox->flows && may_send(courier)) {
        struct parcel *next[FLOW_CLASSES];
        size_t next_bytes[FLOW_CLASSES];
        enum flow_lane order[FLOW_CLASSES];
        find_candidates(courier, next);
        for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++)
            next_bytes[lane] = next[lane] ? next[lane]->body->bytes : 0;
        size_t count = shares_order(&courier->shares, next_bytes, order);
        for (size_t i = 0; i < count && progress == WAITS; i++)
            progress = send_one(courier, next[order[i]], order[i]);
    }
    outbox_prefetch(outbox);
    return progress == WENT;
}
