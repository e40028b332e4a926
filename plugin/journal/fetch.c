/* Reads messages back. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "journal/store.h"

#define AHEAD_BYTES (64 << 10)
#define NEAR_BYTES 4096
/* What a row counts for beside its data, and what a stream does. */
#define ROW_BYTES 256
#define STREAM_BYTES (32 << 10)
/* Tries, a second apart, before a message that cannot be read counts as damaged. The second number holds if nothing
 * of its segment can be read, since the disk may come back. */
#define READ_ATTEMPTS 3
#define DISK_ATTEMPTS 600

int message_read(struct store *store, uint64_t offset, size_t ahead, struct journal_label *label,
                 struct journal_step *body)
{
    struct segment_record record;
    int error = reader_get(&store->reader, offset, ahead, &record);
    if (error)
        return error;
    *label = label_of(&record);
    if (record.type == RECORD_COPY &&
        (error = reader_get(&store->reader, record.numbers[NUMBER_ORIGIN], ahead, &record)))
        return error;
    uint64_t bytes = record.numbers[NUMBER_BODY_BYTES], streamed = record.numbers[NUMBER_STREAMED];
    if (record.type != RECORD_MESSAGE || bytes > UINT32_MAX || streamed > bytes ||
        record.length != bytes - streamed + chunks_in(streamed) * sizeof(uint32_t) ||
        record_next(&record) > store->reader.file_bytes)
        return EBADMSG;
    *body = (struct journal_step){.bytes = record.bytes, .length = bytes, .payload_bytes = streamed};
    if (streamed == 0)
        return 0;
    struct journal_stream *stream =
        stream_new(store->reader.file, record.end, streamed, record.bytes + bytes - streamed);
    body->source = stream ? &stream->source : NULL;
    return stream ? 0 : ENOMEM;
}

/* One that has a long source must be written first. */
static int copy_pending(const struct journal_step *put, struct journal_row **row)
{
    size_t front_bytes = put->length - (put->source ? put->payload_bytes : 0);
    if (put->source && put->payload_bytes > JOURNAL_STREAMED_BYTES)
        return EAGAIN;
    if (!(*row = row_new(&put->label, put->length, put->length)))
        return ENOMEM;
    memcpy((*row)->data, put->bytes, front_bytes);
    if (!put->source || put->source->read(put->source, 0, (*row)->data + front_bytes, put->payload_bytes) == 0)
        return 0;
    row_free(*row);
    *row = NULL;
    return EBADMSG;
}

static int read_row(struct store *store, const struct place *place, size_t ahead, struct journal_row **row)
{
    if (pending_step(place->at))
        return copy_pending(pending_step(place->at), row);
    struct journal_label label;
    struct journal_step body;
    int error = segment_read(store, segment_at(store, place->at));
    if (error || (error = message_read(store, offset_of(place->at), ahead, &label, &body)))
        return error == ENOENT ? EBADMSG : error;
    struct journal_stream *stream = (struct journal_stream *)body.source;
    if (label.id != place->id || body.length != place->body_bytes)
        error = EBADMSG;
    else if (!(*row = row_new(&label, body.length, body.length - body.payload_bytes)))
        error = ENOMEM;
    if (error) {
        stream_release(stream);
        return error;
    }
    memcpy((*row)->data, body.bytes, (*row)->data_bytes);
    (*row)->stream = stream;
    return 0;
}

static bool is_lost(struct store *store, const struct journal_step *step, int error)
{
    if (error != EIO && error != EUCLEAN)
        return error == EBADMSG;
    if (step->failures < READ_ATTEMPTS || !store->reader.file)
        return false;
    uint8_t byte;
    int file = store->reader.file->file;
    return step->failures >= DISK_ATTEMPTS || store->volume->read(store->volume, file, 0, &byte, 1) >= 0 ||
           store->volume->read(store->volume, file, store->reader.file_bytes - 1, &byte, 1) >= 0;
}

static size_t ahead_of(const struct place *place, bool has_next)
{
    bool dense = has_next && place[1].at > place->at && place[1].at - place->at < 2 * (place->charge + NEAR_BYTES);
    return dense && place->body_bytes < AHEAD_BYTES ? AHEAD_BYTES
                                                    : least(place->body_bytes, NEAR_BYTES) + RECORD_FRONT_MAX_BYTES;
}

/* Returns 0, or the errno of the message at which it stopped. */
static int read_rows(struct store *store, struct chain *chain, struct journal_step *step)
{
    struct journal_answer *answer = &step->answer;
    struct journal_row **last = &answer->rows;
    struct journal_range left = step->range;
    struct place places[INDEX_BLOCK_PLACES];
    for (size_t count; (count = index_read(&chain->index, left.after_id, places));) {
        for (size_t i = 0; i < count; i++) {
            const struct place *place = &places[i];
            if (place->id > left.through_id || left.wanted_bytes == 0) {
                answer->exhausted = place->id > left.through_id;
                return 0;
            }
            bool expired = place->expires_at_s && place->expires_at_s < left.now_s;
            int error = expired ? 0 : read_row(store, place, ahead_of(place, i + 1 < count), last);
            if (error && !is_lost(store, step, error))
                return error;
            if (*last) {
                left.wanted_bytes -=
                    least(left.wanted_bytes, (*last)->data_bytes + ((*last)->stream ? STREAM_BYTES : ROW_BYTES));
                last = &(*last)->next;
            } else {
                gain(expired ? &answer->expired : &answer->damaged, (struct tally){1, place->body_bytes});
                chain_erase(store, chain, place->id - 1, place->id);
            }
            left.after_id = place->id;
        }
    }
    answer->exhausted = true;
    return 0;
}

static void shed(struct store *store, struct chain *chain, struct journal_step *step)
{
    struct journal_answer *answer = &step->answer;
    struct place places[INDEX_BLOCK_PLACES];
    uint64_t last_id = step->range.after_id;
    for (size_t count, i = 0; (count = index_read(&chain->index, last_id, places)); i = 0) {
        for (; i < count && places[i].id <= step->range.through_id && answer->shed.bytes < step->range.shed_bytes;
             i++) {
            gain(&answer->shed, (struct tally){1, places[i].body_bytes});
            last_id = places[i].id;
        }
        answer->next_id = i < count ? least(places[i].id, step->range.through_id + 1) : last_id + 1;
        if (i < count)
            break;
    }
    if (answer->shed.messages)
        chain_erase(store, chain, step->range.after_id, last_id);
}

bool store_fetch(struct store *store, struct journal_step *step)
{
    struct chain *chain = chain_find(store, step->range.bridge, step->range.flow);
    struct journal_answer *answer = &step->answer;
    int error = 0;
    if (!chain)
        answer->exhausted = step->range.wanted_bytes > 0;
    else if (step->range.shed_bytes)
        shed(store, chain, step);
    else if (step->range.wanted_bytes == 0)
        chain_expire(store, chain, &step->range, answer);
    else
        error = read_rows(store, chain, step);
    bool stuck = error && !answer->rows && !answer->expired.messages && !answer->damaged.messages;
    step->failures += stuck;
    return !stuck;
}

void journal_free_rows(struct journal_step *step)
{
    for (struct journal_row *row; (row = step->answer.rows); row_free(row))
        step->answer.rows = row->next;
}
