#include "sim/values.h"

#include "base/units.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool parse_time(const char *text, double *value)
{
    duration_t duration;

    if (!parse_duration(text, &duration))
        return false;
    *value = to_seconds(duration);
    return true;
}

static bool parse_whole_seconds(const char *text, double *value)
{
    return parse_time(text, value) && *value == floor(*value);
}

static bool parse_threshold(const char *text, double *value)
{
    *value = 0;
    return strcasecmp(text, "auto") == 0 || (parse_time(text, value) && *value > 0);
}

static bool parse_bytes(const char *text, double *value)
{
    uint64_t bytes;

    if (!parse_size(text, &bytes))
        return false;
    *value = (double)bytes;
    return true;
}

/* Returns what follows the number and any spaces, or NULL if there is no number. */
static const char *leading_number(const char *text, double *value)
{
    char *end;

    *value = strtod(text, &end);
    return end != text && isfinite(*value) ? end + strspn(end, " ") : NULL;
}

static bool parse_rate(const char *text, double *value)
{
    static const char prefixes[] = "kKmMgG";
    const char *unit = leading_number(text, value);

    if (!unit)
        return false;
    const char *prefix = *unit ? strchr(prefixes, *unit) : NULL;
    if (prefix) {
        for (const char *step = prefixes; step <= prefix; step += 2)
            *value *= 1000;
        unit++;
    }
    /* "MBps" would be bytes, so "bps" alone keeps its case. */
    return strcasecmp(unit, "bit") == 0 || strcasecmp(unit, "bit/s") == 0 || strcmp(unit, "bps") == 0;
}

static bool parse_number(const char *text, double *value)
{
    const char *rest = leading_number(text, value);

    return rest && *rest == '\0';
}

static bool parse_share(const char *text, double *value)
{
    const char *rest = leading_number(text, value);

    if (!rest || strcmp(rest, "%") != 0)
        return parse_number(text, value);
    *value /= 100;
    return true;
}

static bool parse_count(const char *text, double *value)
{
    return parse_number(text, value) && *value == floor(*value);
}

static bool parse_switch(const char *text, double *value)
{
    static const char *const words[] = {"no", "yes", "off", "on", "false", "true", "0", "1"};

    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = (double)(i % 2);
            return true;
        }
    }
    return false;
}

const struct value_kind value_time = {parse_time, "a time such as 500ms or 2s", "_s", " s"};
const struct value_kind value_whole_seconds = {parse_whole_seconds, "a whole number of seconds", "_s", " s"};
const struct value_kind value_threshold = {parse_threshold, "auto or a time above 0 such as 500ms", "_s", " s"};
const struct value_kind value_size = {parse_bytes, "a size such as 250KB", "_bytes", " bytes"};
const struct value_kind value_rate = {parse_rate, "a rate such as 20Mbit", "_bit_s", " bit/s"};
const struct value_kind value_share = {parse_share, "a share such as 0.02 or 2%", "", ""};
const struct value_kind value_number = {parse_number, "a number", "", ""};
const struct value_kind value_count = {parse_count, "a whole number", "", ""};
const struct value_kind value_switch = {parse_switch, "yes or no", "", ""};
