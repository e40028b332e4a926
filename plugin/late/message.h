/* A message that waited longer than late_after. */
#pragma once

#include <stdint.h>

#include "base/names.h"
#include "base/time.h"
#include "late/delay.h"

/* How many of the latest the status page shows. */
#define LATE_ROWS 20
/* A shorter delay is not mentioned. */
#define SHORTEST_DELAY_SECONDS 0.0005

struct late_message {
    char client[SHOWN_NAME_SIZE], topic[SHOWN_NAME_SIZE];
    bool is_bridge;
    uint64_t serial; /* Counts all late messages */
    uint64_t bytes;
    instant_t at;
    duration_t wait;
    double seconds[DELAY_COUNT];
};
