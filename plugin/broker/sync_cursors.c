/* The table of devices, and the saving of their cursors. */
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "broker/memory.h"
#include "broker/sync_state.h"
#include "store/cursors.h"

#define CURSORS_FILE "lanes-cursors.db"
/* Over 100,000 devices with ordinary names. Beyond it the longest absent is forgotten. */
#define ABSENT_MAX_BYTES ((size_t)64 << 20)
/* What settles between two saves comes again after a crash. Live records flow all day, and saves wear flash. */
#define SAVE_INTERVAL_CATCHING_UP (20 * MILLISECOND)
#define SAVE_INTERVAL_LIVE (250 * MILLISECOND)
/* About a millisecond of work. */
#define SAVES_PER_TURN 1000

_Static_assert(sizeof(struct sync_span) == 2 * sizeof(uint64_t), "spans are stored as pairs of numbers");

static size_t key_size(const struct device *device)
{
    return (size_t)(device->client_id - device->username) + strlen(device->client_id);
}

static void stop_being_absent(struct device *device)
{
    if (!device->prev_absent)
        return;
    DL_DELETE2(device->sync->absent, device, prev_absent, next_absent);
    device->prev_absent = NULL;
    device->sync->absent_bytes -= device->absent_bytes;
}

static void stop_being_unsaved(struct device *device)
{
    if (!device->prev_unsaved)
        return;
    DL_DELETE2(device->sync->unsaved, device, prev_unsaved, next_unsaved);
    device->prev_unsaved = NULL;
}

static void free_device(struct device *device)
{
    stop_being_absent(device);
    stop_being_unsaved(device);
    HASH_DEL(device->sync->devices, device);
    sync_pace_forget(&device->source);
    sync_ledger_clear(&device->protocol.ledger);
    free(device);
}

struct device *sync_cursors_take(struct sync *sync, const char *username, const char *client_id)
{
    size_t username_size = strlen(username) + 1;
    size_t client_id_size = strlen(client_id) + 1;
    struct device *device = calloc(1, sizeof(*device) + username_size + client_id_size);
    if (!device)
        return NULL;
    device->sync = sync;
    device->protocol.host = &sync->host;
    memcpy(device->username, username, username_size);
    device->client_id = memcpy(device->username + username_size, client_id, client_id_size);

    struct device *known;
    HASH_FIND(hh, sync->devices, device->username, key_size(device), known);
    if (known) {
        free(device);
        stop_being_absent(known);
        return known;
    }
    HASH_ADD_KEYPTR(hh, sync->devices, device->username, key_size(device), device);
    if (device->hh.tbl)
        return device;
    free(device);
    return NULL;
}

static bool store(struct device *device, const struct sync_ledger *ledger)
{
    struct cursor cursor = {
        .username = device->username,
        .client_id = device->client_id,
        .history = device->protocol.history,
        .bounds = (const uint64_t *)ledger->spans,
        .bound_count = 2 * ledger->count,
    };
    return !device->sync->cursors || !device->has_published || cursors_put(device->sync->cursors, &cursor);
}

static void become_absent(struct device *device)
{
    struct sync *sync = device->sync;
    device->absent_bytes =
        sizeof(*device) + key_size(device) + device->protocol.ledger.capacity * sizeof(struct sync_span);
    sync->absent_bytes += device->absent_bytes;
    DL_APPEND2(sync->absent, device, prev_absent, next_absent);
}

void sync_cursors_give_back(struct device *device)
{
    struct sync *sync = device->sync;
    if (!device->has_published) {
        free_device(device);
        return;
    }
    become_absent(device);
    /* One more than came, so that the excess shrinks and the work stays bounded. */
    for (int i = 0; i < 2 && sync->absent_bytes > ABSENT_MAX_BYTES; i++) {
        store(sync->absent, &(struct sync_ledger){0});
        free_device(sync->absent);
    }
}

