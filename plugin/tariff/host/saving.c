/* A write wears an SD card, and a kill forgets what was not written. So quotas are written when one has moved by a
 * small part of itself, and otherwise ever more rarely as the broker keeps running. */
#include "tariff/host/tariff.h"

#define STEP_PART 200
#define FIRST_INTERVAL (5 * SECOND)
#define LONGEST_INTERVAL (3600 * SECOND)
/* However many bridges there are, and however fast they go. */
#define LEAST_INTERVAL SECOND
#define WRITTEN_BYTES_PER_S 10000
#define RETRY_INTERVAL (60 * SECOND)

static const char *folder_of(const struct tariff *tariff)
{
    return tariff->lanes->scribe->folder;
}

static bool gather(struct tariff *tariff)
{
    if (!book_begin(&tariff->book, folder_of(tariff)))
        return false;
    for (struct tap *tap = tap_first(tariff); tap; tap = tap_next(tap)) {
        tap->saved_bytes = tap->quota.used_bytes;
        if (tap->quota.used_bytes)
            book_add(&tariff->book, &(struct book_entry){tap->outgoing, tap->name, tap->quota});
    }
    tariff->unsaved = !book_end(&tariff->book);
    if (tariff->unsaved)
        free(tariff->book.text);
    return !tariff->unsaved;
}

static void save(struct timer *timer)
{
    struct tariff *tariff = container_of(timer, struct tariff, save_timer);
    struct lanes *lanes = tariff->lanes;
    tariff->saved_at = lanes->now;
    if (!tariff->writer.uncollected && gather(tariff))
        worker_submit(&tariff->writer, &tariff->book.job);
    else
        timer_set(&lanes->timers, timer, lanes->now + LEAST_INTERVAL);
}

static void note_written(struct tariff *tariff)
{
    int error = tariff->book.error;
    free(tariff->book.text);
    if (error && !tariff->logged_failure)
        lanes_log(MOSQ_LOG_ERR, "Cannot write %s/" BOOK_FILE ": %s. A restart would forget what bridges have used.",
                  folder_of(tariff), strerror(error));
    tariff->logged_failure = error;
    tariff->unsaved |= error != 0;
    tariff->rest = later(LEAST_INTERVAL, (duration_t)tariff->book.bytes * SECOND / WRITTEN_BYTES_PER_S);
}

void quotas_collect(struct tariff *tariff)
{
    if (!tariff->writer.uncollected || !worker_collect(&tariff->writer))
        return;
    note_written(tariff);
    if (tariff->book.error)
        timer_set_by(&tariff->lanes->timers, &tariff->save_timer, tariff->lanes->now + RETRY_INTERVAL);
}

void quotas_changed(struct tariff *tariff, const struct tap *tap)
{
    const struct quota *quota = &tap->quota;
    if (!*folder_of(tariff)) {
        if (!tariff->logged_no_folder)
            lanes_log(MOSQ_LOG_WARNING, "A restart forgets what bridges have used of their quotas. "
                                        "Set plugin_opt_spool_dir, or persistence true.");
        tariff->logged_no_folder = true;
        return;
    }
    bool has_stepped = quota->used_bytes >= tap->saved_bytes + most(quota->limit.bytes, tap->saved_bytes) / STEP_PART ||
                       quota->used_bytes < tap->saved_bytes;
    duration_t interval = earlier(later(tariff->saved_at - tariff->started_at, FIRST_INTERVAL), LONGEST_INTERVAL);
    tariff->unsaved = true;
    timer_set_by(&tariff->lanes->timers, &tariff->save_timer,
                 tariff->saved_at + later(tariff->rest, has_stepped ? 0 : interval));
}

void quotas_save_last(struct tariff *tariff)
{
    if (tariff->writer.uncollected) {
        worker_wait(&tariff->writer);
        quotas_collect(tariff);
    }
    worker_stop(&tariff->writer);
    timer_cancel(&tariff->lanes->timers, &tariff->save_timer);
    if (tariff->unsaved && tariff->turn > 0 && gather(tariff)) {
        tariff->book.job.run(&tariff->book.job);
        note_written(tariff);
    }
}

static void found(void *context, const struct book_entry *entry)
{
    struct tariff *tariff = context;
    struct tariff_terms terms = tariff_terms_for(&tariff->options, entry->name, true);
    if (!terms.quota.bytes || tap_find(tariff->lanes, entry->outgoing, entry->name))
        return;
    struct tap *tap = tap_new(tariff->lanes, entry->outgoing, entry->name);
    if (!tap)
        return;
    tap->is_bridge = true;
    tap->quota = entry->quota;
    tap->saved_bytes = entry->quota.used_bytes;
    tap_set_terms(tap, terms);
}

bool quotas_load(struct tariff *tariff)
{
    tariff->save_timer.fire = save;
    tariff->started_at = tariff->saved_at = tariff->lanes->now;
    enum book_state state = *folder_of(tariff) ? book_read(folder_of(tariff), found, tariff) : BOOK_SOUND;
    if (state == BOOK_DAMAGED)
        lanes_log(MOSQ_LOG_WARNING, "Cannot read all of %s/" BOOK_FILE ", so some quotas may begin again at 0.",
                  folder_of(tariff));
    if (state == BOOK_LATER_VERSION)
        lanes_log(MOSQ_LOG_ERR, "%s/" BOOK_FILE " is of a later version. Remove it, and quotas begin again at 0.",
                  folder_of(tariff));
    return state != BOOK_LATER_VERSION;
}
