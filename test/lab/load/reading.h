/* Payloads that compress as telemetry does: JSON readings of about 230 bytes from three kinds of device. Each value is
 * the device's own level plus noise. A publisher and a sequence number decide every byte, so a receiver can check. */
#pragma once

#include "payload.h"

enum {
    READING_MAX_BYTES = 400
};

/* Returns its length. */
size_t reading_write(char out[READING_MAX_BYTES], const struct stamp *stamp);

/* Fills in the stamp's publisher and sequence number, if the bytes are exactly that reading. */
bool reading_read(const uint8_t *bytes, size_t length, struct stamp *stamp);
