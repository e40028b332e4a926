/* The spool on a real file, against a model that knows every payload. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/budget.h"
#include "spool/buffer.h"
#include "spool/file.h"
#include "unit.h"

#define ITEMS 48
#define LIMIT_BYTES (6 * MEGABYTE)

struct item {
    uint8_t *expected;
    size_t length;
    uint8_t *address; /* Once it is in the spool */
    struct spool_buffer *buffer;
    bool in_batch;
};

static struct item items[ITEMS];
static struct spool *spool;
static unsigned short seed[3];

static size_t below(size_t bound)
{
    return (size_t)nrand48(seed) % bound;
}

static void piece_done(void *context, struct spool_piece *piece, uint8_t *address)
{
    (void)context;
    struct item *item = piece->owner;
    item->address = address;
    item->in_batch = false;
}

static int open_spool(void **state)
{
    (void)state;
    seed[0] = seed[1] = seed[2] = 1;
    spool = spool_open(&(struct spool_settings){spool_file_create("."), LIMIT_BYTES, 512 * KILOBYTE, 256 * KILOBYTE,
                                                64 * MEGABYTE, NULL});
    return spool ? 0 : -1;
}

static int close_spool(void **state)
{
    (void)state;
    spool_close(spool);
    for (int i = 0; i < ITEMS; i++)
        free(items[i].expected);
    memset(items, 0, sizeof items);
    return 0;
}

static void settle(void)
{
    for (spool_turn(spool); spool->writer.uncollected > 0; spool_turn(spool))
        worker_wait(&spool->writer);
}

static void invent(struct item *item, size_t length)
{
    *item = (struct item){.expected = malloc(length), .length = length};
    assert_non_null(item->expected);
    size_t salt = below(1U << 30);
    for (size_t i = 0; i < length; i++)
        item->expected[i] = (uint8_t)((salt + i) * 2654435761U >> 13);
}

static void write_waiting(void)
{
    bool begun = false;
    for (struct item *item = items; item < items + ITEMS; item++) {
        if (!item->expected || item->address || item->in_batch)
            continue;
        begun = begun || spool_batch_begin(spool, item->length);
        item->in_batch =
            begun && spool_batch_add(spool, (struct spool_piece){item->expected, item->length, item, piece_done});
    }
    if (begun)
        spool_batch_write(spool);
}

/* Returns false if it is reported as damaged. */
static bool reads_back(const struct item *item)
{
    for (size_t offset = 0; offset < item->length;) {
        const void *bytes;
        ptrdiff_t count = cache_read(&spool->cache, item->address + offset, item->length - offset, &bytes);
        if (count == CACHE_DAMAGED)
            return false;
        if (count > 0) {
            assert_memory_equal(bytes, item->expected + offset, (size_t)count);
            offset += (size_t)count;
        } else {
            worker_wait(&spool->cache.reader);
            cache_turn(&spool->cache);
        }
    }
    return true;
}

static void forget(struct item *item)
{
    if (item->buffer)
        buffer_close(spool, item->buffer);
    else if (item->address)
        spool_release(spool, item->address, item->length);
    free(item->expected);
    *item = (struct item){0};
}

static void fill_some(struct item *item)
{
    size_t filled = item->buffer->filled;
    size_t count = below(2) ? item->length - filled : below(item->length - filled);
    memcpy(item->address + filled, item->expected + filled, count);
    buffer_set_filled(spool, item->buffer, filled + count);
}

static void act_on(struct item *item)
{
    if (!item->expected) {
        size_t pages = below(5);
        invent(item,
               below(2) || pages == 0 ? 1 + below(pages ? page_bytes(pages) : 500) : page_bytes(pages) - 1 + below(3));
        if (below(3) == 0) {
            item->buffer = buffer_open(spool, item->length);
            assert_non_null(item->buffer);
            item->address = item->buffer->bytes;
        }
    } else if (!item->in_batch && below(4) == 0) {
        forget(item);
    } else if (item->buffer && item->buffer->filled < item->length) {
        fill_some(item);
    } else if (item->address) {
        assert_true(reads_back(item));
        assert_true(cache_check_now(&spool->cache, item->address, item->length));
        assert_memory_equal(item->address, item->expected, item->length);
        assert_int_equal(item->address[item->length], 0);
    }
}

static void test_any_mix_reads_back_and_leaves_nothing(void **state)
{
    (void)state;
    for (int step = 0; step < 1500; step++) {
        act_on(&items[below(ITEMS)]);
        if (below(6) == 0 && !buffers_write_some(spool))
            write_waiting();
        if (below(8) == 0)
            settle();
        assert_true(spool_used_bytes(spool) <= LIMIT_BYTES);
    }
    settle();
    assert_true(spool_used_bytes(spool) > MEGABYTE);
    for (int i = 0; i < ITEMS; i++)
        forget(&items[i]);
    settle();

    struct stat about;
    assert_int_equal(fstat(spool->pages.file, &about), 0);
    assert_true(about.st_blocks * 512 < (off_t)SPOOL_PAGE_BYTES);
    assert_int_equal(spool_used_bytes(spool) + spool->buffer_bytes + spool->pages.taken_count, 0);
    assert_int_equal(spool->buffer_count + spool->filling_count + spool->cache.errors + spool->write_errors, 0);
}

static void test_the_journal_shares_the_limit(void **state)
{
    (void)state;
    spool->journal_bytes = LIMIT_BYTES - SPOOL_PAGE_BYTES;
    assert_false(spool_batch_begin(spool, SPOOL_PAGE_BYTES));
    assert_true(spool_batch_begin(spool, SPOOL_PAGE_BYTES - 1));
}

static void test_damage_is_confined_to_its_page(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        invent(&items[i], SPOOL_PAGE_BYTES - 1);
    write_waiting();
    settle();
    uint8_t wrong = (uint8_t)~items[1].expected[5];
    assert_int_equal(pwrite(spool->pages.file, &wrong, 1, items[1].address + 5 - spool->pages.base), 1);

    assert_true(reads_back(&items[0]));
    assert_false(reads_back(&items[1]));
    assert_true(reads_back(&items[2]));
    assert_int_equal(cache_prepare(&spool->cache, items[1].address, items[1].length), CACHE_DAMAGED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_any_mix_reads_back_and_leaves_nothing, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_the_journal_shares_the_limit, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_damage_is_confined_to_its_page, open_spool, close_spool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
