/* Follows a reload that changes memory_budget or spool_limit. */
#include "memory/host/private.h"
#include "spool/file.h"

/* Between the marks at which spooling starts and memory counts as full. */
#define SHRINKING_PERCENT 75

static void set_budget(struct memory *memory, uint64_t bytes)
{
    struct budget budget = budget_of(bytes, memory->usable_bytes);
    /* The spool was opened with these. */
    budget.batch_bytes = memory->budget.batch_bytes;
    budget.cache_bytes = memory->budget.cache_bytes;
    memory->budget = budget;
}

/* A budget that fell at once would find memory full, and discard. So it keeps just above what is in use, where
 * payloads move to the spool, and follows that down. */
void resizing_shrink(struct memory *memory)
{
    uint64_t bytes = most(memory->smaller_budget_bytes, memory_used(memory) / SHRINKING_PERCENT * 100);
    if (bytes < memory->budget.budget_bytes)
        set_budget(memory, bytes);
    if (bytes == memory->smaller_budget_bytes)
        memory->smaller_budget_bytes = 0;
}

static void resize_budget(struct memory *memory)
{
    uint64_t bytes = budget_of(memory->options.budget_bytes, memory->usable_bytes).budget_bytes;
    memory->smaller_budget_bytes = bytes < memory->budget.budget_bytes ? bytes : 0;
    if (memory->smaller_budget_bytes)
        resizing_shrink(memory);
    else
        set_budget(memory, bytes);
}

static void resize_spool(struct memory *memory)
{
    struct spool *spool = memory->spool;
    char size[UNIT_TEXT_SIZE];
    uint64_t bytes = memory->options.spool_limit_bytes;
    if (spool->pages.file < 0)
        return;
    if (bytes == SPOOL_LIMIT_AUTO)
        bytes = (spool_file_free_bytes(spool->pages.file) + spool_used_bytes(spool)) / 2;
    spool_set_limit(spool, bytes);
    if (spool->limit_bytes < bytes)
        lanes_log(MOSQ_LOG_WARNING, "Without a restart, the spool can grow only to %s.",
                  format_rough_size(size, spool->limit_bytes));
}

void resizing_reconfigured(struct lanes *lanes)
{
    struct memory *memory = lanes->memory;
    bool budget = options_changed(&lanes->options, &memory->options.budget_bytes);
    bool limit = options_changed(&lanes->options, &memory->options.spool_limit_bytes);
    if (budget)
        resize_budget(memory);
    if (limit)
        resize_spool(memory);
    if (budget || limit)
        memory_warn_of_sizes(memory, memory->spool->pages.file);
    pausing_review_soon(memory);
}
