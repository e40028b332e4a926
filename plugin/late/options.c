#include "late/options.h"

#include <stdio.h>
#include <strings.h>

static bool parse_limit(const struct option *option, const char *text, void *field)
{
    duration_t limit = 0;
    if (strcasecmp(text, "off") != 0 &&
        (!parse_duration(text, &limit) || (uint64_t)limit < option->least || (uint64_t)limit > option->most))
        return false;
    *(duration_t *)field = limit;
    return true;
}

static void format_limit(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    (void)option;
    if (*(const duration_t *)field)
        format_duration(text, *(const duration_t *)field);
    else
        snprintf(text, UNIT_TEXT_SIZE, "off");
}

static const struct option_type option_limit = {parse_limit,
                                                "off, or a time from 1ms to 365d, written like 500ms, 0.5s or 1m",
                                                .format = format_limit, .bytes = sizeof(duration_t)};

const struct option late_options[] = {
    {"late_after", &option_limit, 0, "off", MILLISECOND, 365 * DAY, .live = true},
    {.name = NULL},
};
