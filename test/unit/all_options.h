/* Every feature's options, without the features. */
#ifndef LANES_TEST_ALL_OPTIONS_H
#define LANES_TEST_ALL_OPTIONS_H

#include "bridge/options.h"
#include "catchup/options.h"
#include "control/options.h"
#include "late/options.h"
#include "link/options.h"
#include "memory/options.h"
#include "options/table.h"
#include "outbox/options.h"
#include "sched/options.h"
#include "site/options.h"
#include "status/options.h"
#include "tariff/options.h"

struct all_options {
    struct options table;
    struct link_options link;
    struct sched_options sched;
    struct site_prefix site_prefix;
    struct memory_options memory;
    struct outbox_options outbox;
    struct tariff_options tariff;
    struct bridge_options bridge;
    duration_t patience, late_after;
    struct status_options status;
    struct text_list control_users;
};

/* Frees what an earlier call loaded. */
static inline bool load_all(struct all_options *all, const struct option_line *given, size_t count,
                            char error[OPTION_ERROR_SIZE])
{
    options_free(&all->table);
    *all = (struct all_options){0};
    options_add_table(&all->table, link_options, &all->link);
    options_add_table(&all->table, sched_options, &all->sched);
    options_add_table(&all->table, site_options, &all->site_prefix);
    options_add_table(&all->table, memory_options, &all->memory);
    options_add_table(&all->table, outbox_options, &all->outbox);
    options_add_table(&all->table, tariff_options, &all->tariff);
    options_add_table(&all->table, bridge_options, &all->bridge);
    options_add_table(&all->table, catchup_options, &all->patience);
    options_add_table(&all->table, late_options, &all->late_after);
    options_add_table(&all->table, status_options, &all->status);
    options_add_table(&all->table, control_options, &all->control_users);
    return options_load(&all->table, given, count, error);
}

#endif
