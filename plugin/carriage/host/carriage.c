#include "carriage/host/carriage.h"

#include "carriage/host/braid.h"
#include "memory/host/memory.h"
#include "session/host/socket.h"
#include "tariff/host/tariff.h"

/* One turn's work on what has come. */
#define TAKEN_PER_TURN_BYTES (1 << 20)
#define TAKEN_PER_TURN_FRAMES 256
/* While the far end is not being read, and has sent more. */
#define UNREAD_INTERVAL (5 * MILLISECOND)
#define LOSS_LOOK_INTERVAL (100 * MILLISECOND)

void carriage_begin(struct carriage *carriage, bool offers_strands)
{
    carriage->is_quic = quic_client_of(carriage->session) != NULL;
    carriage->looks_at = carriage->is_quic ? NEVER : 0;
    carriage->braid = offers_strands ? braid_new(carriage->session, carriage->review) : NULL;
}

void carriage_end(struct carriage *carriage)
{
    if (!carriage->session)
        return;
    braid_free(carriage->braid);
    carriage->braid = NULL;
    carriage->receiver->ahead = NULL;
    carriage->sender->link_has_room = NULL;
}

static bool strand_has_room(void *context, enum flow_lane lane)
{
    struct carriage *carriage = context;
    return braid_has_room(carriage->braid, lane, sender_batch_bytes(carriage->sender));
}

void carriage_greeted(struct carriage *carriage, const struct wire_hello *hello)
{
    if (carriage->braid && hello->takes_strands) {
        order_begin_connection(&carriage->sender->order, true);
        carriage->sender->link_has_room = strand_has_room;
        carriage->sender->link = carriage;
        carriage->receiver->ahead = carriage->braid->ahead;
    } else if (carriage->braid) {
        carriage_end(carriage);
    }
}

bool carriage_send(struct carriage *carriage, const struct wire_writer *writer)
{
    const struct frame_order *order = &carriage->sender->order;
    if (carriage->braid)
        braid_send(carriage->braid, order->lane, order->after > carriage->sender->received ? order->after : 0,
                   (struct span){writer->start, writer->bytes});
    return carriage->braid;
}

instant_t carriage_receive(struct carriage *carriage, uint8_t *buffer, carriage_taker *take, void *context)
{
    const struct receiver *receiver = carriage->receiver;
    instant_t now = carriage->session->lanes->now;
    for (size_t frames = 0, taken_bytes = 0; carriage->braid; frames++) {
        if (carriage->session->memory->not_read_since)
            return braid_has_waiting(carriage->braid) ? now + UNREAD_INTERVAL : NEVER;
        if (taken_bytes >= TAKEN_PER_TURN_BYTES || frames == TAKEN_PER_TURN_FRAMES)
            return now;
        size_t bytes = braid_next(carriage->braid, receiver->next_connection ? 0 : receiver->received, buffer);
        if (bytes == 0 || !take(context, (struct span){buffer, bytes}))
            break;
        taken_bytes += bytes;
    }
    return NEVER;
}

const char *carriage_error(const struct carriage *carriage)
{
    return carriage->braid ? carriage->braid->error : NULL;
}

instant_t carriage_review(struct carriage *carriage)
{
    if (carriage->opens_at > carriage->session->lanes->now)
        return carriage->opens_at;
    if (carriage->opens_at)
        mosquitto_client_wake(carriage->session->client);
    carriage->opens_at = 0;
    return NEVER;
}

static bool gate_has_room(void *carriage, enum flow_lane lane)
{
    return lane == FLOW_URGENT || !((struct carriage *)carriage)->opens_at;
}

static void choose_bbr(struct carriage *carriage, int fd)
{
    carriage->is_gated = socket_restart_bbr(fd);
    carriage->looks_at = carriage->is_gated ? 0 : NEVER;
    lanes_log(MOSQ_LOG_NOTICE, "The link of bridge %s loses packets by chance, %s.", carriage->name,
              carriage->is_gated ? "so its TCP now uses BBR"
                                 : "which slows TCP down. Allow bbr in net.ipv4.tcp_allowed_congestion_control, or "
                                   "use bridge_transport quic");
}

/* A bridge_rate paces the socket itself. */
static void pace(struct carriage *carriage, int fd)
{
    const struct tap *tap = carriage->session->tap;
    bool is_capped = tap && tap->cap.bytes_per_s > 0;
    double bytes_per_s = is_capped ? 0 : gate_pace_bytes_per_s(&carriage->gate);
    if (!is_capped && bytes_per_s != carriage->paced_bytes_per_s)
        socket_limit_rate(fd, bytes_per_s);
    carriage->paced_bytes_per_s = bytes_per_s;
}

bool carriage_is_open(struct carriage *carriage)
{
    struct lanes *lanes = carriage->session->lanes;
    int fd = mosquitto_client_socket(carriage->session->client);
    struct socket_state state;
    if (lanes->now < carriage->looks_at || carriage->opens_at || !socket_read_state(fd, &state))
        return !carriage->opens_at;
    struct gate_reading reading = {
        .segments = state.segments,
        .retransmits = state.retransmits,
        .flight_bytes = state.outstanding_bytes - least(state.sacked_bytes, state.outstanding_bytes),
        .delivery_bytes_per_s = state.delivery_bytes_per_s,
        .round_trip = state.round_trip,
        .least_round_trip = state.least_round_trip,
    };
    if (!carriage->is_gated) {
        carriage->looks_at = lanes->now + LOSS_LOOK_INTERVAL;
        if (gate_sees_chance_loss(&carriage->gate, &reading))
            choose_bbr(carriage, fd);
        return true;
    }
    carriage->sender->link_has_room = gate_has_room;
    carriage->sender->link = carriage;
    duration_t wait = gate_wait(&carriage->gate, &reading, lanes->now);
    pace(carriage, fd);
    if (wait) {
        carriage->opens_at = lanes->now + wait;
        timer_set_by(&lanes->timers, carriage->review, carriage->opens_at);
    }
    return !wait;
}
