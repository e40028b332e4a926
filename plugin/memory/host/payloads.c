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
/* A batch starts on a page of its own, so a smaller one would waste more than a third of its pages. */
#define SMALLEST_BATCH_BYTES (2 * SPOOL_PAGE_BYTES)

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

static void unlist(struct memory *memory, struct payload *payload)
{
    DL_DELETE(memory->spoolable, payload);
    payload->prev = NULL;
    memory->spoolable_bytes -= message_of(payload)->payloadlen;
}

static void list(struct memory *memory, struct payload *payload)
{
    DL_APPEND(memory->spoolable, payload);
    memory->spoolable_bytes += message_of(payload)->payloadlen;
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

static bool write_batch(struct memory *memory)
{
    if (memory->spoolable_bytes < SMALLEST_BATCH_BYTES ||
        !spool_batch_begin(memory->spool, message_of(memory->spoolable)->payloadlen))
        return false;
    for (struct payload *payload; (payload = memory->spoolable);) {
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

/* The oldest payloads go, because a subscriber that keeps up wants the newest. */
void payloads_spill(struct memory *memory)
{
    struct spool *spool = memory->spool;
    bool due = memory_used(memory) >= memory->budget.spill_bytes || buffers_are_many(spool);
    bool stuck = due && !spool->write.busy && !buffers_write_some(spool) && !write_batch(memory);
    memory->cannot_spill = stuck || spool->failure;
}

/* No loop runs yet, so there is nobody to keep waiting. */
static void spill_while_restoring(struct memory *memory)
{
    for (payloads_spill(memory); memory->spool->write.busy; payloads_spill(memory)) {
        worker_wait(&memory->spool->writer);
        spool_turn(memory->spool);
    }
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
    memory->retained_messages += message->retain;
    if (message->retain)
        memory->retained_bytes += payload->record_bytes + message->payloadlen;
    if (!message->paged && message->payload && message->payloadlen >= SHORTEST_SPOOLED_BYTES)
        list(memory, payload);
    if (memory->restoring)
        spill_while_restoring(memory);
}

void payloads_removed(void *lanes, struct mosquitto_base_msg *message)
{
    struct memory *memory = ((struct lanes *)lanes)->memory;
    struct payload *payload = payload_of(message);
    memory->heap_bytes -= payload->record_bytes;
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
