#include "status/json.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void quote(struct json *json, const char *text)
{
    /* A byte grows to at most \u00XX. cJSON asks for five spare bytes beyond the quotes and the terminator. */
    size_t size = 6 * strlen(text) + 8;
    char *quoted = malloc(size);
    cJSON item = {.type = cJSON_String, .valuestring = (char *)text};

    if (quoted && cJSON_PrintPreallocated(&item, quoted, (int)size, false))
        fputs(quoted, json->stream);
    else
        json->failed = true;
    free(quoted);
}

static void begin_value(struct json *json, const char *name)
{
    if (json->needs_comma)
        fputc(',', json->stream);
    json->needs_comma = true;
    if (name) {
        quote(json, name);
        fputc(':', json->stream);
    }
}

static void open_bracket(struct json *json, const char *name, char bracket)
{
    begin_value(json, name);
    fputc(bracket, json->stream);
    json->needs_comma = false;
}

void json_open_object(struct json *json, const char *name)
{
    open_bracket(json, name, '{');
}

void json_close_object(struct json *json)
{
    fputc('}', json->stream);
    json->needs_comma = true;
}

void json_open_array(struct json *json, const char *name)
{
    open_bracket(json, name, '[');
}

void json_close_array(struct json *json)
{
    fputc(']', json->stream);
    json->needs_comma = true;
}

void json_string(struct json *json, const char *name, const char *value)
{
    begin_value(json, name);
    if (value)
        quote(json, value);
    else
        fputs("null", json->stream);
}

void json_count(struct json *json, const char *name, uint64_t value)
{
    begin_value(json, name);
    fprintf(json->stream, "%" PRIu64, value);
}

void json_literal(struct json *json, const char *name, const char *value)
{
    begin_value(json, name);
    fputs(value, json->stream);
}

bool json_finish(struct json *json)
{
    bool complete = !json->failed && !ferror(json->stream);

    return fclose(json->stream) == 0 && complete;
}
