/* Half-received packets. Each is charged for what has come, and nothing is set aside for the rest.
 *
 * Before each read it must be able to finish in what the others have left. So whichever was read last can always be
 * finished, and when it has gone so can the one before: they never wait for each other for ever.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "memory/host/private.h"

/* One TLS record, which OpenSSL holds for each client anyway. Small traffic never waits for room. */
#define NEVER_WAITS_BYTES 16384
/* What a buffer keeps in RAM however fast the disk is: its head, and the page that is being filled. */
#define BUFFER_FLOOR_BYTES (2 * SPOOL_PAGE_BYTES)
/* Once uploads on the heap have announced this part of the budget, longer ones get buffers. */
#define UPLOAD_PART 4
/* In eighths of the budget: what cannot be spooled stays below the mark at which spooling starts. Buffers get more, so
 * that stalled uploads on the heap do not stop them. */
#define HEAP_EIGHTHS 4
#define BUFFER_EIGHTHS 5

struct upload {
    struct memory *memory;
    struct session *publisher;   /* NULL once its connection has ended */
    struct spool_buffer *buffer; /* NULL if it is on the heap */
    uint32_t length;
    uint32_t partial_bytes; /* Its share of the memory's */
    bool may_read;          /* As decided when it last made progress */
};

static bool could_ever_fit(const struct memory *memory, size_t length)
{
    uint64_t bytes = page_bytes(pages_for(length + 1));
    return bytes <= memory->spool->limit_bytes || bytes <= memory->budget.ceiling_bytes;
}

/* If only offline sessions and retained messages hold the memory, waiting would never end. */
static bool fits_in_ram(const struct memory *memory, const struct spool_buffer *buffer, uint64_t limit_bytes)
{
    uint64_t used_bytes = memory_used(memory);
    return used_bytes + buffer->length - buffer->filled <= limit_bytes ||
           (!memory->backlog_can_drain && used_bytes - buffer->charged_bytes < limit_bytes &&
            buffer->length <= memory->budget.budget_bytes / 2);
}

static bool has_room(struct memory *memory, struct spool_buffer *buffer, uint64_t limit_bytes)
{
    if (buffer_claim_disk(memory->spool, buffer))
        return memory_used(memory) - least(buffer->charged_bytes, BUFFER_FLOOR_BYTES) < limit_bytes;
    return memory_used(memory) - buffer->charged_bytes < limit_bytes &&
           fits_in_ram(memory, buffer, most(limit_bytes, memory->budget.ceiling_bytes));
}

struct spool_buffer *memory_buffer_open(struct memory *memory, size_t length)
{
    return could_ever_fit(memory, length) ? buffer_open(memory->spool, length) : NULL;
}

bool memory_buffer_has_room(struct memory *memory, struct spool_buffer *buffer)
{
    return has_room(memory, buffer, memory_intake_limit(memory));
}

static bool is_crowded_out(const struct upload *upload)
{
    const struct memory *memory = upload->memory;
    if (upload->buffer && upload->partial_bytes == BUFFER_FLOOR_BYTES)
        return false;
    return memory->partial_bytes - upload->partial_bytes >=
           memory->budget.budget_bytes / 8 * (upload->buffer ? BUFFER_EIGHTHS : HEAP_EIGHTHS);
}

/* Its topic is not known yet. Those who have filled memory are paused, so another's packet may well be urgent. */
static uint64_t limit_for(const struct upload *upload)
{
    const struct memory *memory = upload->memory;
    const struct budget *budget = &memory->budget;
    bool may_be_urgent = memory->lanes->sched->options.rules.urgent.count && memory->cannot_spill &&
                         upload->length <= budget->heap_packet_bytes &&
                         !pressure_withholds_acks(&upload->publisher->memory->pressure);
    return memory_intake_limit(memory) + (may_be_urgent ? (budget->last_bytes - budget->ceiling_bytes) / 2 : 0);
}

static bool may_go_on(struct upload *upload)
{
    struct memory *memory = upload->memory;
    if (pressure_gives_way(&upload->publisher->memory->pressure))
        return !upload->buffer || has_room(memory, upload->buffer, memory->budget.last_bytes);
    if (upload->length <= NEVER_WAITS_BYTES)
        return true;
    if (is_crowded_out(upload))
        return false;
    return upload->buffer ? has_room(memory, upload->buffer, limit_for(upload))
                          : memory_used(memory) - upload->partial_bytes < limit_for(upload);
}

