/* Messages on their way out of an outbox, whatever the far end. */
#include <sys/mman.h>
#include <unistd.h>

#include "outbox/host/outlet.h"

/* The catalog's table lists a refused message up to this size, and beyond it without its payload. */
#define SET_ASIDE_MAX_BYTES (64 << 10)

enum fate outlet_unpack(const struct outlet *outlet, const struct parcel *parcel, struct carried_message *stored,
                        struct mosquitto_base_msg *msg)
{
    *msg = (struct mosquitto_base_msg){.qos = parcel->qos, .expiry_time = parcel->expires_at_s};
    if (parcel->expires_at_s && time(NULL) > parcel->expires_at_s)
        return FATE_EXPIRED;
    if (parcel->qos > 2 || !body_read(parcel->body, stored) ||
        (stored->properties.bytes &&
         mosquitto_properties_unpack(stored->properties.at, (uint32_t)stored->properties.bytes, &msg->properties)))
        return FATE_DAMAGED;
    msg->topic = (char *)stored->topic.at;
    msg->payload = stored->payload.bytes ? (void *)stored->payload.at : NULL;
    msg->payloadlen = (uint32_t)stored->payload.bytes;
    msg->retain = parcel->retain;

    /* A newer value may have gone ahead, and this one must not replace it. */
    if (msg->retain && filters_match(&outlet->lanes->outlets->options.live_first, msg->topic)) {
        const struct retained *newest = retained_find(outlet->retained, order_hash(msg->topic));
        msg->retain = !newest || newest->id <= parcel->id;
    }
    return FATE_DELIVERED;
}

static size_t lead_bytes(const struct journal_stream *stream)
{
    return stream->offset % (size_t)sysconf(_SC_PAGESIZE);
}

uint8_t *stream_map(struct journal_stream *stream)
{
    size_t lead = lead_bytes(stream), bytes = lead + stream->bytes + 1;
    uint8_t *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, stream->file->file,
                         (off_t)(stream->offset - lead));
    if (base != MAP_FAILED)
        return base + lead;
    /* Some file systems cannot be mapped. */
    base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    stream->source.read(&stream->source, 0, base + lead, stream->bytes);
    return base + lead;
}

void stream_unmap(const struct journal_stream *stream, uint8_t *payload)
{
    munmap(payload - lead_bytes(stream), lead_bytes(stream) + stream->bytes + 1);
}

void outlet_set_aside(struct outlet *outlet, const struct parcel *parcel, uint8_t reason)
{
    struct carried_message message = {0};
    if (!outlet->lanes->scribe->durable || !body_read(parcel->body, &message))
        return;
    if (parcel->body->bytes > SET_ASIDE_MAX_BYTES)
        message.payload.bytes = message.properties.bytes = 0;
    size_t name_bytes = strlen(outlet->client_id);
    struct body *kept = body_of(outlet->keeper.total_bytes, &message);
    struct body *row = kept ? body_new(outlet->keeper.total_bytes, name_bytes + kept->bytes) : NULL;
    if (row) {
        memcpy(mempcpy(row->data, outlet->client_id, name_bytes), kept->data, kept->bytes);
        struct journal_fact about = {.values = {parcel->id, reason, (uint64_t)time(NULL), name_bytes}};
        keeper_add(&outlet->keeper, (struct journal_step){JOURNAL_SET_ASIDE, JOURNAL_LAZY, .fact = about}, row);
    }
    body_release(kept);
    body_release(row);
}

void outlet_count_unsent(struct outlet *outlet, const struct parcel *parcel, enum fate fate)
{
    static const enum discard_reason discards[] = {
        [FATE_EXPIRED] = DISCARD_EXPIRED,     [FATE_DENIED] = DISCARD_DENIED,   [FATE_DAMAGED] = DISCARD_DAMAGED,
        [FATE_NO_MEMORY] = DISCARD_NO_MEMORY, [FATE_REFUSED] = DISCARD_REFUSED,
    };
    outlet_count_discards(outlet, discards[fate], 1);
    /* It is offered again at the next connection, when the reason may be gone. */
    struct carried_message message;
    struct retained *entry = parcel->retain && body_read(parcel->body, &message)
                                 ? retained_find(outlet->retained, order_hash((const char *)message.topic.at))
                                 : NULL;
    if (entry && entry->id == parcel->id)
        outlet_forget_retained(outlet, entry);
}
