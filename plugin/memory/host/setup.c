/* Turns the options into a budget and a spool. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/cgroup.h"
#include "memory/host/private.h"
#include "spool/file.h"

/* An upload takes addresses for all that it announces: enough for 32 to 1024 of the largest packets. The index of that
 * many, though not resident, counts where the kernel does not overcommit, so it goes by the machine's size. */
#define LEAST_ANNOUNCED_BYTES (8 * GIGABYTE)
#define MOST_ANNOUNCED_BYTES (256 * GIGABYTE)
#define ANNOUNCED_PER_USABLE_BYTE 256
/* The spool is written in batches of at least this. */
#define SMALLEST_USEFUL_SPOOL_BYTES (2 * SPOOL_PAGE_BYTES)

char *format_rough_size(char text[UNIT_TEXT_SIZE], uint64_t bytes)
{
    return format_size(text, bytes > 100 * MEGABYTE ? bytes / MEGABYTE * MEGABYTE : bytes);
}

bool memory_check(const struct lanes *lanes, char error[OPTION_ERROR_SIZE])
{
    const char *folder = lanes->memory->options.spool_dir;
    char parent[PATH_MAX];
    if (!folder || lanes->memory->spool)
        return true;
    snprintf(parent, sizeof parent, "%s", folder);
    int file = spool_file_create(access(folder, F_OK) == 0 ? folder : dirname(parent));
    if (file < 0)
        snprintf(error, OPTION_ERROR_SIZE, "Cannot create the spool in spool_dir %s: %s.", folder, strerror(errno));
    else
        close(file);
    return file >= 0;
}

static int create_in_spool_dir(const char *folder)
{
    int file = mkdir(folder, 0700) == 0 || errno == EEXIST ? spool_file_create(folder) : -1;
    if (file < 0)
        lanes_log(MOSQ_LOG_ERR, "Cannot create the spool in spool_dir %s: %s.", folder, strerror(errno));
    else if (spool_file_is_in_ram(file))
        lanes_log(MOSQ_LOG_WARNING, "spool_dir %s is a file system in RAM, so the spool saves no memory.", folder);
    return file;
}

static const char *fault_of(int file)
{
    if (file < 0)
        return strerror(errno);
    if (spool_file_is_in_ram(file))
        return "it is a file system in RAM";
    return spool_file_can_be_mapped(file) ? NULL : "its files cannot be mapped into memory";
}

static int create_temporary(const char **folder)
{
    int file = spool_file_create_temporary(folder);
    if (file < 0)
        lanes_log(MOSQ_LOG_WARNING, "No temporary folder is writable and on a disk. Set spool_dir to have a spool.");
    return file;
}

static int create_by_default(const char **folder)
{
    if (*folder) {
        int file = spool_file_create(*folder);
        const char *fault = fault_of(file);
        if (!fault)
            return file;
        lanes_log(MOSQ_LOG_WARNING, "Cannot keep the spool in %s: %s.", *folder, fault);
        if (file >= 0)
            close(file);
    }
    return create_temporary(folder);
}

static void log_settings(const struct memory *memory)
{
    char budget[UNIT_TEXT_SIZE], limit[UNIT_TEXT_SIZE];
    format_rough_size(budget, memory->budget.budget_bytes);
    if (memory->spool->limit_bytes == 0)
        lanes_log(MOSQ_LOG_INFO, "The memory budget is %s, and there is no spool.", budget);
    else
        lanes_log(MOSQ_LOG_INFO, "The memory budget is %s. The spool is in %s, and its limit is %s.", budget,
                  memory->spool_folder, format_rough_size(limit, memory->spool->limit_bytes));
}

static bool choose_folders(struct memory *memory, int *file)
{
    const char *spool_dir = memory->options.spool_dir;
    const char *folder = spool_dir ? spool_dir : mosquitto_persistence_location();
    folder = folder && *folder ? folder : NULL;
    /* A reload frees persistence_location. */
    if (spool_dir || mosquitto_persistence_enabled())
        snprintf(memory->journal_folder, PATH_MAX, "%s", folder ? folder : ".");
    *file = spool_dir ? create_in_spool_dir(spool_dir) : create_by_default(&folder);
    if (*file < 0 && spool_dir)
        return false;
    if (spool_dir && !spool_file_can_be_mapped(*file)) {
        lanes_log(MOSQ_LOG_WARNING, "Cannot keep the spool in %s: its files cannot be mapped into memory.", folder);
        close(*file);
        *file = create_temporary(&folder);
    }
    snprintf(memory->spool_folder, PATH_MAX, "%s", folder ? folder : "");
    return true;
}