static void set_partial_bytes(struct upload *upload, uint32_t bytes)
{
    struct memory *memory = upload->memory;
    uint64_t growth = (uint64_t)bytes - upload->partial_bytes;
    memory->partial_bytes += growth;
    memory->heap_bytes += upload->buffer ? 0 : growth;
    upload->partial_bytes = bytes;
}

static void charge(struct upload *upload, uint32_t received)
{
    if (upload->buffer)
        buffer_set_filled(upload->memory->spool, upload->buffer, received);
    set_partial_bytes(upload, upload->buffer ? (uint32_t)least(received, BUFFER_FLOOR_BYTES) : received);
}

static void decide(struct upload *upload)
{
    pressure_set(&upload->publisher->memory->pressure, CAUSE_UPLOAD, !may_go_on(upload));
}

/* The heap is faster, because malloc reuses pages that are resident already. But for the same reason a packet there may
 * take RAM for all that it announces. */
static bool suits_heap(const struct session *publisher, uint32_t length)
{
    const struct memory *memory = publisher->lanes->memory;
    uint64_t announced_bytes = memory->upload_heap_bytes + length;
    if (pressure_gives_way(&publisher->memory->pressure))
        return length <= LARGEST_HEAP_PACKET_BYTES;
    if (length <= BUFFER_FLOOR_BYTES)
        return length <= NEVER_WAITS_BYTES || announced_bytes <= memory->budget.budget_bytes / 8 * HEAP_EIGHTHS;
    return length <= memory->budget.heap_packet_bytes && announced_bytes <= memory->budget.budget_bytes / UPLOAD_PART;
}

/* In a buffer a short payload would keep a whole page, and need a write of its own. */
void uploads_settle(struct memory *memory, struct mosquitto_base_msg *message)
{
    struct spool_buffer *buffer = buffer_at(memory->spool, message->payload);
    void *copy =
        buffer && buffer->passing && buffer->stored_pages == 0 ? mosquitto_malloc(message->payloadlen + 1) : NULL;
    if (copy) {
        message->payload = memcpy(copy, message->payload, message->payloadlen + 1);
        buffer_close(memory->spool, buffer);
    }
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
        if (upload->buffer) {
            upload->buffer->passing = length <= BUFFER_FLOOR_BYTES;
            *bytes = upload->buffer->bytes;
        } else if (length > memory->budget.heap_packet_bytes) {
            free(upload);
            return MOSQ_ERR_NOMEM;
        }
    }
    memory->upload_heap_bytes += upload->buffer ? 0 : length;
    *token = publisher->memory->upload = upload;
    decide(upload);
    pausing_update(publisher);
    return MOSQ_ERR_SUCCESS;
}

/* The first few bytes came with the header, unasked. They are charged only when the upload is let in, so that those
 * who wait cannot take the room of one that is under way. */
void uploads_progress(void *token, uint32_t received)
{
    struct upload *upload = token;
    if (upload->may_read || received == upload->length)
        charge(upload, received);
    if (!upload->publisher)
        return;
    struct memory_part *own = upload->publisher->memory;
    own->heard_at = upload->publisher->lanes->now;
    if (received < upload->length) {
        decide(upload);
        upload->may_read = !(own->pressure.causes & CAUSE_UPLOAD);
        if (upload->may_read)
            charge(upload, received);
        pausing_update(upload->publisher);
    }
}

void uploads_end(void *token, bool taken)
{
    struct upload *upload = token;
    struct memory *memory = upload->memory;
    if (memory->partial_bytes >= memory->budget.budget_bytes / 8 * HEAP_EIGHTHS)
        pausing_review_soon(memory);
    set_partial_bytes(upload, 0);
    memory->upload_heap_bytes -= upload->buffer ? 0 : upload->length;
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
    return buffer && !buffer_fits_disk(memory->spool, buffer) &&
           !fits_in_ram(memory, buffer, memory->budget.ceiling_bytes);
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
