/* The same bytes as `jq --compact-output`. */
#include <float.h>
#include <jv_dtoa.h>
#include <jv_dtoa_tsd.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include "program/exchange.h"
#include "program/host/worker/json.h"

/* Below this jq writes a whole number with no exponent. */
#define PLAIN_INTEGERS 1e15

struct writer {
    struct text *text;
    size_t most_bytes;
    const char *forbidden;
};

static const bool needs_escape[256] = {[0 ... 0x1F] = true, ['"'] = true, ['\\'] = true, [0x7F] = true};

static void write_integer(struct text *text, int64_t value)
{
    char digits[24], *at = digits + sizeof(digits);
    for (int64_t rest = value < 0 ? -value : value; rest > 0; rest /= 10)
        *--at = (char)('0' + rest % 10);
    if (value < 0)
        *--at = '-';
    text_add(text, at, (size_t)(digits + sizeof(digits) - at));
}

static void write_number(struct text *text, jv number)
{
    char formatted[JVP_DTOA_FMT_MAX_LEN];
    const char *literal = jv_number_get_literal(number);
    if (!literal) {
        double value = jv_number_value(number);
        if (value != 0 && fabs(value) < PLAIN_INTEGERS && value == trunc(value)) {
            write_integer(text, (int64_t)value);
            return;
        }
        literal = isnan(value) ? "null"
                               : jvp_dtoa_fmt(tsd_dtoa_context_get(), formatted, fmax(-DBL_MAX, fmin(value, DBL_MAX)));
    }
    text_add(text, literal, strlen(literal));
}

static void write_escape(struct text *text, char byte)
{
    static const char plain[] = "\"\\\b\t\r\n\f", letters[] = "\"\\btrnf";
    const char *known = byte ? strchr(plain, byte) : NULL;
    char *at = text_room(text, 8);
    text->bytes += (size_t)(known ? snprintf(at, 8, "\\%c", letters[known - plain]) : snprintf(at, 8, "\\u%04x", byte));
}

static void write_string(const struct writer *writer, jv string)
{
    struct text *text = writer->text;
    const char *at = jv_string_value(string), *end = at + jv_string_length_bytes(jv_copy(string));
    text_add_byte(text, '"');
    while (at < end && text->bytes <= writer->most_bytes) {
        char *first = text_room(text, (size_t)(end - at)), *to = first;
        while (!needs_escape[(uint8_t)*at])
            *to++ = *at++;
        text->bytes += (size_t)(to - first);
        if (at < end)
            write_escape(text, *at++);
    }
    text_add_byte(text, '"');
}

static enum json_written write_value(const struct writer *writer, jv value, int depth);

static enum json_written write_array(const struct writer *writer, jv array, int depth) // NOLINT(misc-no-recursion)
{
    enum json_written result = JSON_WRITTEN;
    text_add_byte(writer->text, '[');
    for (int i = 0, count = jv_array_length(jv_copy(array)); i < count && result == JSON_WRITTEN; i++) {
        if (i > 0)
            text_add_byte(writer->text, ',');
        jv element = jv_array_get(jv_copy(array), i);
        result = write_value(writer, element, depth);
        jv_free(element);
    }
    text_add_byte(writer->text, ']');
    return result;
}

static enum json_written write_object(const struct writer *writer, jv object, int depth) // NOLINT(misc-no-recursion)
{
    enum json_written result = JSON_WRITTEN;
    text_add_byte(writer->text, '{');
    for (int first = jv_object_iter(object), i = first; jv_object_iter_valid(object, i) && result == JSON_WRITTEN;
         i = jv_object_iter_next(object, i)) {
        if (i != first)
            text_add_byte(writer->text, ',');
        jv key = jv_object_iter_key(object, i), member = jv_object_iter_value(object, i);
        write_string(writer, key);
        text_add_byte(writer->text, ':');
        result = write_value(writer, member, depth);
        jv_free(key);
        jv_free(member);
    }
    text_add_byte(writer->text, '}');
    return result;
}

static enum json_written write_value(const struct writer *writer, jv value, int depth) // NOLINT(misc-no-recursion)
{
    jv_kind kind = jv_get_kind(value);
    enum json_written result = JSON_WRITTEN;
    if (kind == JV_KIND_NUMBER) {
        write_number(writer->text, value);
    } else if (kind == JV_KIND_STRING) {
        if (jv_string_value(value) == writer->forbidden)
            return JSON_FORBIDDEN;
        write_string(writer, value);
    } else if (kind != JV_KIND_ARRAY && kind != JV_KIND_OBJECT) {
        const char *word = kind == JV_KIND_TRUE ? "true" : kind == JV_KIND_FALSE ? "false" : "null";
        text_add(writer->text, word, strlen(word));
    } else if (depth == TRANSFORM_MOST_DEPTH) {
        return JSON_TOO_DEEP;
    } else {
        result = kind == JV_KIND_ARRAY ? write_array(writer, value, depth + 1) : write_object(writer, value, depth + 1);
    }
    return result == JSON_WRITTEN && writer->text->bytes > writer->most_bytes ? JSON_TOO_LONG : result;
}

enum json_written json_write(struct text *text, jv value, size_t most_bytes, const char *forbidden)
{
    return write_value(&(struct writer){text, most_bytes, forbidden}, value, 0);
}
