/* CSV as people and spreadsheets write it: a column of round trips, and perhaps one of times. */
#include "sim/trace_reader.h"

#include "sim/text.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#define MOST_COLUMNS 256
#define NO_COLUMN (-1)
#define DAY_S 86400.0
/* A link whose every round trip is above this many seconds is less likely than a column of milliseconds. */
#define IMPLAUSIBLE_RTT_S 5

struct cells {
    char *text[MOST_COLUMNS];
    int count;
};

struct column {
    int index;
    double unit_s; /* 0 if the header names none */
};

struct table {
    char separator;
    int width;
    struct column time, rtt;
    bool rtt_unit_seen;
    double previous_clock_s, days_s;
};

/* The first of these outside quotes separates. The comma is late, because it may be a decimal point. */
static char find_separator(const char *line)
{
    for (const char *separator = "\t;|,"; *separator; separator++) {
        bool quoted = false;
        for (const char *letter = line; *letter; letter++) {
            quoted ^= *letter == '"';
            if (*letter == *separator && !quoted)
                return *separator;
        }
    }
    return ' ';
}

/* Splits in place, and drops quotes, padding and empty cells at the end. */
static void split(char *line, char separator, struct cells *cells)
{
    cells->count = 0;
    for (bool more = true; more && cells->count < MOST_COLUMNS;) {
        if (separator == ' ')
            line += strspn(line, " ");
        char *start = line, *out = line;
        for (bool quoted = false; *line && (quoted || *line != separator); line++) {
            if (*line == '"')
                quoted = !quoted;
            else
                *out++ = *line;
        }
        more = *line++ != '\0';
        *out = '\0';
        cells->text[cells->count++] = trim(start);
    }
    while (cells->count > 0 && cells->text[cells->count - 1][0] == '\0')
        cells->count--;
}

/* The unit that these letters spell, in seconds; 0 if none. */
static double unit_named(const char *word, size_t length)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"s", 1},     {"sec", 1},     {"secs", 1},         {"seconds", 1},
                 {"ms", 1e-3}, {"msec", 1e-3}, {"millis", 1e-3},    {"milliseconds", 1e-3},
                 {"us", 1e-6}, {"usec", 1e-6}, {"\xC2\xB5s", 1e-6}, {"microseconds", 1e-6},
                 {"ns", 1e-9}, {"minutes", 60}};

    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        if (strlen(units[i].name) == length && strncasecmp(units[i].name, word, length) == 0)
            return units[i].seconds;
    }
    return 0;
}

/* The last word of "rtt_ms", "RTT (ms)" or "rttMs". */
static double unit_of_header(const char *name)
{
    static const char marks[] = " _-./()[]";
    size_t end = strlen(name);

    while (end > 0 && strchr(marks, name[end - 1]))
        end--;
    size_t start = end;
    while (start > 0 && !strchr(marks, name[start - 1]) &&
           !(start < end && isupper((unsigned char)name[start]) && islower((unsigned char)name[start - 1])))
        start--;
    return unit_named(name + start, end - start);
}

static bool names_rtt(const char *name)
{
    return strcasestr(name, "rtt") || strcasestr(name, "round") || strcasestr(name, "latency") ||
           strcasestr(name, "ping") || strcasestr(name, "delay") || strcasestr(name, "response");
}

static bool names_time(const char *name)
{
    return strcasestr(name, "time") || strcasestr(name, "date") || strcasestr(name, "elapsed") ||
           strncasecmp(name, "sec", strlen("sec")) == 0 ||
           (tolower((unsigned char)name[0]) == 't' && !isalpha((unsigned char)name[1]));
}

/* Rewrites 0,25 and 1.234,5 and 1,234.5 with a point alone. Returns false if a comma could be either mark. */
static bool normalise_number(char *text, char separator)
{
    char *comma = strrchr(text, ','), *point = strrchr(text, '.');

    if (!comma)
        return true;
    if (!point && separator == ',' && text[0] != '0' && comma - text <= 3 && strspn(comma + 1, "0123456789") == 3)
        return false;
    char grouping = point && point > comma ? ',' : '.';
    char *out = text;
    for (; *text; text++) {
        if (*text != grouping)
            *out++ = *text == ',' ? '.' : *text;
    }
    *out = '\0';
    return true;
}

