/* What the journal does a piece at a time between groups: giving room back, and copying itself. */
#include <errno.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "journal/catalog.h"
#include "journal/store.h"

/* The most that a group waits for. */
#define PIECE_BYTES (1 << 20)
/* Giving back less is not worth the writes. */
#define WORTHWHILE_BYTES (128 << 10)
/* Erased messages may take this part of the limit, before those that lie among them are copied. */
#define GARBAGE_PART 8

struct backup {
    struct volume *volume;
    uint64_t ordinal, offset; /* The next to copy */
    uint64_t last_ordinal, last_bytes;
    int file;
};

static uint64_t garbage_of(const struct segment *segment)
{
    return segment->bytes - least(segment->bytes, segment->live_bytes + segment->facts_bytes);
}

static struct segment *worth_compacting(const struct store *store)
{
    struct segment *best = NULL;
    uint64_t garbage = 0;
    for (struct segment *each = store->segments; each < head_of(store); each++) {
        garbage += garbage_of(each);
        if (!each->stuck && each->live_count > 0 && garbage_of(each) > each->bytes / 4 &&
            (!best || (double)each->live_bytes / (double)each->bytes < (double)best->live_bytes / (double)best->bytes))
            best = each;
    }
    if (!best)
        return NULL;
    if (store->shift.idle && garbage_of(best) > most(best->live_bytes, WORTHWHILE_BYTES))
        return best;
    uint64_t allowed = least(store->live_bytes, store->shift.limit_bytes / GARBAGE_PART);
    return garbage > most(allowed, 2 * segment_target_bytes(store)) ? best : NULL;
}

static bool is_live_at(const struct store *store, const struct journal_label *label, uint64_t at)
{
    const struct chain *chain = chain_find(store, label->bridge, label->flow);
    struct place place;
    return chain && index_find(&chain->index, label->id, &place) && place.at == at;
}

/* Copies the message at the cursor for those who still wait for it, and moves on. Returns 0 or an errno. */
static int copy_message(struct store *store, struct segment_record record)
{
    struct journal_label *labels = NULL, label;
    size_t count = 0;
    uint64_t origin = store->compacted_to;
    int error = 0;
    do {
        label = label_of(&record);
        if (is_live_at(store, &label, position_of(store->compacting, store->compacted_to))) {
            struct journal_label *more =
                count & (count - 1) ? labels : realloc(labels, (2 * count + 1) * sizeof(label));
            if (more)
                (labels = more)[count++] = label;
            else
                error = ENOMEM;
        }
        store->compacted_to = record_next(&record);
    } while (!error && reader_get(&store->reader, store->compacted_to, STORE_BUFFER_BYTES, &record) == 0 &&
             record.type == RECORD_COPY && record.numbers[NUMBER_ORIGIN] == origin);

    struct journal_step body;
    if (!error && count > 0 && message_read(store, origin, 0, &label, &body) == 0) {
        if (body.length < PIECE_BYTES || store_has_room(store, body.length))
            log_message(store, labels, count, &body);
        stream_release((struct journal_stream *)body.source);
    }
    free(labels);
    return error;
}

static void compact(struct store *store)
{
    if (head_of(store)->bytes >= segment_target_bytes(store))
        log_roll(store);
    struct segment *segment = segment_at(store, position_of(store->compacting, 0));
    int error = segment ? segment_read(store, segment) : ENOENT;
    struct segment_record record;
    for (uint64_t end = store->compacted_to + PIECE_BYTES; !error && store->compacted_to < end;) {
        if ((error = reader_find(&store->reader, &store->compacted_to, &record)))
            break;
        if (record.type == RECORD_MESSAGE)
            error = copy_message(store, record);
        else
            store->compacted_to = record_next(&record);
    }
    store->needs_flush = store->move_count > 0;
    bool written = log_commit(store);
    if (segment && written && error)
        segment->stuck = segment->live_count > 0;
    if (!written || error || segment->live_count == 0)
        store->compacting = 0;
}

static void remove_dead(struct store *store)
{
    for (size_t i = store->segment_count; i-- > 0;)
        if (store->segments[i].live_count == 0 && store->segments[i].ordinal < store->anchor)
            segment_remove(store, &store->segments[i]);
    store->has_dead = false;
}

