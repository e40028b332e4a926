#include "base/names.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <wctype.h>
#include <xxhash.h>

static bool continues(char byte)
{
    return (byte & 0xC0) == 0x80;
}

size_t utf8_prefix_bytes(const char *text, size_t max_bytes)
{
    size_t bytes = strnlen(text, max_bytes);

    while (bytes > 0 && continues(text[bytes]))
        bytes--;
    return bytes;
}

char *name_show(char shown[static SHOWN_NAME_SIZE], const char *name)
{
    size_t bytes = strlen(name);
    if (bytes <= NAME_MAX_BYTES)
        return memcpy(shown, name, bytes + 1);
    const char *tail = name + bytes - NAME_MAX_BYTES / 2;
    while (continues(*tail))
        tail++;
    snprintf(shown, SHOWN_NAME_SIZE, "%.*s\u2026%.*s#%016" PRIx64, (int)utf8_prefix_bytes(name, NAME_MAX_BYTES / 2),
             name, NAME_MAX_BYTES / 2, tail, (uint64_t)XXH3_64bits(name, bytes));
    return shown;
}

/* The process's own locale is Mosquitto's, and knows only ASCII. If this one is missing too, so does the search. */
static locale_t unicode;

static void open_locale(void)
{
    unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

__attribute__((destructor)) static void close_locale(void)
{
    if (unicode)
        freelocale(unicode);
}

/* Moves past one character. By way of its capital, so that both forms of a Greek sigma are one. */
static wint_t next_folded(const char **text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    wint_t point = (unsigned char)*(*text)++;
    if (point < 0x80)
        return (wint_t)tolower((int)point);
    point &= point >= 0xF0 ? 0x07 : point >= 0xE0 ? 0x0F : 0x1F;
    for (int more = 0; more < 3 && continues(**text); more++)
        point = point << 6 | (wint_t)(*(*text)++ & 0x3F);
    pthread_once(&once, open_locale);
    return unicode ? towlower_l(towupper_l(point, unicode), unicode) : point;
}

static bool starts_with(const char *text, const char *part)
{
    while (*part)
        if (!*text || next_folded(&text) != next_folded(&part))
            return false;
    return true;
}

bool name_contains(const char *text, const char *part)
{
    while (!starts_with(text, part)) {
        if (!*text)
            return false;
        next_folded(&text);
    }
    return true;
}
