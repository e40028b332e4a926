/* Charges stored messages to the budget, and moves their payloads to the spool. */
#include <string.h>
#include <utlist.h>

#include "memory/host/private.h"

/* Mosquitto's record of a message and malloc's share of it and its strings, measured with glibc on 64 bits. */
#define MESSAGE_BYTES 352
/* The same for a property, with its strings. */
#define PROPERTY_BYTES 144
/* A shorter payload takes less than what stays behind. */
#define SHORTEST_SPOOLED_BYTES 128
/* Up to this, the record that stays behind is more than 3% of a payload. */
#define SHORT_BYTES (16 * KILOBYTE)
/* Records are parked once they and their short payloads take this part of the budget. */
#define RECORDS_PART 4
/* A batch starts on a page of its own, so a smaller one would waste more than a third of its pages. */
#define SMALLEST_BATCH_BYTES (2 * SPOOL_PAGE_BYTES)
#define REMNANT_PART 32

/* Laid over a message's store_data. */
struct __attribute__((may_alias)) payload {
    struct payload *prev, *next; /* In `spoolable` */
    struct spool_piece *piece;   /* While it is being written */
    size_t record_bytes;         /* Its charge, the payload aside */
};
_Static_assert(sizeof(struct payload) <= sizeof((struct mosquitto_base_msg){0}.store_data), "it must fit");

static struct payload *payload_of(struct mosquitto_base_msg *message)
{
    return (struct payload *)message->store_data;
}

static struct mosquitto_base_msg *message_of(struct payload *payload)
{
    return container_of(payload, struct mosquitto_base_msg, store_data);
}

static size_t record_bytes(const struct mosquitto_base_msg *message)
{
    size_t bytes = MESSAGE_BYTES;
    const char *texts[] = {message->topic, message->source_id, message->source_username};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        bytes += texts[i] ? strlen(texts[i]) : 0;
    if (message->properties)
        bytes += mosquitto_property_get_length_all(message->properties);
    for (const mosquitto_property *each = message->properties; each; each = mosquitto_property_next(each))
        bytes += PROPERTY_BYTES;
    return bytes;
}

static struct payload_list *list_for(struct memory *memory, struct payload *payload)
{
    return &memory->spoolable[message_of(payload)->payloadlen <= SHORT_BYTES];
}

static void unlist(struct memory *memory, struct payload *payload)
{
    struct payload_list *from = list_for(memory, payload);
    DL_DELETE(from->first, payload); // NOLINT(clang-analyzer-core.NullDereference): the list holds it
    payload->prev = NULL;
    from->bytes -= message_of(payload)->payloadlen;
}

static void list(struct memory *memory, struct payload *payload)
{
    DL_APPEND(list_for(memory, payload)->first, payload);
    list_for(memory, payload)->bytes += message_of(payload)->payloadlen;
}

static void piece_done(void *context, struct spool_piece *piece, uint8_t *address)
{
    struct memory *memory = context;
    struct mosquitto_base_msg *message = piece->owner;
    if (message)
        payload_of(message)->piece = NULL;
    if (message && !address) {
        list(memory, payload_of(message));
        return;
    }
    mosquitto_free(piece->bytes);
    memory->heap_bytes -= piece->length;
    if (message) {
        message->payload = address;
        message->paged = true;
    } else if (address) {
        spool_release(memory->spool, address, piece->length);
    }
}

/* Remnants that are too little to write must not be what fills a small budget, while there are pages to waste. */
static uint64_t smallest_batch_bytes(const struct memory *memory)
{
    bool roomy = spool_room_bytes(memory->spool) > memory->spool->limit_bytes / 2;
    return roomy ? least(SMALLEST_BATCH_BYTES, memory->budget.budget_bytes / REMNANT_PART) : SMALLEST_BATCH_BYTES;
}

static bool write_batch(struct memory *memory, const struct payload_list *from)
{
    if (from->bytes < smallest_batch_bytes(memory) ||
        !spool_batch_begin(memory->spool, message_of(from->first)->payloadlen))
        return false;
    for (struct payload *payload; (payload = from->first);) {
        struct mosquitto_base_msg *message = message_of(payload);
        payload->piece = spool_batch_add(
            memory->spool, (struct spool_piece){message->payload, message->payloadlen, message, piece_done});
        if (!payload->piece)
            break;
        unlist(memory, payload);
    }
    spool_batch_write(memory->spool);
    return true;
}

bool payloads_spools_alone(const struct memory *memory, const struct mosquitto_base_msg *message)
{
    return message->payloadlen >= smallest_batch_bytes(memory) && !memory->spool->failure &&
           spool_room_bytes(memory->spool) >= message->payloadlen;
}

