/* The command line, and the sweep over its lists. */
#ifndef LANES_SIM_FLAGS_H
#define LANES_SIM_FLAGS_H

#include "sim/setting.h"

#include <stdio.h>

#define FLAGS_MOST 40
#define LIST_MOST 256

struct value_list {
    double values[LIST_MOST];
    size_t count;
    bool given;
};

struct command {
    enum model model;
    const char *trace_path;
    uint64_t first_seed;
    size_t seeds;
    const struct policy *policies[LIST_MOST];
    size_t policy_count;
    struct value_list lists[FLAGS_MOST]; /* one for each row of the table of flags */
    size_t combinations;                 /* of those lists' values */
    bool version;
};

/* Exits after --help, and on a mistake. */
void command_parse(struct command *command, int argc, char **argv);

/* The setting for one combination, but for its policy. Exits if its values contradict each other. */
struct setting command_setting(const struct command *command, size_t combination);

/* CSV cells, each led by a comma: the policies' own settings, and whatever else was given. */
void command_print_names(const struct command *command, FILE *out);
void command_print_values(const struct command *command, const struct setting *setting, FILE *out);

#endif
