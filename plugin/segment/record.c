#include "segment/record.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"

#define SCAN_BYTES (128 << 10)
#define SECTOR_BYTES 4096
#define READ_ATTEMPTS 3

static uint64_t seed_of(uint64_t name, uint64_t offset, uint32_t length, uint8_t type)
{
    uint64_t seed = (name * 0x9E3779B97F4A7C15U + offset) * 0xD6E8FEB86659FD93U;
    seed = (seed ^ seed >> 32 ^ ((uint64_t)length << 8 | type)) * 0xD6E8FEB86659FD93U;
    return seed ^ seed >> 29;
}

static uint32_t guarded_type(uint64_t seed, uint8_t type)
{
    return (uint32_t)(seed >> 40) << 8 | type;
}

static uint32_t checksum(uint64_t seed, const uint8_t *numbers, size_t number_bytes,
                         const struct segment_record *record)
{
    seed = XXH3_64bits_withSeed(numbers, number_bytes, seed);
    return (uint32_t)(record->length ? seed ^ XXH3_64bits(record->bytes, record->length) : seed);
}

static size_t put_numbers(const struct segment_record *record, uint8_t *start)
{
    uint8_t count = RECORD_NUMBERS, *at = start;
    while (count > 0 && record->numbers[count - 1] == 0)
        count--;
    *at++ = count;
    for (unsigned i = 0; i < count; i++)
        at = number_put(at, record->numbers[i]);
    return (size_t)(at - start);
}

size_t record_front_bytes(const struct segment_record *record)
{
    uint8_t numbers[RECORD_FRONT_MAX_BYTES];
    return RECORD_HEADER_BYTES + put_numbers(record, numbers);
}

size_t record_front(const struct segment_record *record, uint64_t name, uint64_t offset,
                    uint8_t front[RECORD_FRONT_MAX_BYTES])
{
    size_t number_bytes = put_numbers(record, front + RECORD_HEADER_BYTES);
    uint32_t length = (uint32_t)(number_bytes + record->length);
    uint64_t seed = seed_of(name, offset, length, (uint8_t)record->type);
    const uint32_t header[] = {htole32(length), htole32(guarded_type(seed, (uint8_t)record->type)),
                               htole32(checksum(seed, front + RECORD_HEADER_BYTES, number_bytes, record))};
    memcpy(front, header, sizeof(header));
    return RECORD_HEADER_BYTES + number_bytes;
}

struct journal_label label_of(const struct segment_record *record)
{
    const uint64_t *numbers = record->numbers;
    return (struct journal_label){numbers[NUMBER_BRIDGE],   numbers[NUMBER_FLOW],       numbers[NUMBER_ID],
                                  numbers[NUMBER_KEY],      numbers[NUMBER_FLAGS],      numbers[NUMBER_AUTHOR],
                                  numbers[NUMBER_TAKEN_AT], numbers[NUMBER_EXPIRES_AT], numbers[NUMBER_AFTER_ID]};
}

uint64_t record_next(const struct segment_record *record)
{
    uint64_t streamed = record->type == RECORD_MESSAGE ? (uint32_t)record->numbers[NUMBER_STREAMED] : 0;
    return record->end + (streamed ? streamed + 1 : 0);
}

static int64_t read_around_faults(struct segment_reader *reader, uint64_t offset, size_t length)
{
    struct volume *volume = reader->file->volume;
    for (size_t at = 0, piece; at < length; at += piece) {
        piece = least(length - at, SECTOR_BYTES - (offset + at) % SECTOR_BYTES);
        int64_t count = -1;
        for (int attempt = 0; attempt < READ_ATTEMPTS && count < 0; attempt++)
            count = volume->read(volume, reader->file->file, offset + at, reader->window + at, piece);
        reader->has_read |= count > 0;
        if (count < (int64_t)piece)
            memset(reader->window + at, 0, piece);
    }
    return (int64_t)length;
}

static int bring(struct segment_reader *reader, uint64_t offset, uint64_t length, size_t ahead)
{
    if (offset >= reader->at && offset + length <= reader->at + reader->filled)
        return 0;
    if (offset + length > reader->file_bytes)
        return EBADMSG;
    size_t wanted = least(most(length, ahead), reader->file_bytes - offset);
    reader->filled = 0;
    if (wanted > reader->capacity) {
        free(reader->window);
        reader->capacity = (reader->window = malloc(wanted)) ? wanted : 0;
        if (!reader->window)
            return ENOMEM;
    }
    struct volume *volume = reader->file->volume;
    int64_t count = volume->read(volume, reader->file->file, offset, reader->window, wanted);
    reader->has_read |= count > 0;
    if (count < 0 && reader->forgiving)
        count = read_around_faults(reader, offset, wanted);
    /* The fault may lie beyond what is needed. */
    if (count < 0 && wanted > length)
        count = volume->read(volume, reader->file->file, offset, reader->window, length);
    if (count < 0)
        return (int)-count;
    reader->at = offset;
    reader->filled = (size_t)count;
    return reader->filled < length ? EBADMSG : 0;
}

int reader_get(struct segment_reader *reader, uint64_t offset, size_t ahead, struct segment_record *record)
{
    uint32_t header[3];
    int error = bring(reader, offset, sizeof(header), ahead);
    if (error)
        return error;
    memcpy(header, reader->window + (offset - reader->at), sizeof(header));
    uint32_t length = le32toh(header[0]);
    uint8_t type = (uint8_t)le32toh(header[1]);
    uint64_t seed = seed_of(reader->name, offset, length, type);
    if (length == 0 || le32toh(header[1]) != guarded_type(seed, type))
        return EBADMSG;
    if ((error = bring(reader, offset, sizeof(header) + (uint64_t)length, ahead)))
        return error;

    const uint8_t *start = reader->window + (offset - reader->at) + sizeof(header), *at = start + 1;
    *record = (struct segment_record){.type = type, .end = offset + sizeof(header) + length};
    uint64_t unknown;
    for (unsigned i = 0; i < start[0]; i++)
        at = number_get(at, start + length, i < RECORD_NUMBERS ? &record->numbers[i] : &unknown);
    record->bytes = at;
    record->length = (size_t)(start + length - at);
    return le32toh(header[2]) == checksum(seed, start, (size_t)(at - start), record) ? 0 : EBADMSG;
}

int reader_find(struct segment_reader *reader, uint64_t *offset, struct segment_record *record)
{
    for (; *offset + RECORD_HEADER_BYTES < reader->file_bytes; ++*offset) {
        int error = reader_get(reader, *offset, SCAN_BYTES, record);
        if (error != EBADMSG)
            return error;
    }
    return EBADMSG;
}
