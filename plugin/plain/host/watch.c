#include "plain/host/courier.h"
#include "session/host/socket.h"
#include "tariff/host/tariff.h"

/* A refusal follows its message within some round trips and this. A closing for another cause follows the CONNACK. */
#define PROMPT_CLOSING (2 * SECOND)
#define CALM (200 * MILLISECOND)
/* A far end may drop what is over its rate without an answer, and MQTT allows a resend only on a new connection. */
#define ACK_PATIENCE (30 * SECOND)
#define MAX_DOUBLINGS 4
#define MOST_TIMES_IGNORED 3
#define LOOK_INTERVAL (5 * SECOND)

static int socket_of(const struct courier *courier)
{
    return mosquitto_client_socket(courier->outlet->session->client);
}

static duration_t round_trip(const struct courier *courier)
{
    return later(courier->pacer.shortest, courier->socket_round_trip);
}

void courier_wake_at(struct courier *courier, instant_t at)
{
    if (courier->wake_at != at)
        courier->review_soon(courier->context);
    courier->wake_at = at;
}

bool courier_may_try_suspect(struct courier *courier)
{
    instant_t calm_at = courier->connected_at + CALM + 2 * round_trip(courier);
    if (courier->outlet->lanes->now < calm_at)
        courier_wake_at(courier, calm_at);
    return courier->outlet->lanes->now >= calm_at && courier->on_wire_count == 0;
}

/* Mosquitto resends what was in flight before anything else, so on a link that keeps breaking one long message could
 * spend without end. MQTT leaves no way to take back a message at QoS 2 without doubling it. */
static void recall_rationed(struct courier *courier)
{
    const struct tap *tap = courier->outlet->session->tap;
    enum clearance ration = tap ? tap->ration : CLEAR_ALL;
    bool any = false;
    for (const struct copy *copy = courier->copies; copy; copy = copy->next) {
        if (copy->parcel && copy->parcel->qos == 2)
            return;
        any |= copy->parcel && !copy->urgent && ration >= (copy->bulk ? CLEAR_LIVE : CLEAR_URGENT);
    }
    if (any)
        courier_recall(courier, NULL, NULL);
}

void courier_connected(struct courier *courier)
{
    struct socket_state state;
    recall_rationed(courier);
    courier->connected_at = courier->heard_at = lanes_read_clock(courier->outlet->lanes);
    courier->socket_round_trip = socket_read_state(socket_of(courier), &state) ? state.round_trip : 0;
    pacer_connect(&courier->pacer);
    courier->has_ack = courier->timed_out = false;
}

static enum closing closing_for(const struct courier *courier, const struct copy *copy, bool by_far_end)
{
    if (courier->outlet->lanes->now - copy->stamp.sent_at < PROMPT_CLOSING + 4 * round_trip(courier))
        return CLOSING_PROMPT;
    return by_far_end ? CLOSING_LATE : CLOSING_SAYS_NOTHING;
}

void courier_disconnected(struct courier *courier)
{
    if (!courier->on_wire_count)
        return;
    instant_t now = lanes_read_clock(courier->outlet->lanes);
    bool by_far_end = socket_was_closed(socket_of(courier));
    for (struct copy *copy = courier->copies; copy; copy = copy->next) {
        if (!copy->on_wire)
            continue;
        bool guilty = courier->timed_out ? copy->passed_at && ++copy->times_ignored == MOST_TIMES_IGNORED
                                         : suspicion_add(&copy->suspicion, closing_for(courier, copy, by_far_end));
        copy_take_off_wire(copy, false);
        struct parcel *parcel = guilty ? copy_detach(copy) : NULL;
        if (parcel && !courier->timed_out)
            blame_convict(&courier->blame, likeness_of(parcel), now);
        if (parcel)
            courier_finish(courier, parcel, FATE_REFUSED, courier->timed_out ? REFUSED_BY_SILENCE : REFUSED_BY_CLOSING);
    }
}

/* No answer can be expected while messages are still on their way, or while this broker does not read. */
static bool is_excused(const struct courier *courier)
{
    struct socket_state state;
    return memory_is_paused(courier->outlet->session) || !socket_read_state(socket_of(courier), &state) ||
           state.outstanding_bytes > 2;
}

instant_t courier_review(struct courier *courier)
{
    instant_t now = courier->outlet->lanes->now, due = courier->wake_at > now ? courier->wake_at : NEVER;
    if (!courier->on_wire_count)
        return due;
    duration_t patience = (ACK_PATIENCE << courier->timeouts_in_a_row) + 4 * round_trip(courier);
    if (now - courier->heard_at >= LOOK_INTERVAL && is_excused(courier))
        courier->heard_at = now;
    instant_t passed_at = courier->copies->passed_at;
    if (now < (passed_at ? passed_at : courier->heard_at) + patience)
        return earlier(due, now + LOOK_INTERVAL);
    courier->timed_out = true;
    courier->timeouts_in_a_row += courier->timeouts_in_a_row < MAX_DOUBLINGS;
    courier_narrow_window(courier);
    return 0;
}
