/* Keeps the spool going in each loop turn, and tells the log how memory stands. */
#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>

#include "memory/host/private.h"

/* The resolution of the broker's sleep. */
#define POLL_INTERVAL MILLISECOND
#define TICK_INTERVAL SECOND
/* After a round that found nothing to discard. */
#define SHED_INTERVAL (100 * MILLISECOND)
/* Under back-pressure memory is full and not full by turns, which is one episode for the log. */
#define EPISODE_GAP (3 * SECOND)
#define ERROR_LOG_INTERVAL (10 * SECOND)
/* Giving back less is not worth a walk through the heap. */
#define TRIM_BYTES (4 * MEGABYTE)

static void log_disk(struct memory *memory)
{
    const struct spool *spool = memory->spool;
    instant_t now = memory->lanes->now;
    if (spool->failure && !memory->logged_failure)
        lanes_log(MOSQ_LOG_ERR, "Cannot write to the spool in %s: %s. Messages stay in memory.", memory->spool_folder,
                  strerror(spool->failure));
    else if (!spool->failure && memory->logged_failure)
        lanes_log(MOSQ_LOG_NOTICE, "The spool in %s can be written to again.", memory->spool_folder);
    memory->logged_failure = spool->failure;

    if (spool->cache.errors > memory->logged_read_errors && now >= memory->next_error_log_at) {
        int error = spool->cache.last_error;
        lanes_log(MOSQ_LOG_ERR, "Cannot read from the spool in %s: %s; %" PRIu64 " failed read(s) so far.",
                  memory->spool_folder, error == EBADMSG ? "the data is damaged" : strerror(error),
                  spool->cache.errors);
        memory->logged_read_errors = spool->cache.errors;
        memory->next_error_log_at = now + ERROR_LOG_INTERVAL;
    }
}

static void log_levels(struct memory *memory)
{
    char used[UNIT_TEXT_SIZE], spooled[UNIT_TEXT_SIZE];
    instant_t now = memory->lanes->now;
    if (memory->spool->write.busy && !memory->logged_spilling) {
        memory->logged_spilling = true;
        lanes_log(MOSQ_LOG_NOTICE, "Memory is near its budget, so waiting payloads are moving to the spool.");
    }
    if (pausing_wants_room(memory))
        memory->full_at = now;
    if (memory->full_at == now && !memory->logged_full) {
        memory->logged_full = true;
        memory->episode++;
        lanes_log(MOSQ_LOG_WARNING, "Memory is full (%s, and %s in the spool). QoS 0 is discarded first, then %s.",
                  format_rough_size(used, memory_used(memory) / KILOBYTE * KILOBYTE),
                  format_rough_size(spooled, spool_used_bytes(memory->spool)),
                  memory->options.overflow == OVERFLOW_DROP ? "QoS 1 and 2" : "publishers are paused");
    } else if (memory->logged_full && now - memory->full_at >= EPISODE_GAP) {
        memory->logged_full = false;
        lanes_log(MOSQ_LOG_NOTICE, "Memory has room again.");
    }
}

/* glibc keeps freed memory that lies below any that is still in use. */
static void trim_heap(struct memory *memory)
{
    if (memory->peak_heap_bytes >= memory->recent_heap_bytes + TRIM_BYTES) {
#ifdef __GLIBC__
        malloc_trim(0);
#endif
        memory->peak_heap_bytes = memory->recent_heap_bytes;
    }
    memory->recent_heap_bytes = memory_used(memory);
}

static void tick(struct timer *timer)
{
    struct memory *memory = container_of(timer, struct memory, tick_timer);
    cache_tick(&memory->spool->cache);
    spool_retry(memory->spool);
    trim_heap(memory);
    acks_committed(memory->lanes, memory->committed);
    memory->backlog_can_drain = !memory->logged_full || backlog_any_online_is_behind(memory->lanes);
    if (memory->logged_spilling && memory->spool->pages.taken_count == 0 && !memory->spool->failure) {
        memory->logged_spilling = false;
        lanes_log(MOSQ_LOG_NOTICE, "The spool is empty again.");
    }
}

static bool needs_tick(const struct memory *memory)
{
    const struct spool *spool = memory->spool;
    return !cache_is_idle(&spool->cache) || spool->failure || memory->logged_full || memory->gates ||
           (memory->logged_spilling && spool->pages.taken_count == 0) ||
           spool->cache.errors > memory->logged_read_errors ||
           memory->peak_heap_bytes >= memory_used(memory) + TRIM_BYTES;
}

