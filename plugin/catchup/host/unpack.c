/* Unpacks the devices' batches in turn, a little in each loop turn, and no faster than their subscribers take them. */
#include <stdlib.h>
#include <utlist.h>

#include "catchup/host/catchup.h"

/* The longest that other clients wait for unpacking. */
#define TURN_TIME MILLISECOND
/* One device's go, between two readings of the clock. */
#define VISIT_RECORDS 16
#define VISIT_BYTES ((size_t)256 << 10)
/* The memory budget does not say when a pause ends. */
#define PAUSE_POLL (50 * MILLISECOND)
/* A subscriber's fill is two in-flight windows, so that it never runs dry, and little more, since live messages queue
 * behind it. QoS 0 has no window and needs enough for one large write. */
#define FILL_MIN_RECORDS 100
#define FILL_MAX_RECORDS 2000
#define FILL_MAX_BYTES ((size_t)2 << 20)

struct journal_wait {
    struct journal_wait *prev, *next;
    uint64_t commit;
};

static void unpack_soon(struct catchup *catchup)
{
    if (catchup->unpacking)
        timer_set(&catchup->lanes->timers, &catchup->unpack_timer, catchup->lanes->now);
}

static void leave_line(struct device *device)
{
    DL_DELETE2(device->catchup->unpacking, device, prev_unpacking, next_unpacking);
    device->prev_unpacking = NULL;
}

void catchup_unpack_update(struct device *device)
{
    if (device->protocol.batches && !device->prev_unpacking)
        DL_APPEND2(device->catchup->unpacking, device, prev_unpacking, next_unpacking);
    else if (!device->protocol.batches && device->prev_unpacking)
        leave_line(device);
    if (device->protocol.batches && catchup_pace_allows(&device->catchup->pace, &device->source))
        unpack_soon(device->catchup);
}

static void visit(struct device *device)
{
    struct catchup *catchup = device->catchup;
    size_t bytes = 0;
    for (int records = 0; records < VISIT_RECORDS && bytes < VISIT_BYTES && device->protocol.batches &&
                          catchup_pace_allows(&catchup->pace, &device->source);
         records++)
        bytes += catchup_device_unpack(&device->protocol, catchup->lanes->now);
    leave_line(device);
    devices_changed(device);
    catchup_device_changed(device);
}

/* Those that must wait keep their place at the front. */
static struct device *first_ready(struct catchup *catchup, bool *some_paused)
{
    for (struct device *device = catchup->unpacking; device && !catchup->pace.overfull_followers;
         device = device->next_unpacking) {
        if (!catchup_pace_allows(&catchup->pace, &device->source))
            continue;
        if (!memory_is_paused(device->part->session))
            return device;
        *some_paused = true;
    }
    return NULL;
}

static void unpack_due(struct timer *timer)
{
    struct catchup *catchup = container_of(timer, struct catchup, unpack_timer);
    struct lanes *lanes = catchup->lanes;
    instant_t end = lanes_read_clock(lanes) + TURN_TIME;
    bool some_paused = false;
    struct device *device;
    while ((device = first_ready(catchup, &some_paused)) && lanes_read_clock(lanes) < end)
        visit(device);
    if (device)
        unpack_soon(catchup);
    else
        timer_set(&lanes->timers, timer, some_paused ? lanes->now + PAUSE_POLL : NEVER);
}

static void on_settled(struct catchup_source *source)
{
    devices_changed(container_of(source, struct device, source));
}

static void act_on_relief(struct catchup *catchup)
{
    if (catchup->pace.relieved)
        unpack_soon(catchup);
    catchup->pace.relieved = false;
}

void catchup_unpack_stop_following(struct catchup_part *part)
{
    struct lanes *lanes = part->session->lanes;
    timer_cancel(&lanes->timers, &part->patience_timer);
    catchup_pace_pass_over(&lanes->catchup->pace, &part->follower, lanes->now);
    act_on_relief(lanes->catchup);
}

static void patience_due(struct timer *timer)
{
    struct catchup_part *part = container_of(timer, struct catchup_part, patience_timer);
    struct lanes *lanes = part->session->lanes;
    instant_t deadline = catchup_pace_deadline(&lanes->catchup->pace, &part->follower);
    if (deadline > lanes->now) {
        timer_set(&lanes->timers, timer, deadline);
        return;
    }
    catchup_unpack_stop_following(part);
    lanes->catchup->host.counters.subscribers_passed_over++;
    lanes_log(MOSQ_LOG_WARNING, "Client %s is %s, so devices that catch up no longer wait for it.",
              session_id(part->session), part->session->online ? "not keeping up" : "offline");
}

