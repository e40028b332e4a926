#include "broker/memory_options.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const overflow_names[] = {[OVERFLOW_PAUSE] = "pause", [OVERFLOW_DROP] = "drop"};

static bool parse_overflow(const struct option *option, const char *text, void *field)
{
    (void)option;
    for (enum overflow overflow = OVERFLOW_PAUSE; overflow <= OVERFLOW_DROP; overflow++) {
        if (strcasecmp(text, overflow_names[overflow]) == 0) {
            *(enum overflow *)field = overflow;
            return true;
        }
    }
    return false;
}

static void describe_overflow(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE, "pause or drop");
}

static void format_overflow(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    (void)option;
    (void)snprintf(text, UNIT_TEXT_SIZE, "%s", overflow_names[*(const enum overflow *)field]);
}

const struct option_type option_overflow = {parse_overflow, describe_overflow, .format = format_overflow};

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool parse_folder(const struct option *option, const char *text, void *field)
{
    (void)option;
    char parent[PATH_MAX];
    if (!*text || strchr("\"'", *text) || snprintf(parent, sizeof parent, "%s", text) >= (int)sizeof parent)
        return false;
    return (is_folder(text) || (errno == ENOENT && access(text, F_OK) != 0 && is_folder(dirname(parent)))) &&
           option_store_text(text, field);
}

static void describe_folder(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    (void)snprintf(allowed, OPTION_ALLOWED_SIZE, "a folder, or a new name inside one, with no quotes");
}

const struct option_type option_folder = {parse_folder, describe_folder, .release = option_release_text};

static bool parse_spool_limit(const struct option *option, const char *text, void *field)
{
    if (strcasecmp(text, "auto") != 0)
        return option_size.parse(option, text, field);
    *(uint64_t *)field = SPOOL_LIMIT_AUTO;
    return true;
}

static void describe_spool_limit(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    option_size.describe(option, allowed);
}

const struct option_type option_spool_limit = {parse_spool_limit, describe_spool_limit, .repeatable = false};