bool memory_wants_parking(const struct memory *memory)
{
    uint64_t record_bytes =
        memory->heap_bytes + memory->tie_bytes - memory->partial_bytes - memory->spoolable[false].bytes;
    return memory_used(memory) >= memory->budget.spill_bytes &&
           record_bytes >= memory->budget.budget_bytes / RECORDS_PART &&
           spool_room_bytes(memory->spool) >= SMALLEST_BATCH_BYTES;
}

/* The oldest go, because a subscriber that keeps up wants the newest. While parking makes room, runs are let grow,
 * since each keeps some RAM; and a short payload that is spooled alone would tie its record to RAM. */
static bool write_some(struct memory *memory, bool parking)
{
    const struct payload_list *longer = &memory->spoolable[false], *shorter = &memory->spoolable[true];
    uint64_t run_bytes = parking ? 0 : memory->runs.unwritten_bytes;
    if (buffers_write_some(memory->spool) || (longer->bytes >= run_bytes && write_batch(memory, longer)))
        return true;
    if (run_bytes >= most(shorter->bytes, smallest_batch_bytes(memory)) && runs_write_some(&memory->runs))
        return true;
    return write_batch(memory, longer) || (!parking && write_batch(memory, shorter));
}

void payloads_spill(struct memory *memory)
{
    struct spool *spool = memory->spool;
    for (;;) {
        bool due = memory_used(memory) >= memory->budget.spill_bytes || buffers_are_many(spool);
        bool parking = memory->may_park && memory_wants_parking(memory);
        bool stuck = due && !spool->write.busy && !write_some(memory, parking) && !parking;
        memory->cannot_spill = stuck || spool->failure;
        /* No loop runs yet, so there is nobody to keep waiting. */
        if (!memory->restoring || !spool->write.busy)
            return;
        worker_wait(&spool->writer);
        spool_turn(spool);
    }
}

void payloads_return_room(struct memory *memory)
{
    for (spool_turn(memory->spool); memory->spool->writer.uncollected > 0; spool_turn(memory->spool))
        worker_wait(&memory->spool->writer);
}

void payloads_saving(struct memory *memory, const struct mosquitto_base_msg *message)
{
    const struct mosquitto_base_msg *saved = memory->last_saved;
    if (!memory->saving_last)
        return;
    memory->last_saved = message;
    struct spool_buffer *buffer = saved ? buffer_at(memory->spool, saved->payload) : NULL;
    if (buffer)
        buffer_close(memory->spool, buffer);
    else if (saved)
        spool_release(memory->spool, saved->payload, saved->payloadlen);
    payloads_return_room(memory);
}

void payloads_added(void *lanes, struct mosquitto_base_msg *message)
{
    struct memory *memory = ((struct lanes *)lanes)->memory;
    publish_end(lanes);
    if (message->retain && !memory->restoring)
        pausing_note_retained(memory, message);
    struct payload *payload = payload_of(message);
    *payload = (struct payload){.record_bytes = record_bytes(message)};
    uploads_settle(memory, message);
    message->paged = buffer_at(memory->spool, message->payload) != NULL;
    memory->heap_bytes += payload->record_bytes + (message->paged ? 0 : message->payloadlen);
    memory->record_bytes += payload->record_bytes;
    memory->retained_messages += message->retain;
    if (message->retain) {
        memory->retained_bytes += payload->record_bytes + message->payloadlen;
        memory->tree_bytes = mosquitto_retained_tree_bytes();
    }
    if (!message->paged && message->payload && message->payloadlen >= SHORTEST_SPOOLED_BYTES)
        list(memory, payload);
    if (memory->restoring)
        payloads_spill(memory);
}

void payloads_removed(void *lanes, struct mosquitto_base_msg *message)
{
    struct memory *memory = ((struct lanes *)lanes)->memory;
    struct payload *payload = payload_of(message);
    memory->heap_bytes -= payload->record_bytes;
    memory->record_bytes -= payload->record_bytes;
    memory->retained_messages -= message->retain;
    if (message->retain)
        memory->retained_bytes -= payload->record_bytes + message->payloadlen;
    if (payload->prev)
        unlist(memory, payload);

    if (payload->piece) {
        payload->piece->owner = NULL;
        message->payload = NULL;
    } else if (!message->paged) {
        memory->heap_bytes -= message->payloadlen;
    } else if (!buffer_at(memory->spool, message->payload)) {
        if (!memory->saving_last)
            spool_release(memory->spool, message->payload, message->payloadlen);
        message->payload = NULL;
    }
}

bool payloads_release(void *lanes, void *payload)
{
    struct memory *memory = ((struct lanes *)lanes)->memory;
    struct spool_buffer *buffer = buffer_at(memory->spool, payload);
    if (buffer)
        buffer_close(memory->spool, buffer);
    return buffer != NULL;
}
