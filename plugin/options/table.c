#include "options/table.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

void options_add_table(struct options *options, const struct option *table, void *values)
{
    for (; table->name; table++) {
        assert(options->count < MOST_OPTIONS);
        options->fields[options->count++] = (struct option_field){table, (char *)values + table->offset, 0};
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

static bool set_given(struct options *options, const struct option_line *given, size_t index,
                      char error[OPTION_ERROR_SIZE])
{
    const char *value = given[index].value;
    struct option_field *field = options_find(options, given[index].key, value, error);
    if (!field || !option_set(field->option, field->value, value, error))
        return false;
    if (!field->first_given)
        field->first_given = index + 1;
    const char *first = given[field->first_given - 1].value;
    if (field->option->type->repeatable || strcmp(first, value) == 0)
        return true;
    snprintf(error, OPTION_ERROR_SIZE, "Option %s is set twice, to \"%.200s\" and to \"%.200s\".", field->option->name,
             option_shown(field->option, first), option_shown(field->option, value));
    return false;
}

bool options_load(struct options *options, const struct option_line *given, size_t count, char error[OPTION_ERROR_SIZE])
{
    bool valid = true;
    for (size_t i = 0; valid && i < options->count; i++)
        valid = set_default(&options->fields[i], error);
    for (size_t i = 0; valid && i < count; i++)
        valid = set_given(options, given, i, error);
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
    for (size_t i = 0; i < options->count; i++)
        if (options->fields[i].option->type->release)
            options->fields[i].option->type->release(options->fields[i].value);
    options->count = 0;
}
