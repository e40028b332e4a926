#include "spool/runs.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>
#include <xxhash.h>

#include "base/numbers.h"

/* A second apart, which rides out a disk that resets itself. */
#define MOST_READS 5

static void set_bytes(struct run *run, uint8_t *bytes, uint32_t capacity)
{
    uint64_t growth = (uint64_t)capacity - run->capacity;
    run->runs->ram_bytes += growth;
    run->runs->unwritten_bytes += run->prev ? growth : 0;
    run->bytes = bytes;
    run->capacity = capacity;
}

static void drop_bytes(struct run *run)
{
    free(run->bytes);
    set_bytes(run, NULL, 0);
}

static void list(struct run *run)
{
    DL_APPEND(run->runs->unwritten, run);
    run->runs->unwritten_bytes += run->capacity;
    run->state = RUN_IN_RAM;
}

static void unlist(struct run *run)
{
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
    DL_DELETE(run->runs->unwritten, run);
    run->runs->unwritten_bytes -= run->capacity;
    run->prev = NULL;
}

bool run_reserve(struct runs *runs, struct run *run, size_t more)
{
    if (!run->runs) {
        run->runs = runs;
        runs->ram_bytes += runs->overhead_bytes;
    }
    if (run->length + more <= run->capacity)
        return true;
    uint32_t capacity = (uint32_t)most(run->length + more, run->capacity + run->capacity / 2);
    uint8_t *bytes = realloc(run->bytes, capacity);
    if (!bytes)
        return false;
    if (!run->prev)
        list(run);
    set_bytes(run, bytes, capacity);
    return true;
}

void run_free(struct run *run)
{
    run->freed = true;
    if (run->state == RUN_WRITING || run->state == RUN_READING)
        return;
    if (run->prev)
        unlist(run);
    if (run->address)
        spool_release(run->runs->spool, run->address, run->length);
    drop_bytes(run);
    run->runs->ram_bytes -= run->runs->overhead_bytes;
    free(run);
}

static void written(void *context, struct spool_piece *piece, uint8_t *address)
{
    (void)context;
    struct run *run = piece->owner;
    run->address = address;
    run->state = RUN_STORED;
    if (address)
        drop_bytes(run);
    else
        list(run);
    if (run->freed)
        run_free(run);
}

bool runs_write_some(struct runs *runs)
{
    if (!runs->unwritten || !spool_batch_begin(runs->spool, runs->unwritten->length))
        return false;
    for (struct run *run; (run = runs->unwritten) &&
                          spool_batch_add(runs->spool, (struct spool_piece){run->bytes, run->length, run, written});) {
        unlist(run);
        run->checksum = XXH3_64bits(run->bytes, run->length);
        run->state = RUN_WRITING;
    }
    spool_batch_write(runs->spool);
    return true;
}

int run_read_now(const struct run *run, uint8_t *bytes)
{
    const struct pages *pages = &run->runs->spool->pages;
    ssize_t length;
    for (int tries = 1; (length = pread(pages->file, bytes, run->length, run->address - pages->base)) < 0; tries++) {
        if (tries == MOST_READS)
            return errno;
        sleep(1);
    }
    return (size_t)length == run->length && XXH3_64bits(bytes, run->length) == run->checksum ? 0 : EBADMSG;
}

static void load(struct job *job)
{
    struct run *run = (struct run *)job;
    run->error = run_read_now(run, run->bytes);
}

bool run_read(struct run *run)
{
    struct runs *runs = run->runs;
    uint8_t *bytes = malloc(run->length);
    if (!bytes)
        return false;
    set_bytes(run, bytes, run->length);
    run->state = RUN_READING;
    run->job.run = load;
    runs->reading_bytes += run->length;
    worker_submit(&runs->reader, &run->job);
    return true;
}

void run_unload(struct run *run)
{
    if (run->state == RUN_READ) {
        drop_bytes(run);
        run->state = RUN_STORED;
    }
}

struct run *runs_collect(struct runs *runs)
{
    for (struct run *run; (run = (struct run *)worker_collect(&runs->reader));) {
        runs->reading_bytes -= run->length;
        run->state = run->error ? RUN_DAMAGED : RUN_READ;
        if (run->error) {
            drop_bytes(run);
            runs->spool->cache.errors++;
            runs->spool->cache.last_error = run->error;
        }
        if (!run->freed)
            return run;
        run_free(run);
    }
    return NULL;
}

void runs_close(struct runs *runs)
{
    while (runs->reader.uncollected > 0) {
        worker_wait(&runs->reader);
        runs_collect(runs);
    }
    worker_stop(&runs->reader);
}
