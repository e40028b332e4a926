#include "program/host/worker/program.h"

#include <compile.h>
#include <jq_parser.h>
#include <jv_unicode.h>
#include <linker.h>

#include "program/exchange.h"
#include "program/host/worker/json.h"
#include "program/topic.h"

/* to_topic() yields [mark, topic, payload]. The mark is known by its address, so that no payload can imitate it. */
static const char prelude[] = "def to_topic($name): [$__mark, $name, .];";
static jv mark;

static jv mark_copy(void)
{
    if (!jv_is_valid(mark))
        mark = jv_string("to_topic");
    return jv_copy(mark);
}

static block gen_element(int index)
{
    return BLOCK(gen_subexp(gen_const(jv_number(index))), gen_op_simple(INDEX));
}

/* These two take the place of libjq's, which read modules and ~/.jq. The program's input is [topic, payload]. */
int load_program(jq_state *jq, struct locfile *src, block *out_block)
{
    block program, definitions;
    int errors = jq_parse(src, &program);
    if (errors)
        return errors;
    bool imports = jv_array_length(block_take_imports(&program)) > 0;
    if (imports || !block_has_main(program)) {
        jq_report_error(jq, jv_string(imports ? "import and include are not available: a program cannot read files"
                                              : "the file has no expression: a program that changes nothing is \".\""));
        block_free(program);
        return 1;
    }
    struct locfile *own = locfile_init(jq, "<lanes>", prelude, sizeof(prelude) - 1);
    jq_parse_library(own, &definitions);
    locfile_free(own);
    program = block_bind_referenced(definitions, program, OP_IS_CALL_PSEUDO);
    *out_block = gen_var_binding(gen_element(0), "topic", BLOCK(gen_element(1), program));
    return 0;
}

jv load_module_meta(jq_state *jq, jv modname)
{
    (void)jq;
    jv_free(modname);
    return jv_invalid_with_msg(jv_string("modules are not available"));
}

/* Called by jq's parser. `"x" * 1e9` is to fail a message, and not to take that memory at each start. */
int block_may_fold(block operand)
{
    return block_is_single(operand) && block_is_const(operand) && block_const_kind(operand) != JV_KIND_NUMBER;
}

/* As one line, cut between characters. */
static bool fail(struct text *result, jv reason)
{
    if (jv_get_kind(reason) != JV_KIND_STRING)
        reason = jv_dump_string(reason, 0);
    const char *text = jv_string_value(reason);
    size_t bytes = strnlen(text, TRANSFORM_REASON_BYTES - 1);
    while (bytes > 0 && (text[bytes] & 0xC0) == 0x80)
        bytes--;
    result->bytes = 0;
    for (size_t i = 0; i < bytes; i++)
        text_add_byte(result, (char)((uint8_t)text[i] < ' ' || text[i] == 0x7F ? ' ' : text[i]));
    jv_free(reason);
    return false;
}

/* "jq: error: WHAT at <top-level>, line 1, column 2:" and a picture becomes "line 1, column 2: WHAT". */
static void keep_first_error(void *result, jv message)
{
    static const char lead[] = "jq: error: ", place[] = " at <top-level>, ";
    const char *what = jv_get_kind(message) == JV_KIND_STRING ? jv_string_value(message) : "jq gave no reason";
    if (strncmp(what, lead, strlen(lead)) == 0)
        what += strlen(lead);
    const char *what_end = strstr(what, place), *where = what_end ? what_end + strlen(place) : NULL;
    if (((struct text *)result)->bytes == 0)
        fail(result, where ? jv_string_fmt("%.*s: %.*s", (int)strcspn(where, ":"), where, (int)(what_end - what), what)
                           : jv_string(what));
    jv_free(message);
}

static jv no_input(jq_state *jq, void *unused)
{
    (void)jq;
    (void)unused;
    return jv_invalid_with_msg(jv_string("input is not available: a program sees one message"));
}

/* Or 0. jq would put U+FFFD in the place of a byte such as Latin-1's degree sign, and so into every output. */
static int first_line_not_text(const char *source, size_t bytes)
{
    const char *end = source + bytes;
    int line = 1, code;
    for (const char *at = source; (at = jvp_utf8_next(at, end, &code)); line += code == '\n')
        if (code <= 0)
            return line;
    return 0;
}

