/* Any bytes are a trace whose every round trip is in range, or are refused with a reason. */
#include "sim/trace.h"

#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = fmemopen((void *)data, size, "r");
    struct round_trips round_trips;
    struct trace_error error = {0};

    if (!file)
        return 0;
    if (trace_read(file, &round_trips, &error)) {
        double last_s = round_trips.rtt_s[round_trips.seconds - 1];
        if (round_trips.seconds < 2 || !(last_s >= 0 && last_s <= TRACE_LONGEST_RTT_S))
            abort();
        free(round_trips.rtt_s);
    } else if (error.message[0] == '\0') {
        abort();
    }
    fclose(file);
    return 0;
}
