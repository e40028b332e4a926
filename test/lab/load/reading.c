#include "reading.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIELDS 8
#define FIRST_TIME_MS INT64_C(1790000000000)
#define DEVICE_KEY "{\"device\":\"unit-"
#define SEQUENCE_KEY "\",\"seq\":"

static const struct field {
    const char *name;
    double level, noise;
    int decimals;
} kinds[][FIELDS] = {
    {{"temperature", 21, 3, 2},
     {"humidity", 48, 6, 1},
     {"pressure_hpa", 990, 4, 2},
     {"co2_ppm", 600, 120, 0},
     {"illuminance", 300, 80, 0},
     {"noise_db", 44, 9, 1},
     {"battery_v", 3.3, 0.04, 3},
     {"rssi", -72, 8, 0}},
    {{"voltage_l1", 225, 4, 1},
     {"current_l1", 12, 3, 2},
     {"active_power_w", 2700, 600, 1},
     {"reactive_var", 300, 90, 1},
     {"power_factor", 0.8, 0.05, 3},
     {"frequency_hz", 48, 0.06, 2},
     {"thd_percent", 3, 1, 1},
     {"rssi", -80, 8, 0}},
    {{"speed_rpm", 1450, 30, 0},
     {"flow_m3h", 37, 4, 2},
     {"inlet_bar", 1.8, 0.2, 3},
     {"outlet_bar", 6.1, 0.4, 3},
     {"vibration_mm_s", 2.4, 0.9, 2},
     {"bearing_temp_c", 58, 3, 1},
     {"motor_current_a", 17, 2, 2},
     {"rssi", -65, 8, 0}},
};

static double fraction(uint64_t *state)
{
    return (double)(next_random(state) >> 11) / (double)(UINT64_C(1) << 53);
}

size_t reading_write(char out[READING_MAX_BYTES], const struct stamp *stamp)
{
    uint64_t device = stamp->publisher, noise = (device + 1) << 32 | stamp->sequence;
    int64_t time_ms = FIRST_TIME_MS + (int64_t)stamp->sequence * 1000 + (int64_t)(next_random(&noise) % 1000);
    int length = snprintf(out, READING_MAX_BYTES, DEVICE_KEY "%04" PRIu32 SEQUENCE_KEY "%" PRIu32 ",\"ts\":%" PRId64,
                          stamp->publisher, stamp->sequence, time_ms);
    const struct field *fields = kinds[stamp->publisher % (sizeof kinds / sizeof *kinds)];
    for (const struct field *field = fields; field < fields + FIELDS; field++) {
        double value = field->level * (1 + fraction(&device) / 10) + field->noise * (2 * fraction(&noise) - 1);
        length += snprintf(out + length, (size_t)(READING_MAX_BYTES - length), ",\"%s\":%.*f", field->name,
                           field->decimals, value);
    }
    length +=
        snprintf(out + length, (size_t)(READING_MAX_BYTES - length), ",\"uptime_s\":%" PRIu64 ",\"status\":\"%s\"}",
                 next_random(&device) % 1000000 + stamp->sequence, next_random(&noise) % 10 ? "ok" : "warning");
    return (size_t)length;
}

bool reading_read(const uint8_t *bytes, size_t length, struct stamp *stamp)
{
    char text[READING_MAX_BYTES] = "", expected[READING_MAX_BYTES], *end;
    if (length >= sizeof text || length < strlen(DEVICE_KEY))
        return false;
    memcpy(text, bytes, length);
    stamp->publisher = (uint32_t)strtoul(text + strlen(DEVICE_KEY), &end, 10);
    if (strncmp(end, SEQUENCE_KEY, strlen(SEQUENCE_KEY)) != 0)
        return false;
    stamp->sequence = (uint32_t)strtoul(end + strlen(SEQUENCE_KEY), NULL, 10);
    return reading_write(expected, stamp) == length && memcmp(expected, text, length) == 0;
}
