#include "control/options.h"

static bool parse_user(const struct option *option, const char *text, void *field)
{
    (void)option;
    return option_is_bare(text) && option_append_text(text, field);
}

static const struct option_type option_users = {parse_user, "one user name with no quotes (repeat the option for more)",
                                                .release = option_release_list, .repeatable = true,
                                                .bytes = sizeof(struct text_list)};

const struct option control_options[] = {
    {"control_user", &option_users, .fallback = NULL},
    {.name = NULL},
};