static struct allowed_memory find_allowed_memory(void)
{
    struct mapping_limits limits = own_mapping_limits();
#ifdef M_ARENA_MAX
    /* Or glibc would reserve 64 MB of addresses for each thread that allocates. */
    if (limits.address_bytes != UINT64_MAX)
        mallopt(M_ARENA_MAX, 1);
#endif
    size_t heap_limit_bytes = mosquitto_memory_limit ? mosquitto_memory_limit() : 0;
    return allowed_memory(least(usable_memory_bytes(""), heap_limit_bytes ? heap_limit_bytes : UINT64_MAX), limits);
}

static uint64_t number_given_for(struct lanes *lanes, const char *name)
{
    char error[OPTION_ERROR_SIZE];
    const struct text_list *given = &options_find(&lanes->options, name, "", error)->given;
    return given->count ? most(strtoull(given->items[0], NULL, 10), 1) : 1;
}

/* A size with no unit is bytes, though whoever writes a small one means megabytes or gigabytes. */
void memory_warn_of_sizes(const struct memory *memory, int file)
{
    char size[UNIT_TEXT_SIZE];
    uint64_t limit_bytes = memory->options.spool_limit_bytes;
    if (memory->options.budget_bytes > memory->usable_bytes)
        lanes_log(MOSQ_LOG_WARNING, "memory_budget is more than the %s that this broker may use.",
                  format_rough_size(size, memory->usable_bytes));
    if (limit_bytes > 0 && limit_bytes < SMALLEST_USEFUL_SPOOL_BYTES) {
        uint64_t number = number_given_for(memory->lanes, "spool_limit");
        lanes_log(MOSQ_LOG_WARNING,
                  "spool_limit is %" PRIu64 " bytes, which is too little to spool anything. Did you mean %" PRIu64
                  "MB or %" PRIu64 "GB? For no spool, write 0.",
                  limit_bytes, number, number);
    } else if (limit_bytes != SPOOL_LIMIT_AUTO && file >= 0 && limit_bytes > spool_file_free_bytes(file)) {
        lanes_log(MOSQ_LOG_WARNING, "spool_limit is more than the %s that is free in %s.",
                  format_rough_size(size, spool_file_free_bytes(file)), memory->spool_folder);
    }
}

bool memory_configure(struct memory *memory)
{
    const struct memory_options *options = &memory->options;
    struct allowed_memory allowed = find_allowed_memory();
    memory->usable_bytes = allowed.usable_bytes;
    memory->budget = budget_of(options->budget_bytes, allowed.usable_bytes);
    uint64_t announced_bytes = least(allowed.usable_bytes * ANNOUNCED_PER_USABLE_BYTE, MOST_ANNOUNCED_BYTES);
    struct spool_settings settings = {
        .limit_bytes = options->spool_limit_bytes,
        .batch_bytes = memory->budget.batch_bytes,
        .cache_bytes = memory->budget.cache_bytes,
        .buffer_bytes = memory->budget.last_bytes + most(announced_bytes, LEAST_ANNOUNCED_BYTES),
        .context = memory,
        .address_bytes = allowed.spool_address_bytes,
    };
    if (!choose_folders(memory, &settings.file))
        return false;
    memory_warn_of_sizes(memory, settings.file);
    if (settings.limit_bytes == SPOOL_LIMIT_AUTO)
        settings.limit_bytes = spool_file_free_bytes(settings.file) / 2;
    memory->spool = spool_open(&settings);
    if (!memory->spool) {
        lanes_log(MOSQ_LOG_ERR, "Cannot open the spool in %s: %s.", memory->spool_folder, strerror(errno));
        return false;
    }
    log_settings(memory);
    return true;
}
