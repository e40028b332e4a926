/* The table of devices, and the saving of their cursors. */
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "catchup/cursors.h"
#include "catchup/host/catchup.h"

#define CURSORS_FILE "lanes-cursors.db"
/* Over 100,000 devices with ordinary names. Beyond it the longest absent is forgotten. */
#define ABSENT_MAX_BYTES ((size_t)64 << 20)
/* What settles between two saves comes again after a crash. Live records flow all day, and saves wear flash. */
#define SAVE_INTERVAL_CATCHING_UP (20 * MILLISECOND)
#define SAVE_INTERVAL_LIVE (250 * MILLISECOND)
#define RETRY_INTERVAL SECOND
/* About a millisecond of work. */
#define SAVES_PER_TURN 1000

_Static_assert(sizeof(struct catchup_span) == 2 * sizeof(uint64_t), "spans are stored as pairs of numbers");

static size_t key_size(const struct device *device)
{
    return (size_t)(device->client_id - device->username) + strlen(device->client_id);
}

static void stop_being_absent(struct device *device)
{
    if (!device->prev_absent)
        return;
    DL_DELETE2(device->catchup->absent, device, prev_absent, next_absent);
    device->prev_absent = NULL;
    device->catchup->absent_bytes -= device->absent_bytes;
}

static void stop_being_unsaved(struct device *device)
{
    if (!device->prev_unsaved)
        return;
    DL_DELETE2(device->catchup->unsaved, device, prev_unsaved, next_unsaved);
    device->prev_unsaved = NULL;
}

static void free_device(struct device *device)
{
    stop_being_absent(device);
    stop_being_unsaved(device);
    HASH_DEL(device->catchup->devices, device);
    catchup_pace_forget(&device->source);
    catchup_ledger_clear(&device->protocol.ledger);
    free(device);
}

struct device *devices_take(struct catchup *catchup, const char *username, const char *client_id)
{
    size_t username_size = strlen(username) + 1;
    size_t client_id_size = strlen(client_id) + 1;
    struct device *device = calloc(1, sizeof(*device) + username_size + client_id_size);
    if (!device)
        return NULL;
    device->catchup = catchup;
    device->protocol.host = &catchup->host;
    memcpy(device->username, username, username_size);
    device->client_id = memcpy(device->username + username_size, client_id, client_id_size);

    struct device *known;
    HASH_FIND(hh, catchup->devices, device->username, key_size(device), known);
    if (known) {
        free(device);
        stop_being_absent(known);
        return known;
    }
    HASH_ADD_KEYPTR(hh, catchup->devices, device->username, key_size(device), device);
    if (device->hh.tbl)
        return device;
    free(device);
    return NULL;
}

static bool store(struct device *device, const struct catchup_ledger *ledger)
{
    struct cursor cursor = {
        .username = device->username,
        .client_id = device->client_id,
        .history = device->protocol.history,
        .bounds = (const uint64_t *)ledger->spans,
        .bound_count = 2 * ledger->count,
    };
    return !device->catchup->cursors || !device->has_published || cursors_put(device->catchup->cursors, &cursor);
}

static void become_absent(struct device *device)
{
    struct catchup *catchup = device->catchup;
    device->absent_bytes =
        sizeof(*device) + key_size(device) + device->protocol.ledger.capacity * sizeof(struct catchup_span);
    catchup->absent_bytes += device->absent_bytes;
    DL_APPEND2(catchup->absent, device, prev_absent, next_absent);
}

void devices_give_back(struct device *device)
{
    struct catchup *catchup = device->catchup;
    if (!device->has_published) {
        free_device(device);
        return;
    }
    become_absent(device);
    /* One more than came, so that the excess shrinks and the work stays bounded. */
    for (int i = 0; i < 2 && catchup->absent_bytes > ABSENT_MAX_BYTES; i++) {
        store(catchup->absent, &(struct catchup_ledger){0});
        free_device(catchup->absent);
    }
}

/* What is stored leaves out the records that a crash would take from a subscriber's queue. */
static bool save(struct device *device)
{
    struct catchup_ledger settled;
    size_t count = device->source.ticket_count;
    uint64_t *unsettled = malloc((count + 1) * sizeof(*unsettled));
    if (!unsettled)
        return false;
    catchup_pace_unsettled(&device->source, unsettled);
    bool saved =
        catchup_ledger_without(&device->protocol.ledger, unsettled, count, &settled) && store(device, &settled);
    catchup_device_settle(&device->protocol, catchup_ledger_sure(&settled), device->catchup->lanes->now);
    catchup_ledger_clear(&settled);
    free(unsettled);
    return saved;
}

