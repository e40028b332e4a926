/* Paces a far end's backlog by the subscribers that it is for.
 *
 * `room` never lets more be on its way than the fullest of them could take. Well before that one is full, the flows
 * that feed it are held one by one, so that its queue leaves room for the others. */
#include "bridge/host/bridge.h"

/* Until a message has shown who subscribes, a sender gets little more than Mosquitto's own window. */
#define FIRST_ROOM 32
#define AMPLE_ROOM WIRE_UNSETTLED_MAX_MESSAGES
/* For a queue with no limit: beyond this it would only move the backlog from one disk to another. */
#define UNLIMITED_QUEUE_MESSAGES 16384
#define UNLIMITED_QUEUE_BYTES (16 << 20)
/* A subscriber that has taken nothing for this long has stalled, and holds nobody back. */
#define STALLED (10 * SECOND)
/* In eighths of a queue. The rest of it is left for live messages. */
#define RELEASE_EIGHTHS 3
#define HOLD_EIGHTHS 5
#define FILL_EIGHTHS 6
#define FILL_WHILE_HELD_EIGHTHS 7
#define HOLD_BYTES (sizeof(struct hold) + 32)

struct hold {
    uint32_t flow;
    struct session *session; /* NULL once it has ended */
    uint64_t frame;          /* That the sender was last told of */
    UT_hash_handle hh;
};

static bool is_steady(struct session *session)
{
    const struct queue *queue = &session->sched->queue;
    const struct queue_entry *oldest = queue->plain ? queue->plain : queue->large;
    struct bridge_part *own = session->bridge;
    instant_t now = session->lanes->now;
    if (own->delivered != session->counters.delivered)
        own->moved_at = now;
    own->delivered = session->counters.delivered;
    return session->online && (!oldest || now - later(oldest->queued_at, own->moved_at) <= STALLED);
}

/* How many more messages its queue should be given, to fill so much of it. */
static uint64_t room_of(struct session *session, unsigned eighths)
{
    if (!session || !is_steady(session))
        return AMPLE_ROOM;
    struct session_limits limits = session_limits(session);
    uint64_t most_messages = (limits.queued_messages ? limits.queued_messages : UNLIMITED_QUEUE_MESSAGES) * eighths / 8;
    uint64_t most_bytes = (limits.queued_bytes ? limits.queued_bytes : UNLIMITED_QUEUE_BYTES) * eighths / 8;
    struct tally waiting = session_waiting(session);
    if (waiting.messages == 0)
        return most_messages + 1;
    if (waiting.messages >= most_messages || waiting.bytes >= most_bytes)
        return 0;
    return least((most_bytes - waiting.bytes) / (waiting.bytes / waiting.messages + 1) + 1,
                 most_messages - waiting.messages);
}

static void follow(struct bridge *bridge, struct session *session)
{
    if (bridge->fullest)
        bridge->fullest->bridge->followers--;
    bridge->fullest = session;
    if (session)
        session->bridge->followers++;
}

static void follow_if_fuller(struct bridge *bridge, struct session *session)
{
    if (session != bridge->fullest && room_of(session, FILL_EIGHTHS) < room_of(bridge->fullest, FILL_EIGHTHS))
        follow(bridge, session);
}

static void hold_for(struct hold *hold, struct session *session)
{
    if (hold->session)
        hold->session->bridge->holds--;
    hold->session = session;
    if (session)
        session->bridge->holds++;
}

static void free_hold(struct bridge *bridge, struct hold *hold)
{
    hold_for(hold, NULL);
    HASH_DELETE(hh, bridge->holds, hold); // NOLINT(clang-analyzer-unix.Malloc): a freed one has left the table
    purse_refund(bridge->receiver.purse, HOLD_BYTES);
    free(hold);
}

static void hold_flow(struct bridge *bridge, uint32_t flow, struct session *session)
{
    struct hold *hold;
    HASH_FIND(hh, bridge->holds, &flow, sizeof(flow), hold);
    if (!hold && purse_can_pay(bridge->receiver.purse, HOLD_BYTES) && (hold = calloc(1, sizeof(*hold)))) {
        hold->flow = flow;
        HASH_ADD(hh, bridge->holds, flow, sizeof(flow), hold);
        if (!hold->hh.tbl) {
            free(hold);
            return;
        }
        purse_charge(bridge->receiver.purse, HOLD_BYTES);
    }
    if (!hold)
        return;
    if (room_of(session, FILL_EIGHTHS) < room_of(hold->session, FILL_EIGHTHS))
        hold_for(hold, session);
    /* The sender forgets a hold with the flow, whose number it may then use again. */
    if (hold->frame <= bridge->receiver.received && receiver_hold(&bridge->receiver, flow, true))
        hold->frame = bridge->receiver.received + 1;
}

void room_offered(struct relay *relay, struct session *session, const struct entry *entry)
{
    (void)entry;
    struct bridge *bridge = container_of(relay, struct bridge, relay);
    follow_if_fuller(bridge, session);
    if (bridge->sender.extended && room_of(session, HOLD_EIGHTHS) == 0)
        hold_flow(bridge, bridge->connection.flow, session);
}

void room_release(struct bridge *bridge)
{
    struct hold *hold, *next;
    HASH_ITER (hh, bridge->holds, hold, next) {
        if (room_of(hold->session, RELEASE_EIGHTHS) == 0 || !receiver_hold(&bridge->receiver, hold->flow, false))
            continue;
        follow_if_fuller(bridge, hold->session);
        bridge->connection.data_at = bridge->outlet.lanes->now;
        free_hold(bridge, hold);
    }
}

void room_forget(struct bridge *bridge, const struct session *session)
{
    struct hold *hold, *next;
    HASH_ITER (hh, bridge->holds, hold, next) {
        if (!session)
            free_hold(bridge, hold);
        else if (hold->session == session)
            hold_for(hold, NULL);
    }
    if (!session || bridge->fullest == session)
        follow(bridge, NULL);
}

uint64_t room_for_sender(struct bridge *bridge)
{
    struct session *fullest = bridge->fullest;
    if (memory_is_paused(bridge->outlet.session) || !incoming_buffers_have_room(bridge))
        return 0;
    if (!fullest)
        return bridge->connection.published ? AMPLE_ROOM : FIRST_ROOM;
    bool held = bridge->holds && fullest->bridge->holds && room_of(fullest, HOLD_EIGHTHS) == 0;
    uint64_t room = room_of(fullest, held ? FILL_WHILE_HELD_EIGHTHS : FILL_EIGHTHS);
    /* Bridges that feed one subscriber share its room. */
    return least((room + fullest->bridge->followers - 1) / fullest->bridge->followers, AMPLE_ROOM);
}
