#include "carriage/strand.h"

#include "base/numbers.h"
#include "wire/wire.h"

#define COPIES_MAX_BYTES (16 << 10)

struct header {
    uint64_t index, after, frame_bytes;
    size_t bytes; /* 0 if it is not all here */
    bool malformed;
};

static size_t put_number(uint8_t *bytes, uint64_t number)
{
    size_t count = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[count++] = (uint8_t)(number | 0x80);
    bytes[count] = (uint8_t)number;
    return count + 1;
}

size_t strand_put_header(uint8_t *bytes, uint64_t after, size_t frame_bytes)
{
    size_t count = put_number(bytes, after);
    return count + put_number(bytes + count, frame_bytes);
}

size_t strand_put_copy_header(uint8_t *bytes, uint64_t index, uint64_t after, size_t frame_bytes)
{
    size_t count = put_number(bytes, index);
    return count + strand_put_header(bytes + count, after, frame_bytes);
}

static struct header parse_header(struct span bytes, bool is_copy)
{
    struct header header = {0};
    uint64_t *numbers[] = {&header.index, &header.after, &header.frame_bytes};
    size_t at = 0;
    for (size_t i = is_copy ? 0 : 1; i < 3; i++) {
        for (unsigned shift = 0, more = 1; more; shift += 7) {
            if (at == bytes.bytes || shift > 56)
                return (struct header){.malformed = shift > 56};
            *numbers[i] |= (uint64_t)(bytes.at[at] & 0x7F) << shift;
            more = bytes.at[at++] & 0x80;
        }
    }
    header.bytes = at;
    header.malformed = header.frame_bytes == 0 || header.frame_bytes > WIRE_FRAME_MAX_BYTES;
    return header;
}

static struct header first_header(const struct byte_queue *queue, bool is_copy)
{
    uint8_t bytes[STRAND_HEADER_MAX_BYTES];
    return parse_header((struct span){bytes, byte_queue_peek(queue, bytes, sizeof bytes)}, is_copy);
}

void strands_clear(struct strands *strands)
{
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++)
        byte_queue_drop(&strands->strands[lane].waiting, strands->account, strands->strands[lane].waiting.length);
    byte_queue_drop(&strands->copies, strands->account, strands->copies.length);
}

bool strands_add(struct strands *strands, enum flow_lane lane, struct span bytes)
{
    return byte_queue_add(&strands->strands[lane].waiting, strands->account, bytes.at, bytes.bytes);
}

void strands_add_copy(struct strands *strands, struct span datagram)
{
    struct header header = parse_header(datagram, true);
    if (header.bytes && !header.malformed && header.bytes + header.frame_bytes == datagram.bytes &&
        header.index >= strands->urgent_taken && strands->copies.length < COPIES_MAX_BYTES)
        byte_queue_add(&strands->copies, strands->account, datagram.at, datagram.bytes);
}

static size_t take_frame(struct strands *strands, struct byte_queue *queue, struct header header, uint8_t *buffer)
{
    byte_queue_drop(queue, strands->account, header.bytes);
    size_t bytes = buffer ? byte_queue_peek(queue, buffer, (size_t)header.frame_bytes) : 0;
    byte_queue_drop(queue, strands->account, (size_t)header.frame_bytes);
    return bytes;
}

static size_t next_of_strand(struct strands *strands, enum flow_lane lane, uint64_t received, uint8_t *buffer,
                             const char **error)
{
    struct strand *strand = &strands->strands[lane];
    for (;;) {
        struct header header = first_header(&strand->waiting, false);
        if (header.malformed)
            *error = "a frame on a stream has a malformed header";
        size_t bytes = header.bytes + (size_t)header.frame_bytes;
        if (header.malformed || header.bytes == 0 || strand->waiting.length < bytes || header.after > received)
            return 0;
        size_t credited = least(strand->credited_bytes, bytes);
        strand->credited_bytes -= credited;
        strand->owed_bytes += bytes - credited;
        bool is_double = strand->index++ < strands->urgent_taken && lane == FLOW_URGENT;
        size_t taken = take_frame(strands, &strand->waiting, header, is_double ? NULL : buffer);
        if (taken)
            return taken;
    }
}

/* A copy that cannot be taken at once is not kept: the strand will bring its frame. */
static size_t next_copy(struct strands *strands, uint64_t received, uint8_t *buffer)
{
    size_t taken = 0;
    while (strands->copies.length > 0 && !taken) {
        struct header header = first_header(&strands->copies, true);
        bool is_due = header.index == strands->urgent_taken && header.after <= received;
        taken = take_frame(strands, &strands->copies, header, is_due ? buffer : NULL);
    }
    return taken;
}

size_t strands_next(struct strands *strands, uint64_t received, uint8_t *buffer, const char **error)
{
    *error = NULL;
    size_t bytes = next_of_strand(strands, FLOW_URGENT, received, buffer, error);
    if (!bytes && !*error)
        bytes = next_copy(strands, received, buffer);
    strands->urgent_taken += bytes > 0;
    if (!bytes && !*error)
        bytes = next_of_strand(strands, FLOW_LIVE, received, buffer, error);
    if (!bytes && !*error)
        bytes = next_of_strand(strands, FLOW_BULK, received, buffer, error);
    return bytes;
}

size_t strands_take_credit(struct strands *strands, enum flow_lane lane)
{
    struct strand *strand = &strands->strands[lane];
    struct header header = first_header(&strand->waiting, false);
    size_t first_bytes = header.malformed ? 0 : header.bytes ? header.bytes + (size_t)header.frame_bytes : SIZE_MAX;
    size_t credited = most(least(first_bytes, strand->waiting.length), strand->credited_bytes);
    size_t credit = strand->owed_bytes + credited - strand->credited_bytes;
    strand->credited_bytes = credited;
    strand->owed_bytes = 0;
    return credit;
}
