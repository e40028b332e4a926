#include "websocket.h"

#include <string.h>

enum {
    FINAL_BINARY_FRAME = 0x82,
    CONTROL_OPCODE_BIT = 0x08,
    MASKED = 0x80,
    LENGTH_IN_2_BYTES = 126,
    LENGTH_IN_8_BYTES = 127,
    MASK_BYTES = 4,
};

const char websocket_request[] = "GET /mqtt HTTP/1.1\r\nHost: lab\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                                 "Sec-WebSocket-Key: bGFuZXMtbGFiLWNsaWVudA==\r\nSec-WebSocket-Version: 13\r\n"
                                 "Sec-WebSocket-Protocol: mqtt\r\n\r\n";

int websocket_read_response(struct websocket *socket, const uint8_t *bytes, size_t length)
{
    static const char status[] = "HTTP/1.1 101";
    static const char blank_line[] = "\r\n\r\n";
    for (size_t i = 0; i < length; i++, socket->response_length++) {
        char next = (char)bytes[i];
        if (socket->response_length < sizeof status - 1 && next != status[socket->response_length])
            return -1;
        socket->blank_line_matched =
            next == blank_line[socket->blank_line_matched] ? socket->blank_line_matched + 1 : 0;
        if (socket->blank_line_matched == sizeof blank_line - 1)
            return 1;
    }
    return 0;
}

size_t websocket_write_header(uint8_t *out, size_t length)
{
    static uint64_t mask_state;
    size_t size = 2;
    size_t length_bytes = 0;
    out[0] = FINAL_BINARY_FRAME;
    if (length < LENGTH_IN_2_BYTES) {
        out[1] = (uint8_t)(MASKED | length);
    } else {
        length_bytes = length <= UINT16_MAX ? 2 : 8;
        out[1] = MASKED | (length_bytes == 2 ? LENGTH_IN_2_BYTES : LENGTH_IN_8_BYTES);
    }
    while (length_bytes--)
        out[size++] = (uint8_t)((uint64_t)length >> (8 * length_bytes));
    uint64_t mask = next_random(&mask_state);
    memcpy(out + size, &mask, MASK_BYTES);
    return size + MASK_BYTES;
}

void websocket_mask(uint8_t *content, size_t length)
{
    uint8_t mask[MASK_BYTES];
    memcpy(mask, content - MASK_BYTES, MASK_BYTES);
    for (size_t i = 0; i < length; i++)
        content[i] ^= mask[i % MASK_BYTES];
}

static void take_header_byte(struct websocket *socket, uint8_t byte)
{
    socket->header[socket->header_length++] = byte;
    if (socket->header_length < 2)
        return;
    uint64_t length = socket->header[1] & (MASKED - 1);
    size_t length_bytes = 0;
    if (length >= LENGTH_IN_2_BYTES) {
        length_bytes = length == LENGTH_IN_2_BYTES ? 2 : 8;
        length = 0;
    }
    if (socket->header_length < 2 + length_bytes)
        return;
    for (size_t i = 0; i < length_bytes; i++)
        length = length << 8 | socket->header[2 + i];
    socket->frame_left_bytes = length;
    socket->is_data = !(socket->header[0] & CONTROL_OPCODE_BIT);
    socket->header_length = 0;
}

size_t websocket_unframe(struct websocket *socket, uint8_t *bytes, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length;) {
        if (!socket->frame_left_bytes) {
            take_header_byte(socket, bytes[at++]);
            continue;
        }
        size_t part = smaller(length - at, socket->frame_left_bytes);
        if (socket->is_data) {
            memmove(bytes + kept, bytes + at, part);
            kept += part;
        }
        socket->frame_left_bytes -= part;
        at += part;
    }
    return kept;
}
