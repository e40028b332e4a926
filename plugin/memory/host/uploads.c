/* Half-received packets. One is read only once there is room for all of it, in RAM or in the spool. */
#include <inttypes.h>
#include <stdlib.h>

#include "memory/host/private.h"

/* One TLS record, which OpenSSL holds for each client anyway. Small traffic never waits for room. */
#define NEVER_WAITS_BYTES 16384
/* What a buffer keeps in RAM however fast the disk is: its head, and the page that is being filled. */
#define BUFFER_FLOOR_BYTES (2 * SPOOL_PAGE_BYTES)
/* Uploads on the heap, and the floors of those in buffers, each get this part of the budget. */
#define UPLOAD_PART 4

struct upload {
    struct memory *memory;
    struct session *publisher;   /* NULL once its connection has ended */
    struct spool_buffer *buffer; /* NULL if it is on the heap */
    uint32_t length;
    bool admitted; /* To the heap */
};

static bool could_ever_fit(const struct memory *memory, size_t length)
{
    uint64_t bytes = page_bytes(pages_for(length + 1));
    return bytes <= memory->spool->limit_bytes || bytes <= memory->budget.ceiling_bytes;
}

/* If only offline sessions and retained messages hold the memory, waiting would never end. */
static bool fits_in_ram(const struct memory *memory, size_t length, uint64_t limit_bytes)
{
    uint64_t used_bytes = memory_used(memory);
    return used_bytes + length <= limit_bytes ||
           (!memory->backlog_can_drain && used_bytes < limit_bytes && length <= memory->budget.budget_bytes / 2);
}

static bool has_room(struct memory *memory, struct spool_buffer *buffer, uint64_t limit_bytes)
{
    if (buffer->promise == PROMISED_RAM)
        return true;
    if (memory_used(memory) >= limit_bytes)
        return false;
    if (buffer->promise == PROMISED_DISK)
        return true;
    bool floors_fit = memory->spool->filling_count * BUFFER_FLOOR_BYTES < memory->budget.budget_bytes / UPLOAD_PART;
    if (floors_fit && buffer_promise_disk(memory->spool, buffer))
        return true;
    if (!fits_in_ram(memory, buffer->length, floors_fit ? memory->budget.ceiling_bytes : memory->budget.spill_bytes))
        return false;
    buffer_promise_ram(memory->spool, buffer);
    return true;
}

struct spool_buffer *memory_buffer_open(struct memory *memory, size_t length)
{
    return could_ever_fit(memory, length) ? buffer_open(memory->spool, length) : NULL;
}

bool memory_buffer_has_room(struct memory *memory, struct spool_buffer *buffer)
{
    return has_room(memory, buffer, memory_intake_limit(memory));
}

static bool may_go_on(struct upload *upload)
{
    struct memory *memory = upload->memory;
    bool unblocked = pressure_gives_way(&upload->publisher->memory->pressure);
    if (upload->buffer) {
        uint64_t limit_bytes = unblocked ? memory->budget.last_bytes : memory_intake_limit(memory);
        if (has_room(memory, upload->buffer, limit_bytes))
            return true;
        if (!unblocked || upload->buffer->promise != PROMISED_NOTHING ||
            memory_used(memory) + upload->length > limit_bytes)
            return false;
        buffer_promise_ram(memory->spool, upload->buffer);
        return true;
    }
    if (upload->length > NEVER_WAITS_BYTES && !unblocked && memory_used(memory) >= memory_intake_limit(memory))
        return false;
    upload->admitted = true;
    memory->heap_bytes += upload->length;
    memory->upload_heap_bytes += upload->length;
    return true;
}

static void decide(struct upload *upload)
{
    pressure_set(&upload->publisher->memory->pressure, CAUSE_UPLOAD, !may_go_on(upload));
}

/* The heap is faster, because malloc reuses pages that are resident already. */
static bool suits_heap(const struct session *publisher, uint32_t length)
{
    const struct memory *memory = publisher->lanes->memory;
    bool crowded = memory->upload_heap_bytes + length > memory->budget.budget_bytes / UPLOAD_PART;
    if (pressure_gives_way(&publisher->memory->pressure))
        return length <= LARGEST_HEAP_PACKET_BYTES;
    return length <= BUFFER_FLOOR_BYTES || (length <= memory->budget.heap_packet_bytes && !crowded);
}

int uploads_begin(void *context, uint32_t length, void **token, void **bytes)
{
    struct session *publisher = context;
    struct memory *memory = publisher->lanes->memory;
    if (!could_ever_fit(memory, length)) {
        lanes_log(MOSQ_LOG_WARNING,
                  "Client %s is sending a packet of %" PRIu32
                  " bytes, which fits neither memory_budget nor spool_limit.",
                  session_id(publisher), length);
        return MOSQ_ERR_OVERSIZE_PACKET;
    }
    struct upload *upload = malloc(sizeof *upload);
    if (!upload)
        return MOSQ_ERR_NOMEM;
    *upload = (struct upload){.memory = memory, .publisher = publisher, .length = length};
    if (!suits_heap(publisher, length)) {
        upload->buffer = buffer_open(memory->spool, length);
        if (!upload->buffer) {
            free(upload);
            return MOSQ_ERR_NOMEM;
        }
        *bytes = upload->buffer->bytes;
    }
    *token = publisher->memory->upload = upload;
    decide(upload);
    pausing_update(publisher);
    return MOSQ_ERR_SUCCESS;
}

void uploads_progress(void *token, uint32_t received)
{
    struct upload *upload = token;
    if (upload->buffer)
        buffer_set_filled(upload->memory->spool, upload->buffer, received);
    if (upload->publisher) {
        upload->publisher->memory->heard_at = upload->publisher->lanes->now;
        if (upload->buffer && received < upload->length) {
            decide(upload);
            pausing_update(upload->publisher);
        }
    }
}

void uploads_end(void *token, bool taken)
{
    struct upload *upload = token;
    struct memory *memory = upload->memory;
    if (upload->admitted) {
        memory->heap_bytes -= upload->length;
        memory->upload_heap_bytes -= upload->length;
    }
    if (upload->buffer && !taken)
        buffer_close(memory->spool, upload->buffer);
    if (upload->publisher) {
        upload->publisher->memory->upload = NULL;
        pressure_set(&upload->publisher->memory->pressure, CAUSE_UPLOAD, false);
        pausing_update(upload->publisher);
    }
    free(upload);
}

/* Looking at the longest-held publisher alone keeps this cheap, and the others get there in turn. */
bool uploads_want_room(const struct memory *memory)
{
    const struct memory_part *first = memory->held;
    if (!first || !(first->pressure.causes & CAUSE_UPLOAD))
        return false;
    const struct spool_buffer *buffer = first->upload->buffer;
    return buffer && buffer->promise == PROMISED_NOTHING &&
           page_bytes(buffer->run.count) > spool_room_bytes(memory->spool) &&
           !fits_in_ram(memory, buffer->length, memory->budget.ceiling_bytes);
}

bool uploads_review(struct session *publisher)
{
    const struct pressure *pressure = &publisher->memory->pressure;
    if (pressure->causes & CAUSE_UPLOAD)
        decide(publisher->memory->upload);
    return !(pressure->causes & CAUSE_UPLOAD) || !pressure_gives_way(pressure);
}

void uploads_disconnected(struct session *publisher)
{
    if (publisher->memory->upload) {
        publisher->memory->upload->publisher = NULL;
        publisher->memory->upload = NULL;
    }
}
