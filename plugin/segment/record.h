/* The records of a segment, as docs/internals/journal.md specifies them.
 *
 *   | length, 4 | type, 1 | guard, 3 | checksum, 4 | how many numbers, 1 | numbers | bytes |
 *
 * Guard and checksum depend on the segment's name and the record's offset. So after damage the next record is found by
 * trying each offset, and no payload can pass for one. */
#pragma once

#include "segment/stream.h"

#define RECORD_HEADER_BYTES 12
#define RECORD_NUMBERS 16
#define NUMBER_MAX_BYTES 10
#define RECORD_FRONT_MAX_BYTES (RECORD_HEADER_BYTES + 1 + RECORD_NUMBERS * NUMBER_MAX_BYTES)

/* Each with its numbers, and then its bytes. Numbers that are left out are 0. */
enum record_type {
    RECORD_BEGIN = 1,     /* Every fact follows */
    RECORD_STATE_END = 2, /* How many facts there were */
    RECORD_MESSAGE = 3,   /* As enum message_number; the body, or its front and its payload's checksums */
    RECORD_COPY = 4,      /* The same, for another bridge that waits for the message before it */
    RECORD_ERASE = 5,     /* bridge, flow, after id, through id */
    RECORD_TALLY = 6,     /* bridge, how many messages wait for it that never expire, and how many others */
    RECORD_SET = 7,       /* bridge, kind, key, the offset from which all must be intact or 0, values; text */
    RECORD_UNSET = 8,     /* bridge, kind, key */
    RECORD_CLEAR = 9,     /* bridge, kind, 0, 0, first value */
};

enum message_number {
    NUMBER_BRIDGE,
    NUMBER_FLOW,
    NUMBER_ID,
    NUMBER_KEY,
    NUMBER_FLAGS,
    NUMBER_AUTHOR,
    NUMBER_TAKEN_AT,
    NUMBER_CHARGE, /* Its share of the disk that the message takes */
    NUMBER_BODY_BYTES,
    NUMBER_EXPIRES_AT,
    NUMBER_AFTER_ID,
    NUMBER_ORIGIN,   /* Of a copy: the offset of its RECORD_MESSAGE */
    NUMBER_STREAMED, /* The payload's length, if it and a zero follow the record */
};

struct segment_record {
    enum record_type type;
    uint64_t numbers[RECORD_NUMBERS];
    const uint8_t *bytes;
    size_t length;
    uint64_t end; /* Once read: the offset after it, before any streamed payload */
};

/* What one bridge knows of a message. Ids rise within a flow. */
struct journal_label {
    uint64_t bridge, flow, id;
    uint64_t key, flags, author;
    uint64_t taken_at_ms, expires_at_s, after_id;
};

struct journal_label label_of(const struct segment_record *record);

/* Seven bits a byte, lowest first. */
static inline uint8_t *number_put(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static inline const uint8_t *number_get(const uint8_t *at, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; at < end && shift < 64; shift += 7) {
        *value |= (uint64_t)(*at & 0x7F) << shift;
        if (!(*at++ & 0x80))
            break;
    }
    return at;
}

/* Writes all that comes before the record's bytes, and returns its length. */
size_t record_front(const struct segment_record *record, uint64_t name, uint64_t offset,
                    uint8_t front[RECORD_FRONT_MAX_BYTES]);
/* Without its bytes. */
size_t record_front_bytes(const struct segment_record *record);
/* Where the next one starts. */
uint64_t record_next(const struct segment_record *record);

/* Reads one segment at a time, through a window. */
struct segment_reader {
    struct shared_file *file;
    uint64_t name, file_bytes;
    bool forgiving; /* What cannot be read counts as zeros */
    bool has_read;  /* Anything at all */
    uint8_t *window;
    size_t capacity, filled;
    uint64_t at;
};

/* Reads at least `ahead` bytes if it must read. Returns 0, EBADMSG if no intact record is there, or another errno. */
int reader_get(struct segment_reader *reader, uint64_t offset, size_t ahead, struct segment_record *record);
/* The first intact record from `*offset`, which it moves there. EBADMSG means that there is none. */
int reader_find(struct segment_reader *reader, uint64_t *offset, struct segment_record *record);
