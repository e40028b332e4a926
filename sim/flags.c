#include "sim/flags.h"

#include "sim/fail.h"
#include "sim/text.h"
#include "sim/values.h"

#include <getopt.h>
#include <stdlib.h>
#include <strings.h>

#define HOUR_S 3600.0
#define MONTH_S (31 * 24 * HOUR_S)
#define MOST_ROWS 100000
#define MOST_SEEDS 100000
/* Each packet steps through every dip that it waits out. */
#define SHORTEST_DIP_PERIOD_S 0.1

#define STEPPED (MODEL_PUBLISHED | MODEL_TRACE)
#define EVERY_MODEL (STEPPED | MODEL_QUEUEING)
#define AT(member) offsetof(struct setting, member)

const struct policy clairvoyant = {.name = "clairvoyant"};
const struct policy stock = {.name = "stock"};

/* A name has several rows where the models differ in its default or its range. */
static const struct flag {
    const char *name;
    unsigned models;
    size_t offset;
    const struct value_kind *kind;
    const char *fallback;
    double least, most;
    const char *help;
} flags[] = {
    /* clang-format off */
    {"threshold-l", MODEL_PUBLISHED, AT(threshold_l_s), &value_threshold, "0.5s", 0, HOUR_S,
     "longest round trip of a probe on a calm link, or auto"},
    {"threshold-l", MODEL_TRACE | MODEL_QUEUEING, AT(threshold_l_s), &value_threshold, "auto", 0, HOUR_S,
     "longest round trip of a probe on a calm link, or auto"},
    {"probe-interval", STEPPED, AT(probe_interval_s), &value_whole_seconds, "1s", 1, HOUR_S, "time between probes"},
    {"probe-interval", MODEL_QUEUEING, AT(probe_interval_s), &value_time, "1s", 0.01, HOUR_S, "time between probes"},
    {"congestion-duration", EVERY_MODEL, AT(congestion_duration_s), &value_time, "17.5s", 0.001, MONTH_S,
     "1/lambda, for probabilistic"},
    {"max-hold", EVERY_MODEL, AT(max_hold_s), &value_time, "20s", 0, HOUR_S, "longest hold"},

    {"duration", MODEL_PUBLISHED, AT(duration_s), &value_whole_seconds, "5000s", 2, MONTH_S,
     "how long messages keep coming"},
    {"large-interval", STEPPED, AT(large_interval_s), &value_whole_seconds, "5s", 1, MONTH_S,
     "time between large messages"},
    {"scale", STEPPED, AT(scale), &value_number, "10", 1, 500, "a large message's latency over a probe's"},
    {"overhead", STEPPED, AT(overhead_s), &value_time, "0.08s", 0, HOUR_S, "added to each large message's latency"},
    {"probe-lag", STEPPED, AT(probe_lag), &value_switch, "no", 0, 1, "a probe is known only after its round trip"},
    {"calm-min", MODEL_PUBLISHED, AT(calm_min_s), &value_time, "0.15s", 0, HOUR_S, "shortest calm round trip"},
    {"calm-max", MODEL_PUBLISHED, AT(calm_max_s), &value_time, "0.45s", 0, HOUR_S, "longest calm round trip"},
    {"burst-probability", MODEL_PUBLISHED, AT(burst_probability), &value_share, "0.1", 0, 1,
     "chance that a calm second starts a burst"},
    {"burst-min", MODEL_PUBLISHED, AT(burst_min_s), &value_whole_seconds, "10s", 1, MONTH_S, "shortest burst"},
    {"burst-max", MODEL_PUBLISHED, AT(burst_max_s), &value_whole_seconds, "24s", 1, MONTH_S, "longest burst"},
    {"burst-height-rate", MODEL_PUBLISHED, AT(burst_height_rate), &value_number, "0.3", 0.01, 1000,
     "1 / the mean seconds that a burst adds"},

    {"duration", MODEL_QUEUEING, AT(duration_s), &value_time, "29s", 1.001, 24 * HOUR_S,
     "how long messages keep coming"},
    {"rate", MODEL_QUEUEING, AT(rate_bit_s), &value_rate, "20Mbit", 1e3, 1e10, "the calm link's rate"},
    {"delay", MODEL_QUEUEING, AT(delay_s), &value_time, "25ms", 0.0001, 60, "its one-way delay"},
    {"buffer", MODEL_QUEUEING, AT(buffer_bytes), &value_size, "250KB", 3000, 1e9, "its drop-tail buffer"},
    {"loss", MODEL_QUEUEING, AT(loss), &value_share, "0%", 0, 0.5, "packets that it loses by chance"},
    {"dip-start", MODEL_QUEUEING, AT(dip_start_s), &value_time, "5s", 0, MONTH_S, "when the link dips"},
    {"dip-length", MODEL_QUEUEING, AT(dip_length_s), &value_time, "15s", 0, MONTH_S, "for how long; 0 for no dip"},
    {"dip-every", MODEL_QUEUEING, AT(dip_every_s), &value_time, "0", 0, MONTH_S, "how often; 0 for once"},
    {"dip-rate", MODEL_QUEUEING, AT(dip_rate_bit_s), &value_rate, "1Mbit", 1e3, 1e10, "the rate during a dip"},
    {"dip-delay", MODEL_QUEUEING, AT(dip_delay_s), &value_time, "0", 0, 60, "delay added during a dip"},
    {"dip-loss", MODEL_QUEUEING, AT(dip_loss), &value_share, "0%", 0, 0.5, "packets lost during a dip"},
    {"large-size", MODEL_QUEUEING, AT(large_bytes), &value_size, "1MB", 1, 268435455, "size of a large message"},
    {"large-interval", MODEL_QUEUEING, AT(large_interval_s), &value_time, "3s", 0.001, MONTH_S,
     "time between large messages, from 1 s on"},
    {"large-count", MODEL_QUEUEING, AT(large_count), &value_count, "1", 1, 1e6, "how many come at once"},
    {"small-size", MODEL_QUEUEING, AT(small_bytes), &value_size, "100", 1, 1e6, "size of a small message"},
    {"small-interval", MODEL_QUEUEING, AT(small_interval_s), &value_time, "100ms", 0.0001, MONTH_S,
     "time between small messages"},
    {"probes", MODEL_QUEUEING, AT(probes), &value_switch, "yes", 0, 1, "whether the subscriber takes probes"},
    {"probe-size", MODEL_QUEUEING, AT(probe_bytes), &value_size, "10KB", 1, 1e6, "size of a probe"},
    /* clang-format on */
};
#define FLAG_COUNT (sizeof flags / sizeof *flags)
_Static_assert(FLAG_COUNT <= FLAGS_MOST, "struct command has a list for each flag");

