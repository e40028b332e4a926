/* What is reported about QUIC listeners. */
#pragma once

#include <stdint.h>

struct transport_figures {
    uint64_t connections, handshaking;
    uint64_t failed_handshakes, retries, refusals;
    uint64_t memory_bytes; /* Of dialled connections too */
};
