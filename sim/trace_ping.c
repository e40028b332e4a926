/* The output of ping on Linux (with or without -D and -O), BusyBox, macOS and Windows. */
#include "sim/trace_reader.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SEQUENCE_WRAP 65536.0

struct progress {
    double sequence;          /* of the latest ping, unwrapped; NAN before the first reply */
    double answered_sequence; /* the highest that has been answered */
    double answered_s;        /* when that one was sent */
    bool stamped;
};

bool trace_is_ping(const char *text)
{
    return strcasestr(text, "ttl=") || strstr(text, "icmp_seq") || strstr(text, "Reply from");
}

/* The number in "time=12.3 ms" or "time<1ms", in whatever language "time" is. */
static bool find_milliseconds(char *line, double *milliseconds)
{
    for (char *sign = strpbrk(line, "=<"); sign; sign = strpbrk(sign + 1, "=<")) {
        char *end = sign + 1 + strspn(sign + 1, "0123456789");
        if (end == sign + 1)
            continue;
        if (*end == ',' && isdigit((unsigned char)end[1]))
            *end = '.';
        *milliseconds = strtod(sign + 1, &end);
        if (strncmp(end + (*end == ' '), "ms", 2) == 0)
            return true;
    }
    return false;
}

/* Windows numbers nothing, and sends one ping a second. */
static double next_sequence(const char *line, double previous)
{
    const char *field = strstr(line, "seq=");

    if (!field)
        return previous + 1;
    double sequence = (double)strtoul(field + strlen("seq="), NULL, 10);
    return isnan(previous) ? sequence : previous + remainder(sequence - previous, SEQUENCE_WRAP);
}

/*
 * Lost pings count as one round trip, which ends with the next reply: that is how long a probe would have gone
 * unanswered.
 */
static bool add_reply(struct trace_reader *reader, struct progress *progress, const char *line, double rtt_s)
{
    double sequence = next_sequence(line, progress->sequence);
    bool stamped = line[0] == '[' && isdigit((unsigned char)line[1]);
    bool first = reader->count == 0;

    if (isnan(sequence))
        sequence = 0;
    if (!first && stamped != progress->stamped)
        return trace_refuse(reader, "some replies have a timestamp and some have none");
    double sent_s = stamped ? strtod(line + 1, NULL) - rtt_s : sequence;
    if (!isfinite(sent_s))
        return trace_refuse(reader, "the timestamp is not a time");
    double steps = sequence - progress->answered_sequence;
    if (!first && steps > 1) {
        double lost_s = progress->answered_s + (sent_s - progress->answered_s) / steps;
        if (sent_s > lost_s && !trace_add(reader, lost_s, fmin(sent_s + rtt_s - lost_s, TRACE_LONGEST_RTT_S)))
            return false;
    }
    progress->sequence = sequence;
    if (first || steps > 0)
        *progress = (struct progress){sequence, sequence, sent_s, stamped};
    return trace_add(reader, sent_s, rtt_s);
}

bool trace_read_ping(struct trace_reader *reader)
{
    struct progress progress = {.sequence = NAN};

    for (char *line; (line = trace_next_line(reader));) {
        double milliseconds;
        line += strspn(line, " \t\"");
        if (strstr(line, "DUP!"))
            continue;
        if (strncasecmp(line, "PING ", strlen("PING ")) == 0 && strstr(line, "data") && reader->count > 0)
            return trace_refuse(reader, "a second run of ping begins here; give one run at a time");
        if (find_milliseconds(line, &milliseconds)) {
            if (!add_reply(reader, &progress, line, milliseconds / 1000))
                return false;
        } else if (strcasestr(line, "ttl=") || strstr(line, "bytes from")) {
            return trace_refuse(reader, "this reply has no time in ms");
        } else if (strstr(line, "timed out") || strstr(line, "unreachable")) {
            progress.sequence++;
        }
    }
    return true;
}