static const char *model_name(enum model model)
{
    return model == MODEL_QUEUEING ? "--model queueing" : model == MODEL_TRACE ? "--trace" : "--model published";
}

static _Noreturn void print_help(void)
{
    printf("Usage: lanes-sim [--model published | --model queueing | --trace FILE] [FLAG VALUE[,VALUE...]]...\n\n"
           "Runs the plugin's policies on a simulated link, and prints a row of CSV for each combination of values.\n\n"
           "  --model published      the simulation of Tseng et al. (the default)\n"
           "  --model queueing       large and small messages share one TCP connection over a link that dips\n"
           "  --trace FILE           the published model on your own round trips, as CSV or ping output (- for\n"
           "                         standard input); the rows are ranked\n"
           "  --policy LIST          default: all of");
    for (const struct policy *const *policy = policies; *policy; policy++)
        printf(" %s,", (*policy)->name);
    printf("\n                         and clairvoyant, or in the queueing model stock\n"
           "  --seeds N              runs for each row (30)\n"
           "  --seed N               the first run's seed (1)\n"
           "  --help, --version\n");
    for (unsigned model = MODEL_PUBLISHED; model <= MODEL_QUEUEING; model *= 2) {
        printf("\nWith %s:\n", model_name(model));
        for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
            if (flag->models & model)
                printf("  --%-20s %s (%s)\n", flag->name, flag->help, flag->fallback);
        }
    }
    exit(0);
}

static double parse_value(const struct flag *flag, const char *text)
{
    double value;

    if (!flag->kind->parse(text, &value))
        fail("--%s: '%s' is not %s", flag->name, text, flag->kind->example);
    if (value < flag->least || value > flag->most)
        fail("--%s: '%s' is not between %.12g and %.12g%s", flag->name, text, flag->least, flag->most,
             flag->kind->unit);
    return value;
}

