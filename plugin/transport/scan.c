#include "transport/scan.h"

#include "base/numbers.h"

#define QOS_BITS 0x06

static enum scan_phase phase_after_length(uint8_t first_byte)
{
    enum packet_type type = packet_type_of(first_byte);
    if (type == PACKET_PUBLISH)
        return first_byte & QOS_BITS ? SCAN_TOPIC_LENGTH : SCAN_REST;
    return type >= PACKET_PUBACK && type <= PACKET_UNSUBACK ? SCAN_ID : SCAN_REST;
}

static void enter(struct scan *scan, enum scan_phase phase)
{
    scan->phase = phase;
    scan->count = 0;
}

/* Returns how many bytes it took. */
static size_t step(struct scan *scan, const uint8_t *bytes, size_t length, struct scanned *found)
{
    size_t taken = 1;
    switch (scan->phase) {
    case SCAN_BETWEEN:
        *scan = (struct scan){SCAN_LENGTH, .first_byte = bytes[0]};
        return taken;
    case SCAN_LENGTH:
        scan->left |= (uint32_t)(bytes[0] & 0x7F) << 7 * scan->count++;
        if (!(bytes[0] & 0x80) || scan->count == MOST_HEADER_BYTES - 1)
            enter(scan, scan->left ? phase_after_length(scan->first_byte) : SCAN_BETWEEN);
        return taken;
    case SCAN_TOPIC_LENGTH:
    case SCAN_ID:
        scan->number = (uint16_t)(scan->number << 8 | bytes[0]);
        if (++scan->count < 2)
            break;
        found->has_id = scan->phase == SCAN_ID;
        found->id = scan->number;
        enter(scan, found->has_id ? SCAN_REST : scan->number ? SCAN_TOPIC : SCAN_ID);
        break;
    case SCAN_TOPIC:
        taken = least(length, least(scan->number, scan->left));
        scan->number -= (uint16_t)taken;
        if (scan->number == 0)
            enter(scan, SCAN_ID);
        break;
    case SCAN_REST:
        taken = least(length, scan->left);
        break;
    }
    scan->left -= (uint32_t)taken;
    if (scan->left == 0)
        enter(scan, SCAN_BETWEEN);
    return taken;
}

struct scanned scan_on(struct scan *scan, const uint8_t *bytes, size_t length)
{
    struct scanned found = {0};
    do {
        size_t taken = step(scan, bytes + found.bytes, length - found.bytes, &found);
        found.bytes += taken;
    } while (found.bytes < length && !found.has_id && scan->phase != SCAN_BETWEEN);
    found.type = packet_type_of(scan->first_byte);
    return found;
}

size_t packet_header_bytes(const uint8_t *bytes, size_t length)
{
    for (size_t i = 1; i < length; i++)
        if (!(bytes[i] & 0x80) || i == MOST_HEADER_BYTES - 1)
            return i + 1;
    return 0;
}

size_t packet_bytes(const uint8_t *bytes, size_t length)
{
    size_t header_bytes = packet_header_bytes(bytes, length), total = header_bytes;
    for (size_t i = 1; i < header_bytes; i++)
        total += (size_t)(bytes[i] & 0x7F) << 7 * (i - 1);
    return total;
}
