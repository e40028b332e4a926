/* Segments, and appending to the newest. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "journal/store.h"

/* Room comes back a segment at a time, so one is a small part of the limit. Each costs three flushes to begin. */
#define SEGMENT_PART 32
#define SEGMENT_MIN_BYTES (64 << 10)
#define SEGMENT_MAX_BYTES (32 << 20)
#define SEGMENT_BYTES_PER_FACTS_BYTE 8
/* Longer than the damage that one bad block of flash does. */
#define REPEAT_BYTES (32 << 10)
#define FIRST_REPEAT_BYTES 4096
#define REPEAT_BYTES_PER_BRIDGE 512
#define PIECE_BYTES (4 * JOURNAL_CHUNK_BYTES)

struct segment *segment_add(struct store *store, uint64_t name, uint64_t bytes)
{
    if (store->segment_count == store->segment_capacity) {
        size_t capacity = 2 * store->segment_capacity + 8;
        struct segment *segments = realloc(store->segments, capacity * sizeof(*segments));
        if (!segments)
            return NULL;
        store->memory_bytes += (capacity - store->segment_capacity) * sizeof(*segments);
        store->segments = segments;
        store->segment_capacity = capacity;
    }
    store->segments[store->segment_count++] = (struct segment){.name = name, ++store->last_ordinal, bytes};
    store->last_name = most(store->last_name, name);
    store->disk_bytes += bytes;
    return head_of(store);
}