/* The turn does the rest. A reader that found no free slot in the cache has no result to wait for. */
static void poll_workers(struct timer *timer)
{
    payloads_wake_readers(container_of(timer, struct memory, poll_timer));
}

static bool turn(struct lanes *lanes)
{
    struct memory *memory = lanes->memory;
    bool was_writing = memory->spool->write.busy;
    uint64_t used_bytes = memory_used(memory);
    memory->restoring = false;
    memory->tree_bytes = mosquitto_retained_tree_bytes();
    memory->recent_heap_bytes = most(memory->recent_heap_bytes, used_bytes);
    memory->peak_heap_bytes = most(memory->peak_heap_bytes, used_bytes);

    if (cache_turn(&memory->spool->cache))
        payloads_wake_readers(memory);
    spool_turn(memory->spool);
    backlog_keep_room(memory);
    if (memory->smaller_budget_bytes)
        resizing_shrink(memory);
    payloads_spill(memory);
    log_disk(memory);
    log_levels(memory);
    bool shed = false;
    if (lanes->now >= memory->next_shed_at && !memory->releasing && pausing_wants_room(memory)) {
        shed = backlog_shed(memory);
        memory->next_shed_at = lanes->now + (shed ? 0 : SHED_INTERVAL);
        payloads_spill(memory);
    }
    if (shed || (was_writing && memory_used(memory) < used_bytes))
        pausing_review_soon(memory);

    if (shed || memory->readers)
        timer_set_by(&lanes->timers, &memory->poll_timer, lanes->now + POLL_INTERVAL);
    if (needs_tick(memory))
        timer_set_by(&lanes->timers, &memory->tick_timer, lanes->now + TICK_INTERVAL);
    return false;
}

static const struct mosquitto_store store = {
    .version = MOSQ_STORE_VERSION,
    .added = payloads_added,
    .removed = payloads_removed,
    .release = payloads_release,
    .read = payloads_read,
    .check = payloads_check,
    .packet_begin = uploads_begin,
    .packet_progress = uploads_progress,
    .packet_end = uploads_end,
    .accept = pausing_accepts,
    .ack = acks_due,
    .idle_seconds = progress_idle_seconds,
};

static int start(struct lanes *lanes)
{
    struct memory *memory = lanes->memory;
    memory->lanes = lanes;
    memory->restoring = true;
    memory->backlog_can_drain = true;
    memory->poll_timer.fire = poll_workers;
    memory->tick_timer.fire = tick;
    pausing_start(memory);
    if (!memory_configure(memory))
        return MOSQ_ERR_INVAL;
    memory->runs.spool = memory->spool;
    return mosquitto_store_register(&store);
}

static void stop(struct lanes *lanes)
{
    free(lanes->memory->unwritten.authors);
    runs_close(&lanes->memory->runs);
    if (lanes->memory->spool)
        spool_close(lanes->memory->spool);
}

static void on_began(struct session *session)
{
    session->sched->queue.tie_bytes = &session->lanes->memory->tie_bytes;
}

static void on_disconnected(struct session *session)
{
    progress_disconnected(session);
    payloads_forget_reader(session);
    uploads_disconnected(session);
    acks_forget(session);
    pausing_disconnected(session);
}

const struct module memory_module = {
    .state = SLOT(lanes, memory),
    .part = SLOT(session, memory),
    .options = memory_options,
    .check = memory_check,
    .start = start,
    .stop = stop,
    .reconfigured = resizing_reconfigured,
    .turn = turn,
    .published = pausing_settle_retained,
    .committed = acks_committed,
    .began = on_began,
    .connected = progress_connected,
    .disconnected = on_disconnected,
    .ended = pausing_forget_blocker,
};

struct memory_figures memory_figures(const struct memory *memory)
{
    const struct spool *spool = memory->spool;
    return (struct memory_figures){
        .budget_bytes = memory->budget.budget_bytes,
        .used_bytes = memory_used(memory) + spool->cache.used_bytes,
        .spool_limit_bytes = spool->limit_bytes,
        .spool_used_bytes = spool_used_bytes(spool),
        .journal_bytes = spool->journal_bytes,
        .spool_errors = spool->write_errors + spool->cache.errors,
        .paused_publishers = memory->held_count,
        .stalled_subscribers = memory->stalled_count,
        .spool_failing = spool->failure != 0,
        .full = memory->logged_full,
    };
}

void memory_set_journal_bytes(struct memory *memory, uint64_t bytes)
{
    if (bytes < memory->spool->journal_bytes)
        pausing_review_soon(memory);
    memory->spool->journal_bytes = bytes;
}