/* A decimal number with an optional unit, which is 0 if there is none. */
static bool parse_quantity(const char *text, double *number, double *unit_s)
{
    char *end;

    *number = strtod(text, &end);
    if (end == text || !isfinite(*number) || strpbrk(text, "xX"))
        return false;
    end += strspn(end, " ");
    *unit_s = unit_named(end, strlen(end));
    return *end == '\0' || *unit_s > 0;
}

/* 2025-05-25 14:03:07.250, with T and a zone or without, or the time of day alone. */
static bool parse_clock(struct table *table, const char *text, double *time_s)
{
    struct tm fields = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &fields);
    bool dated = rest != NULL;

    rest = strptime(dated ? rest + (*rest == 'T') : text, " %H:%M:%S", &fields);
    if (!rest)
        return false;
    *time_s = dated ? (double)timegm(&fields) : fields.tm_hour * 3600.0 + fields.tm_min * 60 + fields.tm_sec;
    if (*rest == '.') {
        char *end;
        *time_s += fmin(strtod(rest, &end), 1);
        rest = end;
    }
    if (*rest) {
        rest = strptime(rest, " %z", &fields);
        *time_s -= (double)fields.tm_gmtoff;
    }
    if (!dated) {
        /* A jump of more than half a day is midnight passing, in one direction or the other. */
        if (!isnan(table->previous_clock_s))
            table->days_s += DAY_S * round((table->previous_clock_s - *time_s) / DAY_S);
        table->previous_clock_s = *time_s;
        *time_s += table->days_s;
    }
    return rest && *rest == '\0';
}

static bool read_cell(struct trace_reader *reader, struct table *table, const struct cells *cells,
                      const struct column *column, double *seconds)
{
    bool is_time = column == &table->time;
    const char *what = is_time ? "time" : "round trip";
    double unit_s;

    if (column->index < 0 || column->index >= cells->count || cells->text[column->index][0] == '\0')
        return trace_refuse(reader, "the %s is missing", what);
    char *text = cells->text[column->index];
    if (!normalise_number(text, table->separator))
        return trace_refuse(reader, "the comma in '%.40s' may mark decimals or thousands; write a point or nothing",
                            text);
    if (is_time && strchr(text, ':')) {
        return parse_clock(table, text, seconds) ||
               trace_refuse(reader, "the time '%.40s' is not like 2025-05-25 14:03:07 or 14:03:07", text);
    }
    if (!parse_quantity(text, seconds, &unit_s))
        return trace_refuse(reader, "the %s '%.40s' is not a number", what, text);
    if (unit_s == 0)
        unit_s = column->unit_s;
    table->rtt_unit_seen |= !is_time && unit_s > 0;
    *seconds *= unit_s > 0 ? unit_s : 1;
    return true;
}

static bool read_row(struct trace_reader *reader, struct table *table, const struct cells *cells)
{
    double time_s = (double)reader->count, rtt_s = 0;

    if (cells->count > table->width)
        return trace_refuse(reader, "%d cells, where the first row has %d", cells->count, table->width);
    return (table->time.index == NO_COLUMN || read_cell(reader, table, cells, &table->time, &time_s)) &&
           read_cell(reader, table, cells, &table->rtt, &rtt_s) && trace_add(reader, time_s, rtt_s);
}

static bool starts_as_number(const char *text)
{
    return isdigit((unsigned char)text[strspn(text, "+-.")]);
}

static bool read_header(struct trace_reader *reader, struct table *table, const struct cells *cells)
{
    for (int i = 0; i < cells->count; i++) {
        const char *name = cells->text[i];
        struct column *column = names_rtt(name) ? &table->rtt : names_time(name) ? &table->time : NULL;
        if (!column)
            continue;
        if (column->index != NO_COLUMN)
            return trace_refuse(reader, "both '%.40s' and '%.40s' could be the %s; keep one",
                                cells->text[column->index], name, column == &table->rtt ? "round trip" : "time");
        *column = (struct column){i, unit_of_header(name)};
    }
    if (table->rtt.index == NO_COLUMN)
        return trace_refuse(reader, "the line above the data names no round trip; call that column rtt_s or rtt_ms");
    if (table->time.index == NO_COLUMN && cells->count > 1)
        return trace_refuse(reader, "no column is named as a time; call it time_s");
    table->width = cells->count;
    return true;
}

