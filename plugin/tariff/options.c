#include "tariff/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define VALUE_MAX_BYTES 64
#define RATE_MIN_BYTES_PER_S 125
#define RATE_MAX_BYTES_PER_S 125e8
#define QUOTA_MIN_BYTES (10 * KILOBYTE)

/* Each fills in its part of the terms, if the text is valid. */
typedef bool value_parser(const char *text, struct tariff_terms *terms);

/* Copies it without its spaces. A number is never written with one inside. */
static bool squeeze(const char *text, char squeezed[VALUE_MAX_BYTES])
{
    const char *after_number = text + strspn(text, "0123456789.");
    size_t length = 0;
    if (strpbrk(after_number, "0123456789"))
        return false;
    for (; *text && length < VALUE_MAX_BYTES - 1; text++)
        if (!strchr(SPACES, *text))
            squeezed[length++] = *text;
    squeezed[length] = 0;
    return !*text;
}

static bool cut_ending(char *text, const char *ending)
{
    size_t length = strlen(text), cut = strlen(ending);
    bool ends = length > cut && strcasecmp(text + length - cut, ending) == 0;
    if (ends)
        text[length - cut] = 0;
    return ends;
}

/* Bits go by thousands, as carriers count them. */
static double parse_bit_rate(char *number)
{
    double factor = cut_ending(number, "k") ? 1e3 : cut_ending(number, "m") ? 1e6 : cut_ending(number, "g") ? 1e9 : 1;
    char *end;
    double value = strtod(number, &end);
    return *end || end != number + strspn(number, "0123456789.") ? 0 : value * factor / 8;
}

static bool parse_rate(const char *text, struct tariff_terms *terms)
{
    char value[VALUE_MAX_BYTES];
    uint64_t bytes;
    double rate = 0;
    if (!squeeze(text, value))
        return false;
    if (strcasecmp(value, "none") == 0) {
        terms->bytes_per_s = 0;
        return true;
    }
    /* "kb/s" and "MBps" are written for bits and for bytes alike, so they are refused. */
    bool is_unclear = strstr(value, "Bps") || strstr(value, "b/s");
    bool per_second = cut_ending(value, "/s");
    if (cut_ending(value, "bit") || cut_ending(value, "bits") || (!per_second && cut_ending(value, "bps")))
        rate = parse_bit_rate(value);
    else if (per_second && parse_size(value, &bytes))
        rate = (double)bytes;
    if (is_unclear || rate < RATE_MIN_BYTES_PER_S || rate > RATE_MAX_BYTES_PER_S)
        return false;
    terms->bytes_per_s = rate;
    return true;
}

static bool parse_quota(const char *text, struct tariff_terms *terms)
{
    char value[VALUE_MAX_BYTES];
    struct quota_limit limit = {0};
    if (!squeeze(text, value))
        return false;
    if (strcasecmp(value, "none") != 0) {
        limit.span = cut_ending(value, "/month") ? QUOTA_MONTH : QUOTA_DAY;
        if ((limit.span == QUOTA_DAY && !cut_ending(value, "/day")) || !parse_size(value, &limit.bytes) ||
            limit.bytes < QUOTA_MIN_BYTES)
            return false;
    }
    terms->quota = limit;
    return true;
}

/* A client id may have spaces, so the value is the longest ending that is one. Returns the name's length, or 0. */
static size_t parse_line(const char *line, value_parser *parse, struct tariff_terms *terms)
{
    for (size_t end = strcspn(line, SPACES); line[end]; end += strcspn(line + end, SPACES)) {
        size_t name_bytes = end;
        end += strspn(line + end, SPACES);
        if (parse(line + end, terms))
            return name_bytes;
    }
    return 0;
}

size_t tariff_name_bytes(const char *line)
{
    size_t bytes = parse_line(line, parse_rate, &(struct tariff_terms){0});
    return bytes ? bytes : parse_line(line, parse_quota, &(struct tariff_terms){0});
}

bool tariff_line_names(const char *line, const char *name)
{
    return strncmp(line, name, strlen(name)) == 0 && tariff_name_bytes(line) == strlen(name);
}

static bool add_line(const char *text, value_parser *parse, void *field)
{
    return option_is_bare(text) && parse_line(text, parse, &(struct tariff_terms){0}) &&
           option_append_text(text, field);
}

static bool add_rate(const struct option *option, const char *text, void *field)
{
    (void)option;
    return add_line(text, parse_rate, field);
}

static bool add_quota(const struct option *option, const char *text, void *field)
{
    (void)option;
    return add_line(text, parse_quota, field);
}

static const struct option_type option_rates = {
    add_rate, "a bridge's name or *, and then none or a rate of at least 1kbit, written like 256kbit, 2Mbit or 32KB/s",
    .release = option_release_list, .repeatable = true, .bytes = sizeof(struct text_list)};

static const struct option_type option_quotas = {
    add_quota, "a bridge's name or *, and then none or a size of at least 10KB, written like 50MB/day or 1GB/month",
    .release = option_release_list, .repeatable = true, .bytes = sizeof(struct text_list)};

const struct option tariff_options[] = {
    {"bridge_rate", &option_rates, .offset = offsetof(struct tariff_options, rates)},
    {"bridge_quota", &option_quotas, .offset = offsetof(struct tariff_options, quotas)},
    {.name = NULL},
};

static void apply_lines(const struct text_list *lines, const char *name, value_parser *parse,
                        struct tariff_terms *terms)
{
    for (size_t i = 0; i < lines->count; i++)
        if (tariff_line_names(lines->items[i], name))
            parse_line(lines->items[i], parse, terms);
}

struct tariff_terms tariff_terms_for(const struct tariff_options *options, const char *name, bool is_bridge)
{
    struct tariff_terms terms = {0};
    if (is_bridge) {
        apply_lines(&options->rates, "*", parse_rate, &terms);
        apply_lines(&options->quotas, "*", parse_quota, &terms);
    }
    apply_lines(&options->rates, name, parse_rate, &terms);
    apply_lines(&options->quotas, name, parse_quota, &terms);
    return terms;
}
