/* What catch-up has done for devices, broker-wide. */
#pragma once

#include <stdint.h>

struct catchup_counters {
    /* Now */
    uint64_t devices_online;
    uint64_t devices_catching_up;
    uint64_t records_left;  /* That online devices have and the broker has not published */
    uint64_t waiting_bytes; /* Of batches received and not yet unpacked */

    /* Since the start */
    uint64_t records_recovered;
    uint64_t records_live;
    uint64_t records_doubled; /* Received again, and not published again */
    uint64_t records_denied;
    uint64_t records_missing; /* That a device no longer had */
    uint64_t batches_refused;
    uint64_t subscribers_passed_over;
};