/* What is stored leaves out the records that a crash would take from a subscriber's queue. */
static bool save(struct device *device)
{
    struct sync_ledger settled;
    size_t count = device->source.ticket_count;
    uint64_t *unsettled = malloc((count + 1) * sizeof(*unsettled));
    if (!unsettled)
        return false;
    sync_pace_unsettled(&device->source, unsettled);
    bool saved = sync_ledger_without(&device->protocol.ledger, unsettled, count, &settled) && store(device, &settled);
    sync_device_settle(&device->protocol, sync_ledger_sure(&settled), device->sync->lanes->now);
    sync_ledger_clear(&settled);
    free(unsettled);
    return saved;
}

static void schedule_save(struct sync *sync)
{
    duration_t interval = sync->host.counters.devices_catching_up ? SAVE_INTERVAL_CATCHING_UP : SAVE_INTERVAL_LIVE;
    if (!timer_is_set(&sync->lanes->timers, &sync->save_timer))
        timer_set(&sync->lanes->timers, &sync->save_timer, sync->saved_at + interval);
}

void sync_cursors_changed(struct device *device)
{
    if (device->prev_unsaved)
        return;
    DL_APPEND2(device->sync->unsaved, device, prev_unsaved, next_unsaved);
    schedule_save(device->sync);
}

static void log_write_failure(const struct sync *sync, const char *error)
{
    lanes_log(MOSQ_LOG_ERR, "Cannot write %s: %s. After a restart, devices may send some records again.",
              sync->cursors_path, error);
}

static void save_due(struct timer *timer)
{
    struct sync *sync = container_of(timer, struct sync, save_timer);
    sync->saved_at = sync->lanes->now;
    int saves = 0;
    for (; saves < SAVES_PER_TURN && sync->unsaved && save(sync->unsaved); saves++) {
        struct device *device = sync->unsaved;
        stop_being_unsaved(device);
        if (device->session)
            sync_device_changed(device);
    }
    if (saves == SAVES_PER_TURN)
        timer_set(&sync->lanes->timers, timer, sync->lanes->now);
    else if (sync->unsaved)
        schedule_save(sync);

    char error[CURSORS_ERROR_BYTES];
    if (sync->cursors && cursors_take_error(sync->cursors, error))
        log_write_failure(sync, error);
}

static bool restore(void *context, const struct cursor *cursor)
{
    struct device *device = sync_cursors_take(context, cursor->username, cursor->client_id);
    size_t count = cursor->bound_count / 2;
    struct sync_span *spans = device ? malloc(count * sizeof(*spans)) : NULL;
    if (!spans)
        return false;
    sync_ledger_clear(&device->protocol.ledger);
    device->protocol.ledger = (struct sync_ledger){memcpy(spans, cursor->bounds, count * sizeof(*spans)), count, count};
    device->protocol.history = cursor->history;
    device->protocol.settled = sync_ledger_sure(&device->protocol.ledger);
    device->has_published = true;
    become_absent(device);
    return true;
}

bool sync_cursors_start(struct sync *sync)
{
    sync->save_timer.fire = save_due;
    const char *folder = memory_journal_folder(sync->lanes);
    /* Persistence plugins keep their files there without `persistence true`. */
    if (!folder)
        folder = mosquitto_persistence_location();
    if (!folder || !*folder)
        return true;
    if (asprintf(&sync->cursors_path, "%s/" CURSORS_FILE, folder) < 0) {
        sync->cursors_path = NULL;
        return false;
    }
    char error[CURSORS_ERROR_BYTES];
    sync->cursors = cursors_open(sync->cursors_path, restore, sync, error);
    if (!sync->cursors)
        lanes_log(MOSQ_LOG_ERR,
                  "Cannot read %s: %s. Without that file the broker starts, and devices send all that they still have.",
                  sync->cursors_path, error);
    return sync->cursors != NULL;
}

void sync_cursors_stop(struct sync *sync)
{
    timer_cancel(&sync->lanes->timers, &sync->save_timer);
    struct device *device, *next;
    HASH_ITER(hh, sync->devices, device, next)
    {
        if (device->prev_unsaved && !save(device))
            lanes_log(MOSQ_LOG_ERR, "Out of memory: the cursor of device %s is not saved.", device->client_id);
        free_device(device);
    }
    char error[CURSORS_ERROR_BYTES];
    if (sync->cursors && !cursors_close(sync->cursors, error))
        log_write_failure(sync, error);
    free(sync->cursors_path);
}
