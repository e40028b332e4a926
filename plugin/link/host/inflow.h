/* Signs of life from a client that the broker may not be reading. The kernel still sees what it sends. */
#pragma once

#include <stdbool.h>

#include "base/time.h"

/* All zero for a new connection. */
struct inflow {
    uint64_t received_bytes;
    uint32_t segments;
    instant_t knocked_at; /* when a segment last came with no new data; 0 if none has since the last data */
};

/* For how long the client has sent nothing although it could have, or NEVER if that cannot be told. Call it about
 * once a second while the client is not read from. */
duration_t inflow_silence(struct inflow *inflow, int fd, instant_t now);