jq_state *program_compile(const char *source, size_t bytes, struct text *result)
{
    jq_state *jq = jq_init();
    if (!jq)
        serve_out_of_memory(NULL);
    jq_set_nomem_handler(jq, serve_out_of_memory, NULL);
    jq_set_error_cb(jq, keep_first_error, result);
    jq_set_input_cb(jq, no_input, NULL);
    jv text = jv_string_sized(source, (int)bytes);
    int line = first_line_not_text(source, bytes);
    if (line)
        fail(result, jv_string_fmt("line %d: the file is not text in UTF-8", line));
    else if (jq_compile_args(jq, jv_string_value(text), JV_OBJECT(jv_string("__mark"), mark_copy())))
        result->bytes = 0;
    jv_free(text);
    if (result->bytes > 0)
        jq_teardown(&jq);
    return jq;
}

static bool is_addressed(jv output)
{
    if (jv_get_kind(output) != JV_KIND_ARRAY || jv_array_length(jv_copy(output)) != 3)
        return false;
    jv first = jv_array_get(jv_copy(output), 0);
    bool marked = jv_get_kind(first) == JV_KIND_STRING && jv_string_value(first) == jv_string_value(mark);
    jv_free(first);
    return marked;
}

static bool is_topic(jv topic)
{
    if (jv_get_kind(topic) != JV_KIND_STRING)
        return false;
    const char *name = jv_string_value(topic), *end = name + jv_string_length_bytes(jv_copy(topic));
    int code;
    /* Control characters and non-characters, which the broker would refuse. */
    for (const char *at = name; (at = jvp_utf8_next(at, end, &code));)
        if ((code >= 0x80 && code <= 0x9F) || (code >= 0xFDD0 && code <= 0xFDEF) || (code & 0xFFFE) == 0xFFFE)
            return false;
    return topic_can_be_set(name, (size_t)(end - name));
}

static bool add_output(struct text *result, const char *topic, jv payload)
{
    struct output_header header = {.topic_bytes = (uint32_t)strlen(topic)};
    size_t header_at = result->bytes;
    text_add(result, &header, sizeof(header));
    text_add(result, topic, header.topic_bytes + 1);
    size_t payload_at = result->bytes;
    switch (json_write(result, payload, TRANSFORM_PAYLOAD_BYTES, jv_string_value(mark))) {
    case JSON_TOO_DEEP:
        return fail(result, jv_string("an output is nested more than " LIMIT_TEXT(TRANSFORM_MOST_DEPTH) " deep"));
    case JSON_TOO_LONG:
        return fail(result, jv_string("the outputs are larger than " LIMIT_TEXT(TRANSFORM_PAYLOAD_MB) " MB"));
    case JSON_FORBIDDEN:
        return fail(result, jv_string("to_topic must be the last step of an output"));
    case JSON_WRITTEN:
        break;
    }
    header.payload_bytes = (uint32_t)(result->bytes - payload_at);
    text_add_byte(result, 0);
    memcpy(result->at + header_at, &header, sizeof(header));
    return true;
}

static bool add_addressed(struct text *result, jv output)
{
    jv topic = jv_array_get(jv_copy(output), 1), payload = jv_array_get(jv_copy(output), 2);
    bool added = is_topic(topic) ? add_output(result, jv_string_value(topic), payload)
                                 : fail(result, jv_string_concat(jv_string("to_topic cannot publish to "),
                                                                 jv_dump_string(jv_copy(topic), 0)));
    jv_free(topic);
    jv_free(payload);
    return added;
}

static bool collect(jq_state *program, struct text *result)
{
    jv output;
    for (int count = 1; jv_is_valid(output = jq_next(program)); count++) {
        bool added = count > TRANSFORM_MOST_OUTPUTS
                         ? fail(result, jv_string("more than " LIMIT_TEXT(TRANSFORM_MOST_OUTPUTS) " outputs"))
                     : is_addressed(output) ? add_addressed(result, output)
                                            : add_output(result, "", output);
        jv_free(output);
        if (!added)
            return false;
    }
    if (jv_invalid_has_msg(jv_copy(output)))
        return fail(result, jv_invalid_get_msg(output));
    jv_free(output);
    jv halt_error = jq_halted(program) ? jq_get_error_message(program) : jv_invalid();
    return !jv_is_valid(halt_error) || fail(result, halt_error);
}

bool program_run(jq_state *program, jv topic, char *payload, size_t payload_bytes, struct text *result)
{
    jv input = json_read(payload, payload_bytes);
    if (!jv_is_valid(input)) {
        jv_free(topic);
        return fail(result, jv_invalid_get_msg(input));
    }
    jq_start(program, JV_ARRAY(topic, input), 0);
    bool done = collect(program, result);
    /* What the run still holds must not count against the next. */
    if (!done || jq_halted(program))
        jq_start(program, jv_null(), 0);
    return done;
}
