/* Turns the options into a budget and a spool. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/host/private.h"
#include "spool/file.h"

/* Uploads that wait for room take addresses and nothing else: enough for this many of the largest packets. */
#define BUFFERS_WAITING 32
#define LARGEST_PACKET_BYTES (256 * MEGABYTE)

char *format_rough_size(char text[UNIT_TEXT_SIZE], uint64_t bytes)
{
    return format_size(text, bytes > 100 * MEGABYTE ? bytes / MEGABYTE * MEGABYTE : bytes);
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

static int create_by_default(const char **folder)
{
    if (*folder) {
        int file = spool_file_create(*folder);
        if (file >= 0 && !spool_file_is_in_ram(file))
            return file;
        lanes_log(MOSQ_LOG_WARNING, "Cannot keep the spool in %s: %s.", *folder,
                  file < 0 ? strerror(errno) : "it is a file system in RAM");
        if (file >= 0)
            close(file);
    }
    int file = spool_file_create_temporary(folder);
    if (file < 0)
        lanes_log(MOSQ_LOG_WARNING, "No temporary folder is writable and on a disk. Set spool_dir to have a spool.");
    return file;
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
    snprintf(memory->spool_folder, PATH_MAX, "%s", folder ? folder : "");
    return *file >= 0 || !spool_dir;
}

bool memory_configure(struct memory *memory)
{
    const struct memory_options *options = &memory->options;
    uint64_t usable_bytes = usable_memory_bytes("");
    memory->budget = budget_of(options->budget_bytes ? options->budget_bytes : usable_bytes / 2);
    if (memory->budget.budget_bytes > usable_bytes) {
        char usable[UNIT_TEXT_SIZE];
        lanes_log(MOSQ_LOG_WARNING, "memory_budget is more than the %s that this broker may use.",
                  format_rough_size(usable, usable_bytes));
    }
    struct spool_settings settings = {
        .limit_bytes = options->spool_limit_bytes,
        .batch_bytes = memory->budget.batch_bytes,
        .cache_bytes = memory->budget.cache_bytes,
        .buffer_bytes = memory->budget.last_bytes + BUFFERS_WAITING * LARGEST_PACKET_BYTES,
        .context = memory,
    };
    if (!choose_folders(memory, &settings.file))
        return false;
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
