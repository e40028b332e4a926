/* Any text is refused and changes nothing, or is a size or a time that survives being printed and parsed again. */
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

#define UNTOUCHED 12345

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    char printed[UNIT_TEXT_SIZE];
    if (!text)
        return 0;

    uint64_t bytes = UNTOUCHED, bytes_again;
    if (parse_size(text, &bytes) ? !parse_size(format_size(printed, bytes), &bytes_again) || bytes_again != bytes
                                 : bytes != UNTOUCHED)
        abort();

    duration_t duration = UNTOUCHED, duration_again;
    if (parse_duration(text, &duration)
            ? duration < 0 || !parse_duration(format_duration(printed, duration), &duration_again) ||
                  duration_again != duration
            : duration != UNTOUCHED)
        abort();
    free(text);
    return 0;
}
