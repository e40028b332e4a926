/* Joins parking to Mosquitto's hooks and to the loop. */
#include <utlist.h>

#include "delivery/host/parking.h"
#include "delivery/host/saving.h"

/* After an allocation has failed, or while other sessions' runs are being read. */
#define RETRY_INTERVAL MILLISECOND
/* Of feeding sessions, before the sockets have their turn. */
#define TURN_TIME (5 * MILLISECOND)

static bool has_parked(void *session)
{
    return parking_has_runs(((struct session *)session)->parking);
}

static void clear(void *context, enum mosquitto_entry_end end)
{
    struct session *session = context;
    uint64_t count = 0;
    for (struct parked_run *run = session->parking->has_shed ? session->lanes->parking->orphans : NULL; run;
         run = run->next)
        if (run->shed_from == session)
            run->shed_from = NULL;
    for (enum line line = 0; line < LINE_COUNT; line++)
        while (session->parking->lines[line])
            count += parked_run_drop(session->parking->lines[line]);
    if (count > 0 && end != MOSQ_ENTRY_SHUTDOWN)
        session_count_discards(session, DISCARD_SESSION_ENDED, count);
}

static const struct mosquitto_parking hooks = {MOSQ_PARKING_VERSION,  has_parked,    clear,
                                               unparking_take_cursor, saving_is_due, parking_save};

static bool feed_hungry(struct parking *parking)
{
    instant_t end = parking->lanes->now + TURN_TIME;
    while (parking->hungry) {
        struct parking_part *part = container_of(parking->hungry, struct parking_part, hungry);
        parking_list(&parking->hungry, &part->hungry, false);
        bool fed = unparking_feed(part->session);
        if (!fed)
            parking_list(&parking->hungry, &part->hungry, true);
        if (!fed || lanes_read_clock(parking->lanes) > end)
            break;
    }
    return !parking->hungry;
}

static bool turn(struct lanes *lanes)
{
    struct parking *parking = lanes->parking;
    for (struct parked_run *run; (run = (struct parked_run *)runs_collect(&lanes->memory->runs));) {
        if (run->session && run == run->session->parking->lines[run->line])
            parking_list(&parking->hungry, &run->session->parking->hungry, true);
        else if (run->session)
            run_unload(&run->run);
    }
    /* Mosquitto's list keeps its order only if what has arrived is parked first. */
    bool flushed = parking_flush(parking);
    bool more = flushed && parking_make_room(parking);
    if (!flushed || !feed_hungry(parking))
        timer_set_by(&lanes->timers, &parking->retry_timer, lanes->now + RETRY_INTERVAL);
    return parking_release_orphans(parking) || more;
}

/* The turn does the work. */
static void retry(struct timer *timer)
{
    (void)timer;
}

static bool on_send(struct session *session)
{
    if (parking_has_runs(session->parking) && !session->parking->hungry.prev && unparking_is_due(session))
        parking_list(&session->lanes->parking->hungry, &session->parking->hungry, true);
    return false;
}

static bool shed(struct session *session, bool qos0_only)
{
    static const enum line lines[LINE_COUNT] = {LINE_NEWEST, LINE_MAIN, LINE_URGENT};
    for (size_t i = 0; i < LINE_COUNT; i++) {
        for (struct parked_run *run = session->parking->lines[lines[i]]; run; run = run->next) {
            uint64_t count = parked_run_load(run).messages;
            if (count > 0 && (!qos0_only || run->qos0.messages == count) &&
                (!run->urgent.messages || session->lanes->memory->sheds_urgent)) {
                session_count_discards(session, DISCARD_OVERFLOW, parked_run_shed(run));
                return true;
            }
        }
    }
    return false;
}

static void on_disconnected(struct session *session)
{
    parking_list(&session->lanes->parking->crowded, &session->parking->crowded, queued_messages(session) > 0);
    session->lanes->memory->may_park |= queued_messages(session) > 0;
    unparking_unload(session);
}

static void on_ended(struct session *session)
{
    struct parking *parking = session->lanes->parking;
    clear(session, MOSQ_ENTRY_SESSION_ENDED);
    parking_list(&parking->crowded, &session->parking->crowded, false);
    parking_list(&parking->pending, &session->parking->pending, false);
    parking_list(&parking->hungry, &session->parking->hungry, false);
}

static int start(struct lanes *lanes)
{
    *lanes->parking = (struct parking){lanes, .retry_timer.fire = retry};
    /* With malloc's share, and a cursor's. */
    lanes->memory->runs.overhead_bytes = sizeof(struct parked_run) + 64;
    return mosquitto_parking_register(&hooks);
}

/* The store has gone, with all that these refer to. */
static void stop(struct lanes *lanes)
{
    for (struct parked_run *run; (run = lanes->parking->orphans);) {
        DL_DELETE(lanes->parking->orphans, run);
        run_free(&run->run);
    }
}

const struct module parking_module = {
    .state = SLOT(lanes, parking),
    .part = SLOT(session, parking),
    .start = start,
    .stop = stop,
    .turn = turn,
    .disconnected = on_disconnected,
    .ended = on_ended,
    .shed = shed,
    .send = on_send,
};
