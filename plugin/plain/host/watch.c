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

/* By the operator, or by a quota. A copy from an earlier run does not know its topic yet. */
static bool is_held_back(const struct copy *copy)
{
    const struct outlet *outlet = copy->courier->outlet;
    const struct text_list *pauses = outlet->keeper.outbox.pauses;
    enum clearance ration = outlet->session->tap ? outlet->session->tap->ration : CLEAR_ALL;
    struct carried_message message;
    if (!copy->parcel || !body_read(copy->parcel->body, &message))
        return pauses && !copy->unwanted;
    for (size_t i = 0; pauses && i < pauses->count; i++)
        if (!*pauses->items[i] || filter_matches(pauses->items[i], (const char *)message.topic.at))
            return true;
    return !copy->urgent && ration >= (copy->bulk ? CLEAR_LIVE : CLEAR_URGENT);
}

/* Mosquitto resends what was in flight before anything else, so on a link that keeps breaking one long message could
 * spend without end. MQTT leaves no way to take back a message at QoS 2 without doubling it. */
static void recall_held_back(struct courier *courier)
{
    bool any = false;
    for (const struct copy *copy = courier->copies; copy; copy = copy->next) {
        if (copy->packet_id && !copy->unwanted)
            return;
        any |= is_held_back(copy);
    }
    if (any)
        courier_recall(courier, NULL, NULL);
}

void courier_connected(struct courier *courier)
{
    struct socket_state state;
    courier_doubt_ids(courier);
    recall_held_back(courier);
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

/* The far end takes others and not this one; or it takes none, and this one keeps all that wait from being tried. */
static bool note_ignored(struct copy *copy, bool in_the_way)
{
    copy->times_ignored += copy->times_ignored < MOST_TIMES_IGNORED;
    return copy->times_ignored == MOST_TIMES_IGNORED && (copy->was_passed || in_the_way);
}

void courier_disconnected(struct courier *courier)
{
    if (!courier->copies)
        courier_trust_ids(courier);
    if (!courier->on_wire_count)
        return;
    instant_t now = lanes_read_clock(courier->outlet->lanes);
    bool by_far_end = socket_was_closed(socket_of(courier)), was_releasing = false;
    bool stuck = courier->outlet->keeper.outbox.all.messages > courier->on_wire_count &&
                 (courier->returned || courier_free_places(courier, false) == 0);
    for (struct copy *copy = courier->copies; copy; copy = copy->next) {
        if (!copy->on_wire)
            continue;
        copy_take_off_wire(copy, false);
        was_releasing |= copy->id == RELEASE_ID;
        bool guilty = courier->timed_out ? note_ignored(copy, stuck && copy == courier->copies)
                                         : suspicion_add(&copy->suspicion, closing_for(courier, copy, by_far_end));
        guilty = guilty && !courier_give_up_qos2(courier, copy);
        struct parcel *parcel = guilty ? copy_detach(copy) : NULL;
        if (parcel && !courier->timed_out)
            blame_convict(&courier->blame, likeness_of(parcel), now);
        if (parcel)
            courier_finish(courier, parcel, FATE_REFUSED, courier->timed_out ? REFUSED_BY_SILENCE : REFUSED_BY_CLOSING);
    }
    courier->failed_releases += was_releasing && (by_far_end || courier->timed_out);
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