/* Half of a queue's limit is left for other traffic. A limit of 0 is none. */
static void set_fill(struct catchup_follower *follower, const struct session *session)
{
    struct session_limits limits = session_limits(session);
    uint64_t window = limits.online && !limits.window_bytes ? limits.window_messages : 0;
    uint64_t records = 2 * window < FILL_MIN_RECORDS ? FILL_MIN_RECORDS : least(2 * window, FILL_MAX_RECORDS);
    follower->fill_records =
        limits.queued_messages ? least(records, window + (limits.queued_messages + 1) / 2) : records;
    follower->fill_bytes = limits.queued_bytes ? least(FILL_MAX_BYTES, (limits.queued_bytes + 1) / 2) : FILL_MAX_BYTES;
}

static void on_offered(struct relay *relay, struct session *session, const struct entry *entry)
{
    struct lanes *lanes = container_of(relay, struct catchup, relay)->lanes;
    struct catchup_part *part = entry ? catchup_part_of(session) : NULL;
    if (!part)
        return;
    if (session->online && session_waiting(session).messages == 1)
        part->follower.passed_over = false;

    part->is_clean = mosquitto_client_clean_session(session->client);
    set_fill(&part->follower, session);
    catchup_pace_queued(&lanes->catchup->pace, &part->follower, entry, entry->queued.bytes, lanes->now);
    /* The deadline only moves later, so the timer looks again when it fires. */
    if (!timer_is_set(&lanes->timers, &part->patience_timer)) {
        part->patience_timer.fire = patience_due;
        timer_set(&lanes->timers, &part->patience_timer, catchup_pace_deadline(&lanes->catchup->pace, &part->follower));
    }
}

void catchup_unpack_start(struct catchup *catchup)
{
    catchup->pace = (struct catchup_pace){.patience = catchup->patience, .settled = on_settled};
    /* A journal that lags pauses its publishers, so it needs no fill. */
    catchup->journal = (struct catchup_follower){.fill_records = SIZE_MAX, .fill_bytes = SIZE_MAX};
    catchup->relay.offered = on_offered;
    catchup->unpack_timer.fire = unpack_due;
}

void catchup_removed(struct session *session, const struct entry *entry, enum mosquitto_entry_end end)
{
    struct lanes *lanes = session->lanes;
    if (!session->catchup)
        return;
    enum catchup_departure departure = end == MOSQ_ENTRY_DELIVERED ? CATCHUP_DELIVERED : CATCHUP_RELEASED;
    if (end == MOSQ_ENTRY_SHUTDOWN && session->catchup->is_clean)
        departure = CATCHUP_LOST;
    catchup_pace_removed(&lanes->catchup->pace, &session->catchup->follower, entry, entry->queued.bytes, departure,
                         lanes->now);
    act_on_relief(lanes->catchup);
}

bool catchup_unpack_reserve_wait(struct catchup *catchup)
{
    return catchup->spare_wait || (catchup->spare_wait = malloc(sizeof(*catchup->spare_wait)));
}

void catchup_unpack_follow_journal(struct device *device)
{
    struct catchup *catchup = device->catchup;
    uint64_t commit = device->part->session->memory->awaited_commit;
    struct journal_wait *wait = catchup->spare_wait;
    if (commit <= catchup->lanes->memory->committed)
        return;
    catchup->spare_wait = NULL;
    wait->commit = commit;
    DL_APPEND(catchup->journal_waits, wait);
    catchup_pace_queued(&catchup->pace, &catchup->journal, wait, 0, catchup->lanes->now);
}

static void end_waits(struct catchup *catchup, uint64_t commit, enum catchup_departure departure)
{
    while (catchup->journal_waits && catchup->journal_waits->commit <= commit) {
        struct journal_wait *wait = catchup->journal_waits;
        DL_DELETE(catchup->journal_waits, wait);
        catchup_pace_removed(&catchup->pace, &catchup->journal, wait, 0, departure, catchup->lanes->now);
        free(wait);
    }
}

void catchup_committed(struct lanes *lanes, uint64_t commit)
{
    end_waits(lanes->catchup, commit, CATCHUP_DELIVERED);
}

void catchup_unpack_stop(struct catchup *catchup)
{
    if (catchup->journal_waits)
        end_waits(catchup, scribe_finish(catchup->lanes->scribe), CATCHUP_DELIVERED);
    end_waits(catchup, UINT64_MAX, CATCHUP_OWED);
    free(catchup->spare_wait);
}