void store_tidy(struct store *store)
{
    if (store->touched_accounts)
        log_commit(store);
    if (store->has_head && !store->backup) {
        const struct segment *head = head_of(store);
        bool in_need = store->shift.idle || store->failure;
        if (in_need && garbage_of(head) > most(head->live_bytes, most(head->facts_bytes, WORTHWHILE_BYTES))) {
            log_roll(store);
            log_commit(store);
        }
    }
    if (store->has_head && !store->backup && !store->compacting) {
        const struct segment *chosen = worth_compacting(store);
        store->compacting = chosen ? chosen->ordinal : 0;
        store->compacted_to = 0;
    }
    if (store->compacting && (!store->has_head || !store_has_room(store, least(store->live_bytes, 2 * PIECE_BYTES))))
        store->compacting = 0;
    if (store->compacting)
        compact(store);
    if (store->has_dead && !store->backup)
        remove_dead(store);
    for (size_t i = 0; i + store->has_head < store->segment_count; i++) {
        struct segment *segment = &store->segments[i];
        if (segment->file && segment->file->references == 1) {
            shared_file_release(segment->file);
            segment->file = NULL;
        }
    }
}

static int begin_backup(struct store *store, const char *folder)
{
    if (!store->catalog || store->segment_count == 0)
        return store->catalog ? store->failure : ENOTSUP;
    int error = catalog_begin_backup(store->catalog, folder);
    struct volume *volume = error ? NULL : folder_volume(folder, false);
    if (!volume || !(store->backup = malloc(sizeof(*store->backup)))) {
        if (volume)
            volume->destroy(volume);
        return error ? error : ENOMEM;
    }
    *store->backup = (struct backup){volume, 0, 0, head_of(store)->ordinal, head_of(store)->bytes, -1};
    return 0;
}

/* No segment goes meanwhile, and none changes but by growing. Returns 0, EAGAIN if there is more, or an errno. */
static int copy_piece(struct store *store, struct backup *backup)
{
    struct volume *to = backup->volume;
    struct segment *segment = store->segments;
    while (segment->ordinal < backup->ordinal)
        segment++;
    uint64_t bytes = segment->ordinal == backup->last_ordinal ? backup->last_bytes : segment->bytes;
    if (backup->file < 0 && (backup->file = to->open(to, segment->name, true)) < 0)
        return -backup->file;
    int error = segment_read(store, segment);
    for (uint64_t end = least(bytes, backup->offset + PIECE_BYTES); !error && backup->offset < end;) {
        size_t length = least(end - backup->offset, sizeof(store->buffer));
        int64_t count = store->volume->read(store->volume, segment->file->file, backup->offset, store->buffer, length);
        error = count < 0 ? (int)-count : -to->write(to, backup->file, backup->offset, store->buffer, (size_t)count);
        backup->offset += length;
    }
    if (error || (error = -to->flush(to, backup->file)) || backup->offset < bytes)
        return error ? error : EAGAIN;
    to->close(to, backup->file);
    *backup = (struct backup){to, segment->ordinal + 1, 0, backup->last_ordinal, backup->last_bytes, -1};
    return segment->ordinal < backup->last_ordinal ? EAGAIN : 0;
}

void store_end_backup(struct store *store, bool whole)
{
    struct backup *backup = store->backup;
    if (backup && backup->file >= 0)
        backup->volume->close(backup->volume, backup->file);
    if (backup && !whole) {
        catalog_undo_backup((const char *)store->backups->bytes);
        volume_remove_all(backup->volume);
    }
    if (backup)
        backup->volume->destroy(backup->volume);
    free(backup);
    store->backup = NULL;
}

void store_back_up(struct store *store)
{
    struct journal_step *step = store->backups;
    if (!step)
        return;
    const char *folder = (const char *)step->bytes;
    int error = store->backup ? 0 : begin_backup(store, folder);
    if (store->backup && (error = copy_piece(store, store->backup)) == EAGAIN)
        return;
    if (store->backup && !error && !(error = catalog_end_backup(store->catalog, folder)))
        error = -store->backup->volume->flush_names(store->backup->volume);
    step->answer.error = error;
    store_end_backup(store, !error);
    store_finish(store, &store->backups, step);
}
