#include "sim/trace_reader.h"

#include "sim/fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* A month of ping output, at a line a second, is about 220 MB. */
#define LARGEST_FILE_MB 512
#define DAY_S 86400
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
/* Less than any clock's step, and more than the rounding of a Unix time. */
#define SAME_TIME_S 1e-5

char *trace_next_line(struct trace_reader *reader)
{
    char *line = reader->rest;

    if (!line)
        return NULL;
    char *end = line + strcspn(line, "\r\n");
    reader->rest = *end ? end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1) : NULL;
    *end = '\0';
    reader->line++;
    return line;
}

bool trace_refuse(struct trace_reader *reader, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reader->error->message, sizeof reader->error->message, format, arguments);
    va_end(arguments);
    /* A cell that is quoted back must not drive the terminal. */
    for (char *letter = reader->error->message; *letter; letter++) {
        if ((unsigned char)*letter < ' ')
            *letter = '?';
    }
    reader->error->line = reader->line;
    return false;
}

bool trace_add(struct trace_reader *reader, double time_s, double rtt_s)
{
    if (!(rtt_s >= 0 && rtt_s <= TRACE_LONGEST_RTT_S))
        return trace_refuse(reader, "a round trip of %g s is not between 0 and %d s", rtt_s, TRACE_LONGEST_RTT_S);
    if (reader->count == reader->capacity) {
        reader->capacity = 2 * reader->capacity + 1024;
        reader->samples = resize(reader->samples, reader->capacity, sizeof *reader->samples);
    }
    reader->samples[reader->count++] = (struct sample){time_s, rtt_s, reader->line};
    return true;
}

static int by_time(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;

    if (a->time_s != b->time_s)
        return a->time_s < b->time_s ? -1 : 1;
    return (a->line > b->line) - (a->line < b->line);
}

void trace_sort(struct trace_reader *reader)
{
    if (reader->count > 0)
        qsort(reader->samples, reader->count, sizeof *reader->samples, by_time);
}

/* Returns the file's text, which the caller frees, or NULL. */
static char *read_text(FILE *file, struct trace_reader *reader)
{
    char *text = NULL;
    size_t length = 0;

    for (size_t capacity = 1 << 16;; capacity *= 2) {
        text = resize(text, capacity + 1, 1);
        size_t added = fread(text + length, 1, capacity - length, file);
        bool binary = memchr(text + length, '\0', added) != NULL;
        length += added;
        if (ferror(file)) {
            trace_refuse(reader, "%s", strerror(errno));
        } else if (binary) {
            trace_refuse(reader, "this is not UTF-8 text (a workbook, or UTF-16?); save it as CSV in UTF-8");
        } else if (length >= (size_t)LARGEST_FILE_MB << 20) {
            trace_refuse(reader, "a trace must be smaller than %d MB", LARGEST_FILE_MB);
        } else if (length < capacity) {
            text[length] = '\0';
            return text;
        } else {
            continue;
        }
        free(text);
        return NULL;
    }
}

static bool resample(struct trace_reader *reader, struct round_trips *round_trips)
{
    reader->line = 0;
    if (reader->count == 0)
        return trace_refuse(reader, "found no round trips; expected ping's output, or CSV with time_s and rtt_s");
    trace_sort(reader);
    const struct sample *sample = reader->samples, *last = sample + reader->count - 1;
    double first_s = sample->time_s;
    double span_s = last->time_s - first_s + SAME_TIME_S;
    if (span_s < 1)
        return trace_refuse(reader, "the round trips span less than a second");
    if (!(span_s <= TRACE_LONGEST_DAYS * DAY_S)) {
        reader->line = last->line;
        return trace_refuse(reader, "this is more than %d days after line %zu; are the times in seconds?",
                            TRACE_LONGEST_DAYS, sample->line);
    }

    round_trips->seconds = (size_t)span_s + 1;
    round_trips->rtt_s = resize(NULL, round_trips->seconds, sizeof *round_trips->rtt_s);
    for (size_t second = 0; second < round_trips->seconds; second++) {
        while (sample < last && sample[1].time_s - first_s <= (double)second + SAME_TIME_S)
            sample++;
        round_trips->rtt_s[second] = sample->rtt_s;
    }
    return true;
}

bool trace_read(FILE *file, struct round_trips *round_trips, struct trace_error *error)
{
    struct trace_reader reader = {.error = error};
    char *text = read_text(file, &reader);

    if (!text)
        return false;
    reader.rest = text + (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0);
    bool read = trace_is_ping(reader.rest) ? trace_read_ping(&reader) : trace_read_csv(&reader);
    read = read && resample(&reader, round_trips);
    free(reader.samples);
    free(text);
    return read;
}
