#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Every whole number up to here is exact in a double: 8 PB, or 285 years. */
#define LARGEST_VALUE 9007199254740992.0

struct unit {
    uint64_t factor;
    const char *names[8]; /* the first is the one that we print */
};

/* Largest first. */
static const struct unit size_units[] = {
    {1024 * GIGABYTE, {"TB", "t", "TiB"}}, {GIGABYTE, {"GB", "g", "GiB"}},  {MEGABYTE, {"MB", "m", "MiB"}},
    {KILOBYTE, {"KB", "k", "KiB"}},        {1, {"B", "", "byte", "bytes"}}, {0, {NULL}},
};

static const struct unit time_units[] = {
    {86400 * SECOND, {"d", "day", "days"}},
    {3600 * SECOND, {"h", "hr", "hour", "hours"}},
    {60 * SECOND, {"m", "min", "mins", "minute", "minutes"}},
    {SECOND, {"s", "", "sec", "secs", "second", "seconds"}},
    {MILLISECOND, {"ms", "msec", "millisecond", "milliseconds"}},
    {1, {"us"}},
    {0, {NULL}},
};

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static uint64_t unit_factor(const struct unit *units, const char *name, size_t length)
{
    for (const struct unit *unit = units; unit->factor; unit++)
        for (const char *const *spelling = unit->names; *spelling; spelling++)
            if (strlen(*spelling) == length && strncasecmp(*spelling, name, length) == 0)
                return unit->factor;
    return 0;
}

static bool parse(const struct unit *units, const char *text, uint64_t *value)
{
    text = skip_spaces(text);
    char *end;
    double number = strtod(text, &end);
    /* strtod also takes signs, exponents, hexadecimal and "inf". */
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;

    const char *name = skip_spaces(end);
    size_t length = strcspn(name, " \t\r\n");
    uint64_t factor = unit_factor(units, name, length);
    if (!factor || *skip_spaces(name + length) || number * (double)factor > LARGEST_VALUE)
        return false;
    *value = (uint64_t)llround(number * (double)factor);
    return true;
}

static char *format(const struct unit *unit, char text[UNIT_TEXT_SIZE], uint64_t value)
{
    while (unit->factor > 1 && (value == 0 || value % unit->factor != 0))
        unit++;
    (void)snprintf(text, UNIT_TEXT_SIZE, "%" PRIu64 "%s", value / unit->factor, value ? unit->names[0] : "");
    return text;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    return parse(size_units, text, bytes);
}

bool parse_duration(const char *text, duration_t *duration)
{
    uint64_t value;
    if (!parse(time_units, text, &value))
        return false;
    *duration = (duration_t)value;
    return true;
}

char *format_size(char text[UNIT_TEXT_SIZE], uint64_t bytes)
{
    return format(size_units, text, bytes);
}

char *format_duration(char text[UNIT_TEXT_SIZE], duration_t duration)
{
    return format(time_units, text, (uint64_t)duration);
}
