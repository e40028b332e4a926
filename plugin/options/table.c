#include "options/table.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

void options_add_table(struct options *options, const struct option *table, void *values)
{
    for (; table->name; table++) {
        assert(options->count < MOST_OPTIONS);
        options->fields[options->count++] = (struct option_field){table, .value = (char *)values + table->offset};
    }
}

struct option_field *options_find(struct options *options, const char *name, const char *value,
                                  char error[OPTION_ERROR_SIZE])
{
    for (size_t i = 0; i < options->count; i++)
        if (strcasecmp(options->fields[i].option->name, name) == 0)
            return &options->fields[i];
    int used =
        snprintf(error, OPTION_ERROR_SIZE, "Unknown option \"%.60s\" (value \"%.60s\"). The options are", name, value);
    for (size_t i = 0; i < options->count && used < OPTION_ERROR_SIZE; i++)
        used += snprintf(error + used, (size_t)(OPTION_ERROR_SIZE - used), " %s%s", options->fields[i].option->name,
                         i + 1 < options->count ? "," : ".");
    return NULL;
}

const char *option_shown(const struct option *option, const char *value)
{
    return option->secret ? "(hidden)" : value;
}

bool option_set(const struct option *option, void *field, const char *value, char error[OPTION_ERROR_SIZE])
{
    if (option->type->parse(option, value, field))
        return true;
    char allowed[OPTION_ALLOWED_SIZE];
    if (option->type->describe)
        option->type->describe(option, allowed);
    snprintf(error, OPTION_ERROR_SIZE, "Invalid value \"%.200s\" for option %s: it must be %s.",
             option_shown(option, value), option->name, option->type->describe ? allowed : option->type->allowed);
    return false;
}

char *option_get(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE])
{
    option->type->format(option, field, text);
    return text;
}

static bool set_default(const struct option_field *field, char error[OPTION_ERROR_SIZE])
{
    const struct option *option = field->option;
    for (const char *const *word = option->words; option->type->repeatable && word && *word; word++)
        if (!option_set(option, field->value, *word, error))
            return false;
    return !option->fallback || option_set(option, field->value, option->fallback, error);
}

bool options_give(struct options *options, const struct option_line *line, char error[OPTION_ERROR_SIZE])
{
    struct option_field *field = options_find(options, line->key, line->value, error);
    if (!field || !option_set(field->option, field->value, line->value, error))
        return false;
    if (!option_append_text(line->value, &field->given)) {
        snprintf(error, OPTION_ERROR_SIZE, "Out of memory.");
        return false;
    }
    const char *first = field->given.items[0];
    if (field->option->type->repeatable || strcmp(first, line->value) == 0)
        return true;
    snprintf(error, OPTION_ERROR_SIZE, "Option %s is set twice, to \"%.200s\" and to \"%.200s\".", field->option->name,
             option_shown(field->option, first), option_shown(field->option, line->value));
    return false;
}

bool options_load(struct options *options, const struct option_line *given, size_t count, char error[OPTION_ERROR_SIZE])
{
    bool valid = true;
    for (size_t i = 0; valid && i < options->count; i++)
        valid = set_default(&options->fields[i], error);
    for (size_t i = 0; valid && i < count; i++)
        valid = options_give(options, &given[i], error);
    return valid;
}

bool options_find_slip(struct options *options, const struct option_line *line, char warning[OPTION_ERROR_SIZE])
{
    const struct option *option = options_find(options, line->key, line->value, warning)->option;
    char hint[OPTION_HINT_SIZE];
    if (!option->type->slip || !option->type->slip(option, line->value, hint))
        return false;
    snprintf(warning, OPTION_ERROR_SIZE, "Warning: The value \"%.200s\" of option %s %s", line->value, option->name,
             hint);
    return true;
}

void options_free(struct options *options)
{
    for (size_t i = 0; i < options->count; i++) {
        if (options->fields[i].option->type->release)
            options->fields[i].option->type->release(options->fields[i].value);
        option_release_list(&options->fields[i].given);
    }
    options->count = 0;
}

bool option_reloads(const struct option *option)
{
    return option->type->bytes > 0 && !option->restart;
}

static bool same_lines(const struct text_list *one, const struct text_list *other)
{
    for (size_t i = 0; i < one->count && i < other->count; i++)
        if (strcmp(one->items[i], other->items[i]) != 0)
            return false;
    return one->count == other->count;
}

static const char *line_or_default(const struct option_field *field)
{
    return field->given.count ? field->given.items[0] : field->option->fallback;
}

/* A line that spells out the default, as `mosquitto_ctrl lanes config` prints it, is as good as none. */
static bool same_value(const struct option_field *one, const struct option_field *other)
{
    return one->option->fallback && strcmp(line_or_default(one), line_or_default(other)) == 0;
}

static void trade_bytes(void *one, void *other, size_t bytes)
{
    for (unsigned char *left = one, *right = other; bytes-- > 0; left++, right++) {
        unsigned char kept = *left;
        *left = *right;
        *right = kept;
    }
}

enum option_change option_trade(struct option_field *field, struct option_field *wanted)
{
    const struct option *option = field->option;
    bool can = option_reloads(option) && (!option->can_change || option->can_change(field->value, wanted->value));
    bool same = same_lines(&field->given, &wanted->given) || (!can && same_value(field, wanted));
    field->changed = can && (!same || option->type->reads_files);
    if (field->changed) {
        trade_bytes(field->value, wanted->value, option->type->bytes);
        trade_bytes(&field->given, &wanted->given, sizeof field->given);
        field->commanded = false;
    }
    return same ? OPTION_SAME : can ? OPTION_CHANGED : OPTION_NEEDS_RESTART;
}

bool options_changed(const struct options *options, const void *value)
{
    for (size_t i = 0; i < options->count; i++)
        if (options->fields[i].value == value)
            return options->fields[i].changed;
    return false;
}
