/* JSON as RFC 8259 has it. */
#include <jv_unicode.h>
#include <stdint.h>

#include "program/exchange.h"
#include "program/host/worker/json.h"

/* A double holds these exactly, and is quicker than the literal that jq otherwise keeps. */
#define SHORT_INTEGER_DIGITS 15
/* Messages repeat their keys, names and units. A string that is kept needs no copy, check or hash. */
#define KEPT_STRINGS 4096
#define KEPT_STRING_BYTES 32

struct reader {
    char *at, *end; /* There is a 0 at the end */
    const char *problem;
};

static const char too_deep[] = "is nested more than " LIMIT_TEXT(TRANSFORM_MOST_DEPTH) " deep";

static jv fail(struct reader *reader, const char *problem)
{
    reader->problem = problem;
    return jv_invalid();
}

static char peek(struct reader *reader)
{
    while (*reader->at == ' ' || *reader->at == '\n' || *reader->at == '\r' || *reader->at == '\t')
        reader->at++;
    return *reader->at;
}

static bool skip(struct reader *reader, char wanted)
{
    bool found = peek(reader) == wanted;
    reader->at += found;
    return found;
}

static jv kept_string(const char *bytes, size_t count, uint32_t hash)
{
    static struct {
        jv string;
        const char *bytes;
        size_t count;
    } kept[KEPT_STRINGS];
    hash %= KEPT_STRINGS;
    if (!kept[hash].bytes || kept[hash].count != count || memcmp(kept[hash].bytes, bytes, count) != 0) {
        if (kept[hash].bytes)
            jv_free(kept[hash].string);
        kept[hash].string = jv_string_sized(bytes, (int)count);
        kept[hash].bytes = jv_string_value(kept[hash].string);
        kept[hash].count = count;
    }
    return jv_copy(kept[hash].string);
}

static jv read_string(struct reader *reader)
{
    char *quote = reader->at, *at = quote + 1;
    bool escaped = false;
    uint32_t all_bits = 0, hash = 0;
    for (; *at != '"'; at++) {
        all_bits |= (uint8_t)*at;
        hash = hash * 33 + (uint8_t)*at;
        if (*at == '\\') {
            escaped = true;
            at++;
        }
        if ((uint8_t)*at < ' ') {
            reader->at = at;
            return fail(reader, "a control character in a string");
        }
    }
    if (all_bits & 0x80 && !jvp_utf8_is_valid(quote, at))
        return fail(reader, "a string that is not UTF-8");
    size_t count = (size_t)(at - quote) - 1;
    jv string = escaped                      ? jv_parse_sized(quote, (int)count + 2)
                : count <= KEPT_STRING_BYTES ? kept_string(quote + 1, count, hash)
                                             : jv_string_sized(quote + 1, (int)count);
    if (!jv_is_valid(string)) {
        jv_free(string);
        return fail(reader, "a string with a bad escape");
    }
    reader->at = at + 1;
    return string;
}

static bool skip_digits(char **at)
{
    const char *first = *at;
    while (**at >= '0' && **at <= '9')
        ++*at;
    return *at > first;
}

static jv read_number(struct reader *reader)
{
    char *first = reader->at, *digits = first + (*first == '-'), *at = digits;
    if (!skip_digits(&at))
        return fail(reader, "expected a value");
    bool valid = *digits != '0' || at == digits + 1;
    const char *whole_end = at;
    if (*at == '.') {
        at++;
        valid &= skip_digits(&at);
    }
    if (*at == 'e' || *at == 'E') {
        at += at[1] == '+' || at[1] == '-' ? 2 : 1;
        valid &= skip_digits(&at);
    }
    if (!valid)
        return fail(reader, "a malformed number");
    reader->at = at;
    if (at == whole_end && at - digits <= SHORT_INTEGER_DIGITS) {
        int64_t value = 0;
        while (digits < at)
            value = value * 10 + (*digits++ - '0');
        return jv_number(*first == '-' ? -(double)value : (double)value);
    }
    char after = *at;
    *at = 0;
    jv number = jv_number_with_literal(first);
    *at = after;
    return jv_is_valid(number) ? number : fail(reader, "a malformed number");
}

static jv read_word(struct reader *reader, const char *word, jv value)
{
    if (strncmp(reader->at, word, strlen(word)) != 0)
        return fail(reader, "expected a value");
    reader->at += strlen(word);
    return value;
}

static jv read_value(struct reader *reader, int depth);

static jv add_member(struct reader *reader, jv object, int depth) // NOLINT(misc-no-recursion): the depth is limited
{
    jv key = peek(reader) == '"' ? read_string(reader) : fail(reader, "expected a key in quotes");
    jv value = reader->problem     ? jv_invalid()
               : skip(reader, ':') ? read_value(reader, depth)
                                   : fail(reader, "expected a colon");
    if (!reader->problem)
        return jv_object_set(object, key, value);
    jv_free(key);
    return object;
}

static jv read_container(struct reader *reader, char closing, int depth) // NOLINT(misc-no-recursion)
{
    if (depth > TRANSFORM_MOST_DEPTH)
        return fail(reader, too_deep);
    jv container = closing == '}' ? jv_object() : jv_array();
    reader->at++;
    if (skip(reader, closing))
        return container;
    do {
        container = closing == '}' ? add_member(reader, container, depth)
                                   : jv_array_append(container, read_value(reader, depth));
    } while (!reader->problem && skip(reader, ','));
    if (!reader->problem && skip(reader, closing))
        return container;
    jv_free(container);
    return fail(reader, reader->problem ? reader->problem : "expected a comma or a closing bracket");
}

static jv read_value(struct reader *reader, int depth) // NOLINT(misc-no-recursion)
{
    switch (peek(reader)) {
    case '{':
        return read_container(reader, '}', depth + 1);
    case '[':
        return read_container(reader, ']', depth + 1);
    case '"':
        return read_string(reader);
    case 't':
        return read_word(reader, "true", jv_true());
    case 'f':
        return read_word(reader, "false", jv_false());
    case 'n':
        return read_word(reader, "null", jv_null());
    default:
        return read_number(reader);
    }
}

jv json_read(char *bytes, size_t count)
{
    struct reader reader = {bytes, .end = bytes + count};
    char after = *reader.end;
    *reader.end = 0;
    if (strncmp(bytes, "\xEF\xBB\xBF", 3) == 0)
        reader.at += 3;
    jv value = read_value(&reader, 0);
    if (!reader.problem && (peek(&reader) || reader.at != reader.end)) {
        jv_free(value);
        reader.problem = "more follows the value";
    }
    *reader.end = after;
    if (!reader.problem)
        return value;
    if (reader.problem == too_deep)
        return jv_invalid_with_msg(jv_string_fmt("the payload %s", too_deep));
    if (reader.at == reader.end)
        return jv_invalid_with_msg(
            jv_string_fmt("the payload is not JSON: it %s", count ? "is cut short" : "is empty"));
    return jv_invalid_with_msg(
        jv_string_fmt("the payload is not JSON: %s at byte %td", reader.problem, reader.at - bytes + 1));
}
