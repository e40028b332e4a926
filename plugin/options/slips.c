#include "options/slips.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ",;| \t"
#define BRACKETS "[]{}()\"'"
/* A bare number this many times off the option's usual value has probably lost its unit. */
#define FAR_OFF 200.0
/* Whoever writes more digits than this is counting in bytes or seconds on purpose. */
#define MOST_DIGITS 5

/* Without the brackets and quotes of a list, or the sign of an assignment. */
static int next_item(const char **text)
{
    *text += strspn(*text, SEPARATORS BRACKETS "=");
    return (int)strcspn(*text, SEPARATORS BRACKETS);
}

static bool list_slip(const struct option *option, const char *text, char hint[OPTION_HINT_SIZE])
{
    if (!strpbrk(text, SEPARATORS) && !strchr("[{=", *text))
        return false;
    int used = snprintf(hint, OPTION_HINT_SIZE, "is one filter, punctuation and spaces included. Did you mean");
    int count = 0;
    for (int length; (length = next_item(&text)) > 0 && used < OPTION_HINT_SIZE; text += length)
        used += snprintf(hint + used, (size_t)(OPTION_HINT_SIZE - used), "%s \"plugin_opt_%s %.*s\"",
                         count++ ? " and" : "", option->name, length, text);
    if (used < OPTION_HINT_SIZE)
        snprintf(hint + used, (size_t)(OPTION_HINT_SIZE - used), count > 1 ? ", each on its own line?" : "?");
    return count > 0;
}

/* The wildcards of shells, regular expressions and other brokers, and the patterns of an ACL file. */
static bool is_foreign_wildcard(const char *level, size_t length)
{
    return memchr(level, '*', length) || (length == 1 && strchr(">?%", *level)) ||
           (length == 2 && level[0] == '%' && strchr("cu", level[1]));
}

static bool wildcard_slip(const char *text, char hint[OPTION_HINT_SIZE])
{
    bool found = false;
    int used =
        snprintf(hint, OPTION_HINT_SIZE, "is matched literally, since only + and # are wildcards. Did you mean \"");
    for (const char *level = text; level && used < OPTION_HINT_SIZE;) {
        size_t length = strcspn(level, "/");
        bool is_last = !level[length], foreign = is_foreign_wildcard(level, length) || (is_last && length == 0);
        const char *wildcard = is_last ? "#" : "+";
        used += snprintf(hint + used, (size_t)(OPTION_HINT_SIZE - used), "%.*s%s", foreign ? 1 : (int)length,
                         foreign ? wildcard : level, is_last ? "\"?" : "/");
        found |= foreign;
        level = is_last ? NULL : level + length + 1;
    }
    return found;
}

static bool share_slip(const char *text, char hint[OPTION_HINT_SIZE])
{
    const char *filter = strncmp(text, "$share/", strlen("$share/")) == 0 ? strchr(strchr(text, '/') + 1, '/') : NULL;
    if (filter)
        snprintf(hint, OPTION_HINT_SIZE, "names a shared subscription, which no topic does. Did you mean \"%s\"?",
                 filter + 1);
    return filter != NULL;
}

bool filter_slip(const struct option *option, const char *text, char hint[OPTION_HINT_SIZE])
{
    return list_slip(option, text, hint) || share_slip(text, hint) || wildcard_slip(text, hint);
}

static double amount_of(const struct option *option, const char *text)
{
    uint64_t value = 0;
    if (option->type == &option_time)
        parse_duration(text, (duration_t *)&value);
    else
        parse_size(text, &value);
    return (double)value;
}

/* Its default, or for `auto` the middle of what such an option is given. */
static double usual_amount(const struct option *option)
{
    double fallback = option->fallback ? amount_of(option, option->fallback) : 0;
    if (fallback > 0)
        return fallback;
    return option->type == &option_time ? SECOND : option->most >= GIGABYTE ? 256 * MEGABYTE : KILOBYTE;
}

static double times_off(const struct option *option, const char *text)
{
    return exp(fabs(log(amount_of(option, text) / usual_amount(option))));
}

bool amount_slip(const struct option *option, const char *text, char hint[OPTION_HINT_SIZE])
{
    static const char *const size_units[] = {"KB", "MB", "GB", NULL}, *const time_units[] = {"ms", "m", "h", "d", NULL};
    size_t digits = strspn(text, "0123456789.");
    if (text[digits] || digits > MOST_DIGITS || amount_of(option, text) == 0 || times_off(option, text) < FAR_OFF)
        return false;
    bool is_time = option->type == &option_time, found = false;
    double least_off = FAR_OFF;
    for (const char *const *unit = is_time ? time_units : size_units; *unit; unit++) {
        char meant[UNIT_TEXT_SIZE];
        snprintf(meant, sizeof meant, "%.*s%s", MOST_DIGITS, text, *unit);
        if (times_off(option, meant) < least_off) {
            least_off = times_off(option, meant);
            snprintf(hint, OPTION_HINT_SIZE, "has no unit, so it is in %s. Did you mean \"%s\"?",
                     is_time ? "seconds" : "bytes", meant);
            found = true;
        }
    }
    return found;
}