static void add_values(struct command *command, const char *name, char *list_text)
{
    size_t row = 0;

    while (row < FLAG_COUNT && !(strcmp(flags[row].name, name) == 0 && (flags[row].models & command->model)))
        row++;
    if (row == FLAG_COUNT)
        fail("--%s does not go with %s; see --help", name, model_name(command->model));

    struct value_list *list = &command->lists[row];
    list->given = true;
    for (char *text; (text = strsep(&list_text, ","));) {
        if (list->count == LIST_MOST)
            fail("--%s takes at most %d values", name, LIST_MOST);
        list->values[list->count++] = parse_value(&flags[row], trim(text));
    }
}

static const struct policy *yardstick(const struct command *command)
{
    return command->model == MODEL_QUEUEING ? &stock : &clairvoyant;
}

static void add_policy(struct command *command, const struct policy *policy)
{
    if (command->policy_count == LIST_MOST)
        fail("--policy takes at most %d values", LIST_MOST);
    command->policies[command->policy_count++] = policy;
}

static void add_every_policy(struct command *command)
{
    for (const struct policy *const *policy = policies; *policy; policy++)
        add_policy(command, *policy);
    add_policy(command, yardstick(command));
}

static _Noreturn void fail_on_policy(const struct command *command, const char *name)
{
    char known[256] = "";

    for (const struct policy *const *policy = policies; *policy; policy++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s, ", (*policy)->name);
    fail("--policy: '%s' is not one of %s%s (with %s)", name, known, yardstick(command)->name,
         model_name(command->model));
}

static void add_policies(struct command *command, char *list_text)
{
    for (char *name; (name = strsep(&list_text, ","));) {
        name = trim(name);
        if (strcasecmp(name, "all") == 0)
            add_every_policy(command);
        else if (strcasecmp(name, yardstick(command)->name) == 0)
            add_policy(command, yardstick(command));
        else if (policy_by_name(name))
            add_policy(command, policy_by_name(name));
        else
            fail_on_policy(command, name);
    }
}

static double parse_whole(const char *name, const char *text, double least, double most)
{
    return parse_value(&(struct flag){.name = name, .kind = &value_count, .least = least, .most = most}, text);
}

static enum model parse_model(const char *text)
{
    if (strcasecmp(text, "published") == 0)
        return MODEL_PUBLISHED;
    if (strcasecmp(text, "queueing") == 0 || strcasecmp(text, "queuing") == 0)
        return MODEL_QUEUEING;
    fail("--model: '%s' is neither published nor queueing", text);
}

enum {
    OPTION_POLICY = 256,
    OPTION_MODEL,
    OPTION_TRACE,
    OPTION_SEEDS,
    OPTION_SEED,
    OPTION_VERSION,
    OPTION_LIST
};
static const struct option plain_options[] = {
    {"policy", required_argument, NULL, OPTION_POLICY},
    {"model", required_argument, NULL, OPTION_MODEL},
    {"trace", required_argument, NULL, OPTION_TRACE},
    {"seeds", required_argument, NULL, OPTION_SEEDS},
    {"seed", required_argument, NULL, OPTION_SEED},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"help", no_argument, NULL, 'h'},
};
#define PLAIN_COUNT (sizeof plain_options / sizeof *plain_options)

/* The first pass finds the model, on which the meaning of the lists depends. */
static void read_plain_option(struct command *command, int option)
{
    switch (option) {
    case OPTION_MODEL:
        command->model = parse_model(optarg);
        break;
    case OPTION_TRACE:
        if (command->trace_path)
            fail("--trace takes one file");
        command->trace_path = optarg;
        break;
    case OPTION_SEEDS:
        command->seeds = (size_t)parse_whole("seeds", optarg, 1, MOST_SEEDS);
        break;
    case OPTION_SEED:
        command->first_seed = (uint64_t)parse_whole("seed", optarg, 0, UINT32_MAX);
        break;
    case OPTION_VERSION:
        command->version = true;
        break;
    case 'h':
        print_help();
    case '?':
        fail("see --help for the flags");
    default:
        break;
    }
}