static bool lay_out_without_header(struct trace_reader *reader, struct table *table, const struct cells *cells)
{
    if (cells->count > 2)
        return trace_refuse(reader, "%d columns need a header that names time_s and rtt_s", cells->count);
    table->width = cells->count;
    table->rtt.index = cells->count - 1;
    table->time.index = cells->count == 2 ? 0 : NO_COLUMN;
    return true;
}

/* A spreadsheet's #VALUE! or #N/A is not a comment. */
static bool is_comment(const char *line)
{
    line += strspn(line, " \t\"");
    return line[0] == '#' && !(isupper((unsigned char)line[1]) && (isupper((unsigned char)line[2]) || line[2] == '/'));
}

static bool is_blank(const char *line)
{
    return line[strspn(line, " \t,;|\"")] == '\0' || is_comment(line) || strncmp(line, "```", strlen("```")) == 0;
}

/* Whether a line is a row of data. Under a header that names both columns one number is enough, so that a bad first
 * row is reported and not taken for the header. */
static bool is_data(const char *line, const char *above)
{
    char copy[256];
    struct cells cells;
    char separator = find_separator(line);
    int numbers = 0;

    snprintf(copy, sizeof copy, "%s", line);
    split(copy, separator, &cells);
    for (int i = 0; i < cells.count; i++)
        numbers += starts_as_number(cells.text[i]);
    if (separator == ' ')
        return numbers > 0 && starts_as_number(cells.text[0]) && !names_rtt(line);
    bool under_header = above && find_separator(above) == separator && names_rtt(above) && names_time(above);
    return numbers >= (under_header ? 1 : 2) || numbers == cells.count ||
           (!above && numbers == 1 && starts_as_number(cells.text[0]));
}

/* A lone column has no separator, whatever spaces its name or its unit brings. */
static char separator_of(const char *header, const char *first_row)
{
    char separator = find_separator(header ? header : first_row);
    const char *second_word = first_row + strspn(first_row, " ");

    second_word += strcspn(second_word, " ");
    second_word += strspn(second_word, " ");
    return separator != ' ' || starts_as_number(second_word) ? separator : '\n';
}

/* The header is the last line above the data, and any before it are a title. Leaves the first row in `cells`. */
static bool find_layout(struct trace_reader *reader, struct table *table, struct cells *cells)
{
    char *header = NULL, *line;
    size_t header_line = 0;

    cells->count = 0;
    while ((line = trace_next_line(reader)) && (is_blank(line) || !is_data(line, header))) {
        /* NumPy and gnuplot write the header as a comment. */
        bool commented_header = !header && is_comment(line) && names_rtt(line) && unit_of_header(line) > 0;
        if (!is_blank(line) || commented_header) {
            header = line + strspn(line, "# ");
            header_line = reader->line;
        }
    }
    if (!line)
        return true;
    table->separator = separator_of(header, line);
    if (header) {
        size_t first_row_line = reader->line;
        split(header, table->separator, cells);
        reader->line = header_line;
        if (!read_header(reader, table, cells))
            return false;
        reader->line = first_row_line;
    }
    split(line, table->separator, cells);
    return header || lay_out_without_header(reader, table, cells);
}

static bool check_unit(struct trace_reader *reader, const struct table *table)
{
    double shortest_s = INFINITY;

    for (size_t i = 0; i < reader->count; i++)
        shortest_s = fmin(shortest_s, reader->samples[i].rtt_s);
    if (table->rtt_unit_seen || reader->count == 0 || shortest_s <= IMPLAUSIBLE_RTT_S)
        return true;
    reader->line = 0;
    return trace_refuse(reader,
                        "round trips of %g and more may be seconds or milliseconds; name the column rtt_s or rtt_ms",
                        shortest_s);
}

bool trace_read_csv(struct trace_reader *reader)
{
    struct table table = {.time.index = NO_COLUMN, .rtt.index = NO_COLUMN, .previous_clock_s = NAN};
    struct cells cells;

    if (!find_layout(reader, &table, &cells) || (cells.count > 0 && !read_row(reader, &table, &cells)))
        return false;
    for (char *line; (line = trace_next_line(reader));) {
        if (is_blank(line))
            continue;
        split(line, table.separator, &cells);
        if (!read_row(reader, &table, &cells))
            return false;
    }
    return check_unit(reader, &table);
}
