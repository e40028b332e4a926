/* lanes-transform: tries a program on a payload. The broker also starts it, as its worker. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>

#include "program/host/runner.h"
#include "program/host/worker/text.h"
#include "program/source.h"

enum {
    MESSAGE_FAILS = 1,
    CANNOT_RUN = 2
};

static const char usage[] =
    "Usage: " WORKER_NAME " [-t TOPIC] PROGRAM [PAYLOAD]\n"
    "Runs the jq program in the file PROGRAM on one message, as plugin_opt_transform would, under the same limits.\n"
    "The payload is in the file PAYLOAD, or on standard input. Each output is printed as its topic and its payload.\n"
    "  -t, --topic TOPIC   The message's topic, which is $topic. The default is \"test\"\n"
    "The exit status is 1 if the message would be set aside, and 2 if the program cannot be run.\n";

static int complain(int status, const char *subject, const char *problem)
{
    fprintf(stderr, WORKER_NAME ": %s: %s\n", subject, problem);
    return status;
}

static bool read_payload(const char *path, struct text *payload)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return false;
    while (!feof(file) && !ferror(file) && payload->bytes <= TRANSFORM_PAYLOAD_BYTES)
        payload->bytes += fread(text_room(payload, BUFSIZ), 1, BUFSIZ, file);
    bool whole = !ferror(file);
    fclose(file);
    return whole;
}

static int try_message(struct runner *runner, const char *topic, const char *path)
{
    static struct text payload;
    if (!read_payload(path, &payload))
        return complain(CANNOT_RUN, path, strerror(errno));
    if (payload.bytes > TRANSFORM_PAYLOAD_BYTES)
        return complain(MESSAGE_FAILS, "set aside", PAYLOAD_TOO_LARGE);
    struct chore chore = {.topic = {(const uint8_t *)topic, strlen(topic)},
                          .payload = {(const uint8_t *)payload.at, payload.bytes}};
    struct outcome outcome;
    runner_await(runner, &chore, &outcome);
    if (outcome.kind != REPLY_OUTPUTS)
        return complain(MESSAGE_FAILS, "set aside", outcome.reason);
    if (outcome.outputs.bytes == 0)
        return complain(0, "dropped", "the program has no output");
    for (struct output output; outputs_next(&outcome.outputs, &output);)
        printf("%s %s\n", *output.topic ? output.topic : topic, output.payload);
    return 0;
}

static int try_program(const char *program, const char *topic, const char *payload)
{
    static struct source source;
    static struct runner runner;
    const char *problem = source_read(&source, program);
    if (problem)
        return complain(CANNOT_RUN, program, problem);
    int error = runner_start(&runner, "/proc/self/exe", NULL);
    if (error)
        return complain(CANNOT_RUN, "cannot start a worker", strerror(error));
    struct outcome outcome;
    runner_await(&runner, &(struct chore){.source = {source.bytes, source.count}}, &outcome);
    int status = outcome.kind == REPLY_OUTPUTS ? try_message(&runner, topic, payload)
                                               : complain(CANNOT_RUN, program, outcome.reason);
    runner_stop(&runner);
    runner_reap(&runner, true);
    return status;
}

int main(int count, char **arguments)
{
    static const struct option options[] = {{"topic", required_argument, NULL, 't'}, {"help", 0, NULL, 'h'}, {0}};
    if (count == 2 && strcmp(arguments[1], WORKER_ARGUMENT) == 0)
        return serve();
    const char *topic = "test";
    int option;
    while ((option = getopt_long(count, arguments, "t:h", options, NULL)) == 't')
        topic = optarg;
    if (option != -1 || count - optind < 1 || count - optind > 2 || !*topic) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? 0 : CANNOT_RUN;
    }
    return try_program(arguments[optind], topic, count - optind == 2 ? arguments[optind + 1] : "-");
}