static void read_arguments(struct command *command, int argc, char **argv)
{
    struct option options[PLAIN_COUNT + FLAG_COUNT + 1] = {{0}};
    int option, index;

    memcpy(options, plain_options, sizeof plain_options);
    /* getopt takes an abbreviation that fits several options with one value, so each gets its own. */
    for (size_t row = 0; row < FLAG_COUNT; row++)
        options[PLAIN_COUNT + row] = (struct option){flags[row].name, required_argument, NULL, OPTION_LIST + (int)row};

    while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1)
        read_plain_option(command, option);
    if (optind < argc)
        fail("'%s' follows no flag; join the values of a list with commas", argv[optind]);
    if (command->trace_path && command->model == MODEL_QUEUEING)
        fail("--trace does not go with --model queueing");
    if (command->trace_path)
        command->model = MODEL_TRACE;

    optind = 0;
    while ((option = getopt_long(argc, argv, "h", options, &index)) != -1) {
        if (option == OPTION_POLICY)
            add_policies(command, optarg);
        else if (option >= OPTION_LIST)
            add_values(command, options[index].name, optarg);
    }
}

void command_parse(struct command *command, int argc, char **argv)
{
    *command = (struct command){.model = MODEL_PUBLISHED, .first_seed = 1, .seeds = 30, .combinations = 1};
    read_arguments(command, argc, argv);
    /* A trace leaves nothing to chance. */
    if (command->model == MODEL_TRACE)
        command->seeds = 1;
    if (command->policy_count == 0)
        add_every_policy(command);
    for (size_t row = 0; row < FLAG_COUNT; row++) {
        struct value_list *list = &command->lists[row];
        if (!list->given && (flags[row].models & command->model))
            list->values[list->count++] = parse_value(&flags[row], flags[row].fallback);
        if (list->count > 0)
            command->combinations *= list->count;
        if (command->combinations * command->policy_count > MOST_ROWS)
            fail("the lists make more than %d rows", MOST_ROWS);
    }
}

struct setting command_setting(const struct command *command, size_t combination)
{
    struct setting setting = {0};

    for (size_t row = FLAG_COUNT; row-- > 0;) {
        const struct value_list *list = &command->lists[row];
        if (list->count == 0)
            continue;
        *(double *)((char *)&setting + flags[row].offset) = list->values[combination % list->count];
        combination /= list->count;
        setting.max_hold_given |= list->given && flags[row].offset == AT(max_hold_s);
    }
    if (setting.calm_min_s > setting.calm_max_s)
        fail("--calm-min (%g s) is above --calm-max (%g s)", setting.calm_min_s, setting.calm_max_s);
    if (setting.burst_min_s > setting.burst_max_s)
        fail("--burst-min (%g s) is above --burst-max (%g s)", setting.burst_min_s, setting.burst_max_s);
    if (setting.dip_every_s > 0 && setting.dip_every_s < SHORTEST_DIP_PERIOD_S)
        fail("--dip-every (%g s) is neither 0 nor at least %g s", setting.dip_every_s, SHORTEST_DIP_PERIOD_S);
    if (setting.dip_every_s > 0 && setting.dip_every_s <= setting.dip_length_s)
        fail("--dip-every (%g s) is not above --dip-length (%g s)", setting.dip_every_s, setting.dip_length_s);
    return setting;
}

static bool is_column(const struct command *command, size_t row)
{
    size_t offset = flags[row].offset;

    return command->lists[row].given ||
           (command->lists[row].count > 0 && (offset == AT(threshold_l_s) || offset == AT(probe_interval_s)));
}

void command_print_names(const struct command *command, FILE *out)
{
    for (size_t row = 0; row < FLAG_COUNT; row++) {
        if (!is_column(command, row))
            continue;
        fputc(',', out);
        for (const char *letter = flags[row].name; *letter; letter++)
            fputc(*letter == '-' ? '_' : *letter, out);
        fputs(flags[row].kind->suffix, out);
    }
}

void command_print_values(const struct command *command, const struct setting *setting, FILE *out)
{
    for (size_t row = 0; row < FLAG_COUNT; row++) {
        if (!is_column(command, row))
            continue;
        double value = *(const double *)((const char *)setting + flags[row].offset);
        if (flags[row].kind == &value_switch)
            fputs(value > 0 ? ",yes" : ",no", out);
        else if (flags[row].kind == &value_threshold && value == 0)
            fputs(",auto", out);
        else
            fprintf(out, ",%.12g", value);
    }
}
