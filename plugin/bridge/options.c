#include "bridge/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const switches[] = {"off", "on", NULL};
static const char *const compressions[] = {"auto", "off", NULL};

/* A client id may hold spaces, so the switch is the last word. */
static bool parse_offer(const struct option *option, const char *text, void *field)
{
    (void)option;
    size_t end = strlen(text);
    while (end > 0 && !strchr(" \t", text[end - 1]))
        end--;
    bool on = strcasecmp(text + end, "on") == 0, off = strcasecmp(text + end, "off") == 0;
    while (end > 0 && strchr(" \t", text[end - 1]))
        end--;
    char *line = NULL;
    if (end == 0 || !(on || off) || !option_is_bare(text) ||
        asprintf(&line, "%.*s %s", (int)end, text, switches[on]) < 0)
        return false;
    bool stored = option_append_text(line, field);
    free(line);
    return stored;
}

static const struct option_type option_offer = {parse_offer, "a bridge's name or *, and then on or off",
                                                .release = option_release_list, .repeatable = true,
                                                .bytes = sizeof(struct text_list)};

const struct option bridge_options[] = {
    {"bridge_batch_size", &option_size, 0, "auto", .least = 64, .most = MEGABYTE, .live = true, .takes_auto = true},
    {"bridge_compression", &option_word, offsetof(struct bridge_options, compression), "auto", .words = compressions},
    {"bridge_offer", &option_offer, offsetof(struct bridge_options, offers), .fallback = NULL},
    {"bridge_hand_back", &option_word, offsetof(struct bridge_options, hand_back), "off", .words = switches},
    {.name = NULL},
};