struct segment *segment_at(const struct store *store, uint64_t at)
{
    for (size_t low = 0, high = pending_step(at) ? 0 : store->segment_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (store->segments[middle].ordinal == at >> 33)
            return &store->segments[middle];
        if (store->segments[middle].ordinal < at >> 33)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

void segment_remove(struct store *store, struct segment *segment)
{
    shared_file_release(segment->file);
    store->volume->remove(store->volume, segment->name);
    store->disk_bytes -= segment->bytes;
    memmove(segment, segment + 1, (size_t)(head_of(store) - segment) * sizeof(*segment));
    store->segment_count--;
}

static int open_segment(struct store *store, struct segment *segment, bool create)
{
    if (segment->file)
        return 0;
    struct shared_file *file = malloc(sizeof(*file));
    int opened = file ? store->volume->open(store->volume, segment->name, create) : -ENOMEM;
    if (opened < 0) {
        free(file);
        return -opened;
    }
    *file = (struct shared_file){store->volume, opened, 1};
    segment->file = file;
    return 0;
}

int segment_read(struct store *store, struct segment *segment)
{
    struct segment_reader *reader = &store->reader;
    if (reader->name != segment->name)
        reader->filled = 0;
    int error = open_segment(store, segment, false);
    reader->file = segment->file;
    reader->name = segment->name;
    reader->file_bytes = segment->bytes;
    return error;
}

uint64_t segment_target_bytes(const struct store *store)
{
    uint64_t bytes = least(most(store->shift.limit_bytes / SEGMENT_PART, SEGMENT_MIN_BYTES), SEGMENT_MAX_BYTES);
    return most(bytes, store->segment_count ? head_of(store)->facts_bytes * SEGMENT_BYTES_PER_FACTS_BYTE : 0);
}

static bool is_writing(const struct store *store)
{
    return store->has_head && !store->error;
}

static void write_at(struct store *store, uint64_t offset, const uint8_t *bytes, size_t length)
{
    if (!is_writing(store) || length == 0)
        return;
    store->error = -store->volume->write(store->volume, head_of(store)->file->file, offset, bytes, length);
    store->unflushed = true;
}

static void drain(struct store *store)
{
    if (store->buffered > 0)
        write_at(store, head_of(store)->bytes - store->buffered, store->buffer, store->buffered);
    store->buffered = 0;
}

static void resize_head(struct store *store, uint64_t bytes)
{
    store->disk_bytes += bytes - head_of(store)->bytes;
    head_of(store)->bytes = bytes;
}

static void append(struct store *store, const uint8_t *bytes, size_t length)
{
    if (store->buffered + length > sizeof(store->buffer))
        drain(store);
    if (length > sizeof(store->buffer)) {
        write_at(store, head_of(store)->bytes, bytes, length);
    } else if (length > 0) {
        memcpy(store->buffer + store->buffered, bytes, length);
        store->buffered += length;
    }
    resize_head(store, head_of(store)->bytes + length);
}

void log_record(struct store *store, const struct segment_record *record)
{
    uint8_t front[RECORD_FRONT_MAX_BYTES];
    if (!is_writing(store))
        return;
    append(store, front, record_front(record, head_of(store)->name, head_of(store)->bytes, front));
    append(store, record->bytes, record->length);
}

void log_fact(struct store *store, enum record_type type, const struct journal_fact *fact, const uint8_t *text,
              size_t length, uint64_t intact_from)
{
    struct segment_record record = {type, {fact->bridge, fact->kind, fact->key, intact_from}, text, length, 0};
    memcpy(record.numbers + 4, fact->values, sizeof(fact->values));
    log_record(store, &record);
}

static void log_kept(struct store *store, const struct fact *fact)
{
    if (fact)
        log_fact(store, RECORD_SET, &fact->fact, (const uint8_t *)fact->text, fact->length, 0);
}

/* Those that expire are counted apart: one that has expired may be found again, and must not hide a loss. */
static void log_tally(struct store *store, const struct account *account)
{
    log_record(store, &(struct segment_record){RECORD_TALLY,
                                               .numbers = {account->bridge, account->written[0] + account->writing[0],
                                                           account->written[1] + account->writing[1]}});
}

/* Writes a payload and a zero at `offset`, and its checksums to `sums`. Returns the source's error. */
static int write_payload(struct store *store, const struct journal_step *body, uint64_t offset, uint8_t *sums)
{
    uint8_t *piece = body->source ? malloc(PIECE_BYTES) : NULL;
    int error = body->source && !piece ? ENOMEM : 0;
    for (size_t at = 0; at < body->payload_bytes && !error && !store->error; at += PIECE_BYTES) {
        size_t length = least(body->payload_bytes - at, PIECE_BYTES);
        const uint8_t *bytes = piece ? piece : body->bytes + body->length - body->payload_bytes + at;
        if (piece && (error = body->source->read(body->source, at, piece, length)))
            break;
        for (size_t chunk = 0; chunk < length; chunk += JOURNAL_CHUNK_BYTES) {
            uint32_t sum = chunk_checksum(bytes + chunk, least(length - chunk, JOURNAL_CHUNK_BYTES));
            sums = mempcpy(sums, &sum, sizeof(sum));
        }
        write_at(store, offset + at, bytes, length);
    }
    write_at(store, offset + body->payload_bytes, (const uint8_t *)"", 1);
    free(piece);
    return error;
}

/* A streamed payload is written before its record, which holds its checksums. Returns the source's error. */
static int log_body(struct store *store, struct segment_record *record, const struct journal_step *body)
{
    size_t front_bytes = body->length - body->payload_bytes;
    bool streamed = body->payload_bytes > JOURNAL_STREAMED_BYTES;
    record->bytes = body->bytes;
    record->length = streamed ? front_bytes + chunks_in(body->payload_bytes) * sizeof(uint32_t) : body->length;
    if (!streamed && !body->source) {
        log_record(store, record);
        return 0;
    }
    uint8_t *bytes = calloc(1, record->length);
    if (!bytes)
        return ENOMEM;
    record->bytes = memcpy(bytes, body->bytes, front_bytes);
    record->numbers[NUMBER_STREAMED] = streamed ? body->payload_bytes : 0;
    record->end = head_of(store)->bytes + record_front_bytes(record) + record->length;
    int error = streamed ? write_payload(store, body, record->end, bytes + front_bytes)
                         : body->source->read(body->source, 0, bytes + front_bytes, body->payload_bytes);
    if (!error) {
        log_record(store, record);
        drain(store);
        resize_head(store, record_next(record));
    } else if (streamed) {
        drain(store);
        store->volume->truncate(store->volume, head_of(store)->file->file, head_of(store)->bytes);
    }
    free(bytes);
    return error;
}

static bool reserve_moves(struct store *store, size_t count)
{
    if (store->move_count + count <= store->move_capacity)
        return true;
    size_t capacity = 2 * (store->move_count + count);
    struct move *moves = realloc(store->moves, capacity * sizeof(*moves));
    if (moves) {
        store->moves = moves;
        store->move_capacity = capacity;
    }
    return moves != NULL;
}

static void note_move(struct store *store, const struct journal_label *label, struct place place)
{
    struct chain *chain = chain_find(store, label->bridge, label->flow);
    struct place old;
    store->moves[store->move_count++] = (struct move){chain, place};
    account_touch(store, chain->account);
    chain->account->writing[label->expires_at_s != 0] +=
        index_find(&chain->index, label->id, &old) && pending_step(old.at);
}

bool log_message(struct store *store, const struct journal_label *labels, size_t count, const struct journal_step *body)
{
    if (is_writing(store) && !reserve_moves(store, count))
        store->error = ENOMEM;
    uint64_t origin = 0;
    for (size_t i = 0; i < count && is_writing(store); i++) {
        const struct journal_label *label = &labels[i];
        struct segment_record record = {i ? RECORD_COPY : RECORD_MESSAGE,
                                        .numbers = {label->bridge, label->flow, label->id, label->key, label->flags,
                                                    label->author, label->taken_at_ms, 0, body->length,
                                                    label->expires_at_s, label->after_id, origin}};
        uint64_t charge = record.numbers[NUMBER_CHARGE] = record_front_bytes(&record) + body->length / count;
        uint64_t offset = head_of(store)->bytes;
        int error = i ? 0 : log_body(store, &record, body);
        if (error == ENOMEM)
            store->error = error;
        else if (error)
            return false;
        if (i)
            log_record(store, &record);
        else
            origin = offset;
        note_move(store, label,
                  (struct place){label->id, position_of(head_of(store)->ordinal, offset), body->length, charge,
                                 label->expires_at_s});
    }
    return true;
}

void log_flush(struct store *store)
{
    drain(store);
    if (is_writing(store) && store->unflushed)
        store->error = -store->volume->flush(store->volume, head_of(store)->file->file);
    store->unflushed = false;
}

/* One fact stands for all that a flow has erased from its front, and outlives the segments in which that happened. */
static void raise_floors(struct store *store)
{
    for (struct chain *chain = store->touched_chains; chain; chain = chain->next_touched) {
        if (chain->erased_id == 0 || !fact_find(store, chain->bridge, JOURNAL_BRIDGE_FACT, 0))
            continue;
        const struct fact *old = fact_find(store, chain->bridge, JOURNAL_FLOOR_FACT, chain->flow);
        uint64_t id = least(chain->erased_id, index_first_id(&chain->index) - 1);
        struct journal_fact floor = {chain->bridge, JOURNAL_FLOOR_FACT, chain->flow,
                                     .values = {id, store->last_name >> NAME_RANDOM_BITS}};
        if (!old || old->fact.values[0] < id)
            log_kept(store, fact_set(store, &floor, NULL, 0));
        if (chain->erased_id == id)
            chain->erased_id = 0;
    }
}

/* A short segment has few copies, so they come closer together. */
static uint64_t next_repeat(const struct store *store)
{
    const struct segment *head = head_of(store);
    uint64_t gap = head->bytes - head->facts_bytes < REPEAT_BYTES ? FIRST_REPEAT_BYTES / 2 : REPEAT_BYTES;
    return head->bytes + gap + (uint64_t)HASH_COUNT(store->accounts) * REPEAT_BYTES_PER_BRIDGE;
}

static void log_facts(struct store *store)
{
    uint64_t count = 0, oldest = store->segments[0].name >> NAME_RANDOM_BITS;
    log_record(store, &(struct segment_record){.type = RECORD_BEGIN});
    for (struct fact *fact = store->facts, *next; fact; fact = next) {
        next = fact->hh.next;
        if (fact->fact.kind == JOURNAL_FLOOR_FACT && fact->fact.values[1] < oldest) {
            fact_remove(store, fact);
        } else {
            log_kept(store, fact);
            count++;
        }
    }
    log_record(store, &(struct segment_record){RECORD_STATE_END, .numbers = {count}});
    for (struct account *account = store->accounts; account; account = account->hh.next) {
        log_tally(store, account);
        account->repeat_at = head_of(store)->bytes + FIRST_REPEAT_BYTES;
    }
}

void log_roll(struct store *store)
{
    store->needs_flush = true;
    log_commit(store);
    store->has_head = false;
    store->random = store->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t count = (store->last_name >> NAME_RANDOM_BITS) + 1;
    struct segment *head = segment_add(store, count << NAME_RANDOM_BITS | store->random >> (64 - NAME_RANDOM_BITS), 0);
    store->error = head ? open_segment(store, head, true) : ENOMEM;
    store->has_head = head && head->file;
    if (is_writing(store))
        log_facts(store);
    log_flush(store);
    if (is_writing(store))
        store->error = -store->volume->flush_names(store->volume);
    if (head && !store->error) {
        store->write_began_at = head->facts_bytes = head->bytes;
        store->anchor = head->ordinal;
        store->has_dead = true;
    } else if (head) {
        segment_remove(store, head);
        store->has_head = false;
    }
}

bool log_commit(struct store *store)
{
    raise_floors(store);
    for (struct account *account = store->touched_accounts; account; account = account->next_touched) {
        if (account->writing[0] + account->writing[1] > 0 && is_writing(store) &&
            head_of(store)->bytes >= account->repeat_at) {
            log_kept(store, fact_find(store, account->bridge, JOURNAL_BRIDGE_FACT, 0));
            account->repeat_at = next_repeat(store);
        }
        log_tally(store, account);
    }
    drain(store);
    if (store->needs_flush)
        log_flush(store);
    bool written = is_writing(store);
    for (size_t i = 0; written && i < store->move_count; i++)
        chain_place(store, store->moves[i].chain, &store->moves[i].place);
    /* After a failed flush, Linux may have dropped the pages. So nothing more goes into that file. */
    if (store->has_head && !written) {
        store->volume->truncate(store->volume, head_of(store)->file->file, store->write_began_at);
        resize_head(store, store->write_began_at);
        store->has_head = false;
    }
    if (store->error)
        store->failure = store->error;
    store->write_began_at = store->has_head ? head_of(store)->bytes : 0;
    store->move_count = 0;
    store->error = 0;
    store->needs_flush = false;
    store_untouch(store);
    return written;
}
