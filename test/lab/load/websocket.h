/* The client's half of RFC 6455's framing. */
#pragma once

#include "support.h"

#define WEBSOCKET_HEADER_MAX_BYTES 14

extern const char websocket_request[];

struct websocket {
    uint8_t header[WEBSOCKET_HEADER_MAX_BYTES];
    size_t header_length;
    uint64_t frame_left_bytes;
    bool is_data;
    size_t response_length;
    size_t blank_line_matched;
};

/* Takes bytes of the HTTP response. Returns 1 at its end, 0 for more, -1 if the upgrade was refused. */
int websocket_read_response(struct websocket *socket, const uint8_t *bytes, size_t length);

/* Writes the header of a binary frame and returns its size. Its last four bytes are the mask. */
size_t websocket_write_header(uint8_t *out, size_t length);

/* Masks a frame's content, which directly follows its header. */
void websocket_mask(uint8_t *content, size_t length);

/* Strips the framing in place, and returns how many bytes of data remain. */
size_t websocket_unframe(struct websocket *socket, uint8_t *bytes, size_t length);
