#include "transform/rules.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "program/exchange.h"

#define BLANKS " \t"

const char *direction_name(enum direction direction)
{
    return direction == DIRECTION_IN ? "in" : "out";
}

static char *next_word(char *word)
{
    word += strcspn(word, BLANKS);
    return word + strspn(word, BLANKS);
}

static void end_before(char *word)
{
    while (strchr(BLANKS, word[-1]))
        word--;
    *word = 0;
}

static bool is_direction(const char *word, enum direction direction)
{
    size_t bytes = strcspn(word, BLANKS);
    return bytes == strlen(direction_name(direction)) && strncasecmp(word, direction_name(direction), bytes) == 0;
}

/* The filter and the file may have spaces in them. */
static bool split(struct rule *rule)
{
    char *filter = next_word(rule->bridge), *direction = next_word(filter);
    while (*direction && !is_direction(direction, DIRECTION_IN) && !is_direction(direction, DIRECTION_OUT))
        direction = next_word(direction);
    char *file = next_word(direction);
    if (!*file)
        return false;
    rule->direction = is_direction(direction, DIRECTION_IN) ? DIRECTION_IN : DIRECTION_OUT;
    end_before(file + strlen(file));
    end_before(direction);
    end_before(filter);
    rule->filter = filter;
    rule->file = file;

    struct text_list checked = {0};
    bool valid = option_is_bare(rule->bridge) && option_is_bare(file) && option_filters.parse(NULL, filter, &checked);
    option_release_list(&checked);
    return valid;
}

/* A file that cannot be read is left for the module's check, which can say why. */
static bool parse(const struct option *option, const char *text, void *field)
{
    (void)option;
    struct rules *rules = field;
    struct rule rule = {.bridge = strdup(text + strspn(text, BLANKS))};
    bool valid = rule.bridge && rules->count < TRANSFORM_MOST_PROGRAMS && split(&rule);
    struct rule *longer = valid ? reallocarray(rules->items, rules->count + 1, sizeof(rule)) : NULL;
    if (!longer) {
        free(rule.bridge);
        return false;
    }
    const char *problem = source_read(&rule.source, rule.file);
    rule.unreadable = problem ? strdup(problem) : NULL;
    rules->items = longer;
    rules->items[rules->count++] = rule;
    return true;
}

static void release(void *field)
{
    struct rules *rules = field;
    for (size_t i = 0; i < rules->count; i++) {
        free(rules->items[i].bridge);
        free(rules->items[i].source.bytes);
        free(rules->items[i].unreadable);
    }
    free(rules->items);
    *rules = (struct rules){0};
}

static const struct option_type option_rules = {
    parse,
    "a bridge, a topic filter, in or out, and the file of a jq program, such as cloud sensors/# out "
    "/etc/mosquitto/model.jq, without quotes and on at most " LIMIT_TEXT(TRANSFORM_MOST_PROGRAMS) " lines",
    .release = release,
    .repeatable = true,
    .bytes = sizeof(struct rules),
    .reads_files = true,
};

const struct option transform_options[] = {
    {"transform", &option_rules, 0, .fallback = NULL},
    {.name = NULL},
};

struct rule *rules_find(const struct rules *rules, struct party party, enum direction direction, const char *topic)
{
    for (size_t i = 0; i < rules->count; i++) {
        struct rule *rule = &rules->items[i];
        if (rule->direction == direction &&
            (strcmp(rule->bridge, "*") == 0 ? party.is_bridge : strcmp(rule->bridge, party.name) == 0) &&
            (!topic || filter_matches(rule->filter, topic)))
            return rule;
    }
    return NULL;
}

const struct rule *rules_alike(const struct rules *rules, const struct rule *rule)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule *other = &rules->items[i];
        if (other->direction == rule->direction && strcmp(other->bridge, rule->bridge) == 0 &&
            strcmp(other->filter, rule->filter) == 0)
            return other;
    }
    return NULL;
}

void rules_inherit(struct rules *rules, const struct rules *old)
{
    for (size_t i = 0; i < rules->count; i++) {
        struct rule *rule = &rules->items[i];
        const struct rule *before = rules_alike(old, rule);
        if (before) {
            rule->counters = before->counters;
            rule->logged_failures = before->logged_failures;
        }
    }
}

struct transform_figures rule_figures(const struct rule *rule)
{
    return (struct transform_figures){rule->bridge, rule->filter, direction_name(rule->direction), rule->file,
                                      .counters = rule->counters};
}
