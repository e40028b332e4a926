#include "memory/options.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/budget.h"

#define AT(member) offsetof(struct memory_options, member)
#define LARGEST_STORE (3072 * GIGABYTE)

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool parse_folder(const struct option *option, const char *text, void *field)
{
    (void)option;
    char parent[PATH_MAX];
    if (!option_is_bare(text) || snprintf(parent, sizeof parent, "%s", text) >= (int)sizeof parent)
        return false;
    return (is_folder(text) || (errno == ENOENT && access(text, F_OK) != 0 && is_folder(dirname(parent)))) &&
           option_store_text(text, field);
}

static const struct option_type option_folder = {parse_folder, "a folder, or a new name inside one, with no quotes",
                                                 .release = option_release_text};

/* The journal chooses where it lies by whether there is a spool. */
static bool keeps_spool_on_or_off(const void *limit, const void *wanted)
{
    return (*(const uint64_t *)limit == 0) == (*(const uint64_t *)wanted == 0);
}

static const char *const overflow_names[] = {[OVERFLOW_PAUSE] = "pause", [OVERFLOW_DROP] = "drop", NULL};

const struct option memory_options[] = {
    {"memory_budget", &option_size, AT(budget_bytes), "auto", SMALLEST_BUDGET_BYTES, LARGEST_STORE, .takes_auto = true},
    {"spool_dir", &option_folder, AT(spool_dir), .restart = true},
    {"spool_limit", &option_size, AT(spool_limit_bytes), "auto", 0, LARGEST_STORE, .takes_auto = true,
     .automatic = SPOOL_LIMIT_AUTO, .can_change = keeps_spool_on_or_off},
    {"overflow", &option_word, AT(overflow), "pause", .words = overflow_names, .live = true},
    {.name = NULL},
};
