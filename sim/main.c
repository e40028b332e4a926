/* lanes-sim: runs each policy on each combination of the flags' values, and prints CSV. */
#include "sim/fail.h"
#include "sim/flags.h"
#include "sim/published.h"
#include "sim/queueing.h"
#include "sim/trace.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct row {
    struct setting setting;
    size_t position; /* on the command line, to break ties */
    struct moments large_s, held_share, small_mean_s, small_p99_s;
    double margin_s;
};

static struct round_trips load_trace(const char *path)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    struct round_trips round_trips;
    struct trace_error error;

    if (!file)
        fail("%s: %s", path, strerror(errno));
    if (!trace_read(file, &round_trips, &error)) {
        if (error.line > 0)
            fail("%s, line %zu: %s", path, error.line, error.message);
        fail("%s: %s", path, error.message);
    }
    fclose(file);
    return round_trips;
}

static struct outcome run_once(const struct command *command, const struct setting *setting,
                               const struct round_trips *trace, uint64_t seed)
{
    if (command->model == MODEL_QUEUEING)
        return queueing_run(setting, seed);
    if (command->model == MODEL_TRACE)
        return published_run(setting, trace, trace->seconds);

    struct round_trips drawn = published_draw(setting, seed);
    struct outcome outcome = published_run(setting, &drawn, (size_t)setting->duration_s);
    free(drawn.rtt_s);
    return outcome;
}

static void run_row(const struct command *command, const struct round_trips *trace, struct row *row)
{
    for (size_t run = 0; run < command->seeds; run++) {
        struct outcome outcome = run_once(command, &row->setting, trace, command->first_seed + run);
        moments_add(&row->large_s, outcome.large_s.mean);
        moments_add(&row->held_share, outcome.held_share);
        moments_add(&row->small_mean_s, outcome.small_mean_s);
        moments_add(&row->small_p99_s, outcome.small_p99_s);
        /* One run has no spread over seeds, so it gets the paper's interval, over messages. */
        row->margin_s = moments_margin95(command->seeds > 1 ? &row->large_s : &outcome.large_s);
    }
}

static int by_mean(const void *left, const void *right)
{
    const struct row *a = left, *b = right;

    if (a->large_s.mean != b->large_s.mean)
        return a->large_s.mean < b->large_s.mean ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

static void print_rows(const struct command *command, const struct row *rows, size_t count)
{
    printf("policy");
    command_print_names(command, stdout);
    printf(",seeds,mean_s,ci95_low_s,ci95_high_s,held_share%s\n", command->model == MODEL_QUEUEING
                                                                      ? ",small_mean_s,small_p99_s"
                                                                  : command->model == MODEL_TRACE ? ",rank"
                                                                                                  : "");
    size_t rank = 1;
    for (const struct row *row = rows; row < rows + count; row++) {
        double mean_s = row->large_s.mean;
        printf("%s", row->setting.policy->name);
        command_print_values(command, &row->setting, stdout);
        printf(",%zu,%.3f,%.3f,%.3f,%.3f", command->seeds, mean_s, fmax(mean_s - row->margin_s, 0),
               mean_s + row->margin_s, row->held_share.mean);
        if (command->model == MODEL_QUEUEING)
            printf(",%.3f,%.3f", row->small_mean_s.mean, row->small_p99_s.mean);
        if (row > rows && mean_s > row[-1].large_s.mean)
            rank = (size_t)(row - rows) + 1;
        if (command->model == MODEL_TRACE)
            printf(",%zu", rank);
        putchar('\n');
    }
}

int main(int argc, char **argv)
{
    static struct command command;

    command_parse(&command, argc, argv);
    if (command.version) {
        puts("lanes-sim " SIM_VERSION);
        return 0;
    }
    size_t count = command.policy_count * command.combinations;
    struct row *rows = resize(NULL, count, sizeof *rows);
    for (size_t i = 0; i < count; i++) {
        rows[i] = (struct row){.setting = command_setting(&command, i % command.combinations), .position = i};
        rows[i].setting.policy = command.policies[i / command.combinations];
        if (command.model == MODEL_QUEUEING)
            queueing_check(&rows[i].setting);
    }

    struct round_trips trace = command.trace_path ? load_trace(command.trace_path) : (struct round_trips){0};
    for (size_t i = 0; i < count; i++)
        run_row(&command, &trace, &rows[i]);
    if (command.model == MODEL_TRACE)
        qsort(rows, count, sizeof *rows, by_mean);
    print_rows(&command, rows, count);
    free(trace.rtt_s);
    free(rows);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the results: %s", strerror(errno));
    return 0;
}
