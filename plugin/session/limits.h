/* The limits that Mosquitto sets on one session's queue. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* 0 means no limit, as in mosquitto.conf. */
struct session_limits {
    uint64_t queued_messages;
    uint64_t queued_bytes;
    uint64_t window_messages;
    uint64_t window_bytes;
    uint64_t socket_bytes; /* the most that the kernel would buffer for stock */
    bool online;
    bool window_is_unset; /* so `window_messages` is only the number of packet ids */
};
