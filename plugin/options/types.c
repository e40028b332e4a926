#include "options/types.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "options/slips.h"

static char *format_amount(const struct option *option, char text[UNIT_TEXT_SIZE], uint64_t value)
{
    return option->type == &option_time ? format_duration(text, (duration_t)value) : format_size(text, value);
}

static bool parse_amount(const struct option *option, const char *text, void *field)
{
    uint64_t value = option->automatic;
    if (!option->takes_auto || strcasecmp(text, "auto") != 0) {
        bool parsed =
            option->type == &option_time ? parse_duration(text, (duration_t *)&value) : parse_size(text, &value);
        if (!parsed || value < option->least || value > option->most)
            return false;
    }
    *(uint64_t *)field = value;
    return true;
}

static void describe_amount(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    char least[UNIT_TEXT_SIZE], most[UNIT_TEXT_SIZE];
    bool is_time = option->type == &option_time;
    snprintf(allowed, OPTION_ALLOWED_SIZE, "%sa %s from %s to %s, written like %s",
             option->takes_auto ? "auto, or " : "", is_time ? "time" : "size",
             format_amount(option, least, option->least), format_amount(option, most, option->most),
             is_time ? "500ms, 0.5s or 1m" : "10240, 10KB or 1.5MB");
}

static void show_amount(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    if (option->takes_auto && *(const uint64_t *)field == option->automatic)
        snprintf(text, UNIT_TEXT_SIZE, "auto");
    else
        format_amount(option, text, *(const uint64_t *)field);
}

const struct option_type option_size = {parse_amount, .describe = describe_amount, .format = show_amount,
                                        .slip = amount_slip, .bytes = sizeof(uint64_t)};
const struct option_type option_time = {parse_amount, .describe = describe_amount, .format = show_amount,
                                        .slip = amount_slip, .bytes = sizeof(duration_t)};

static bool parse_word(const struct option *option, const char *text, void *field)
{
    unsigned index = 0;
    while (option->words[index] && strcasecmp(text, option->words[index]) != 0)
        index++;
    if (option->words[index])
        *(unsigned *)field = index;
    return option->words[index] != NULL;
}

static void describe_word(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    int used = 0;
    for (const char *const *word = option->words; *word && used < OPTION_ALLOWED_SIZE; word++)
        used += snprintf(allowed + used, (size_t)(OPTION_ALLOWED_SIZE - used), "%s%s", used ? " or " : "", *word);
}

static void show_word(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    snprintf(text, UNIT_TEXT_SIZE, "%s", option->words[*(const unsigned *)field]);
}

const struct option_type option_word = {parse_word, .describe = describe_word, .format = show_word,
                                        .bytes = sizeof(unsigned)};

bool option_is_bare(const char *text)
{
    return *text && !strchr("\"'", *text);
}

bool option_store_text(const char *text, void *field)
{
    char *copy = strdup(text);
    if (copy) {
        option_release_text(field);
        *(char **)field = copy;
    }
    return copy != NULL;
}

void option_release_text(void *field)
{
    free(*(char **)field);
    *(char **)field = NULL;
}

bool option_append_text(const char *text, void *field)
{
    struct text_list *list = field;
    char **longer = reallocarray(list->items, list->count + 1, sizeof *longer);
    if (!longer)
        return false;
    list->items = longer;
    longer[list->count] = strdup(text);
    if (!longer[list->count])
        return false;
    list->count++;
    return true;
}

void option_release_list(void *field)
{
    struct text_list *list = field;
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct text_list){0};
}