static void schedule_save(struct catchup *catchup)
{
    duration_t interval = catchup->host.counters.devices_catching_up ? SAVE_INTERVAL_CATCHING_UP : SAVE_INTERVAL_LIVE;
    timer_set_by(&catchup->lanes->timers, &catchup->save_timer, catchup->saved_at + interval);
}

void devices_changed(struct device *device)
{
    if (device->prev_unsaved)
        return;
    DL_APPEND2(device->catchup->unsaved, device, prev_unsaved, next_unsaved);
    schedule_save(device->catchup);
}

static void log_write_failure(const struct catchup *catchup, const char *error)
{
    lanes_log(MOSQ_LOG_ERR, "Cannot write %s: %s. After a restart, devices may send some records again.",
              catchup->cursors_path, error);
}

static void save_due(struct timer *timer)
{
    struct catchup *catchup = container_of(timer, struct catchup, save_timer);
    catchup->saved_at = catchup->lanes->now;
    int saves = 0;
    for (; saves < SAVES_PER_TURN && catchup->unsaved && save(catchup->unsaved); saves++) {
        struct device *device = catchup->unsaved;
        stop_being_unsaved(device);
        if (device->part)
            catchup_device_changed(device);
    }
    bool was_failing = catchup->cursors && cursors_error(catchup->cursors);
    bool writing = catchup->cursors && cursors_write(catchup->cursors);
    const char *error = writing ? cursors_error(catchup->cursors) : NULL;
    if (error && !was_failing)
        log_write_failure(catchup, error);
    if (saves == SAVES_PER_TURN)
        timer_set(&catchup->lanes->timers, timer, catchup->lanes->now);
    else if (catchup->unsaved || (writing && !error))
        schedule_save(catchup);
    else if (error)
        timer_set(&catchup->lanes->timers, timer, catchup->lanes->now + RETRY_INTERVAL);
}

static bool restore(void *context, const struct cursor *cursor)
{
    struct device *device = devices_take(context, cursor->username, cursor->client_id);
    size_t count = cursor->bound_count / 2;
    struct catchup_span *spans = device ? malloc(count * sizeof(*spans)) : NULL;
    if (!spans)
        return false;
    catchup_ledger_clear(&device->protocol.ledger);
    device->protocol.ledger =
        (struct catchup_ledger){memcpy(spans, cursor->bounds, count * sizeof(*spans)), count, count};
    device->protocol.history = cursor->history;
    device->protocol.settled = catchup_ledger_sure(&device->protocol.ledger);
    device->has_published = true;
    become_absent(device);
    return true;
}

bool devices_start(struct catchup *catchup)
{
    catchup->save_timer.fire = save_due;
    const char *folder = catchup->lanes->memory->journal_folder;
    /* Persistence plugins keep their files there without `persistence true`. */
    if (!*folder)
        folder = mosquitto_persistence_location();
    if (!folder || !*folder)
        return true;
    if (asprintf(&catchup->cursors_path, "%s/" CURSORS_FILE, folder) < 0) {
        catchup->cursors_path = NULL;
        return false;
    }
    char error[CURSORS_ERROR_BYTES];
    catchup->cursors = cursors_open(catchup->cursors_path, restore, catchup, error);
    if (!catchup->cursors)
        lanes_log(MOSQ_LOG_ERR,
                  "Cannot read %s: %s. Without that file the broker starts, and devices send all that they still have.",
                  catchup->cursors_path, error);
    return catchup->cursors != NULL;
}

void devices_stop(struct catchup *catchup)
{
    timer_cancel(&catchup->lanes->timers, &catchup->save_timer);
    struct device *device, *next;
    HASH_ITER (hh, catchup->devices, device, next) {
        if (device->prev_unsaved && !save(device))
            lanes_log(MOSQ_LOG_ERR, "Out of memory: the cursor of device %s is not saved.", device->client_id);
        free_device(device);
    }
    char error[CURSORS_ERROR_BYTES];
    if (catchup->cursors && !cursors_close(catchup->cursors, error))
        log_write_failure(catchup, error);
    free(catchup->cursors_path);
}
