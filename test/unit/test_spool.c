/* The spool on a real file, against a model that knows every payload. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/budget.h"
#include "spool/buffer.h"
#include "spool/file.h"
#include "spool/reader.h"
#include "unit.h"

#define ITEMS 48
#define LIMIT_BYTES (6 * MEGABYTE)
#define PAGE_FILLING_BYTES (SPOOL_PAGE_BYTES - 1 - 2 * CHECKSUM_BYTES)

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
static struct sigaction spool_action;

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
                                                64 * MEGABYTE, NULL, 0});
    sigaction(SIGSEGV, NULL, &spool_action);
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

static struct payload_span span_of(const struct item *item)
{
    return (struct payload_span){item->address, item->length};
}

static void await_cache(void)
{
    worker_wait(&spool->cache.reader);
    cache_turn(&spool->cache);
}

/* One write to a socket that takes up to `room` bytes. Returns how many, or CACHE_DAMAGED. */
static ptrdiff_t send_some(struct reader *reader, const struct item *item, size_t offset, size_t room)
{
    size_t offered = 0;
    while (offset + offered < item->length) {
        const void *bytes;
        ptrdiff_t count = reader_read(reader, &spool->cache, span_of(item), offset + offered, &bytes);
        if (count == CACHE_DAMAGED)
            return count;
        if (count == CACHE_NOT_YET)
            break;
        assert_int_equal(memcmp(bytes, item->expected + offset + offered, (size_t)count), 0);
        offered += (size_t)count;
    }
    size_t sent = offered < room ? offered : room;
    reader_follow_socket(reader, &spool->cache, reader->socket_bytes + sent);
    return (ptrdiff_t)sent;
}

/* Returns false if it is reported as damaged. */
static bool reads_back(const struct item *item)
{
    struct reader reader = {0};
    for (size_t offset = 0; offset < item->length; await_cache()) {
        ptrdiff_t count = send_some(&reader, item, offset, SIZE_MAX);
        if (count == CACHE_DAMAGED)
            return false;
        offset += (size_t)count;
    }
    return true;
}

/* As another plugin would, wherever the payload lies. */
static void edit(struct item *item)
{
    /* cmocka puts its own handler in place for each test. */
    struct sigaction before;
    sigaction(SIGSEGV, &spool_action, &before);
    size_t first = below(item->length);
    for (size_t at = first; at < item->length; at += 1 + below(SPOOL_PAGE_BYTES))
        ((volatile uint8_t *)item->address)[at] = ++item->expected[at];
    sigaction(SIGSEGV, &before, NULL);
}

static void forget(struct item *item)
{
    if (item->buffer)
        buffer_close(spool, item->buffer);
    else if (item->address)
        spool_release(spool, item->address, item->length);
    free(item->expected); // NOLINT(clang-analyzer-unix.Malloc): invent() allocates it anew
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
        if (below(4) == 0 && !(spool->write.busy && item->buffer == spool->write.buffer))
            edit(item);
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
    assert_int_equal(spool->buffer_count + spool->cache.errors + spool->write_errors, 0);
}

static void test_the_journal_shares_the_limit(void **state)
{
    (void)state;
    spool->journal_bytes = LIMIT_BYTES - SPOOL_PAGE_BYTES;
    assert_false(spool_batch_begin(spool, PAGE_FILLING_BYTES + 1));
    assert_true(spool_batch_begin(spool, PAGE_FILLING_BYTES));
}

static void damage(const struct item *item, size_t offset)
{
    uint8_t wrong = (uint8_t)~item->expected[offset];
    assert_int_equal(pwrite(spool->pages.file, &wrong, 1, item->address + offset - spool->pages.base), 1);
}

static void test_damage_is_confined_to_its_page(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        invent(&items[i], PAGE_FILLING_BYTES);
    write_waiting();
    settle();
    damage(&items[1], 5);

    assert_true(reads_back(&items[0]));
    assert_false(reads_back(&items[1]));
    assert_true(reads_back(&items[2]));
    assert_int_equal(reader_prepare(&(struct reader){0}, &spool->cache, span_of(&items[1])), CACHE_DAMAGED);
}

static void test_damage_shows_in_any_byte_and_no_edit_hides_it(void **state)
{
    (void)state;
    for (int round = 0; round < 90; round++) {
        invent(&items[0], 1 + below(SPOOL_PAGE_BYTES));
        invent(&items[1], 1 + below(round % 2 ? 1000 : 2 * SPOOL_PAGE_BYTES));
        for (; !items[1].address; settle())
            write_waiting();
        size_t places[] = {0, items[1].length - 1, below(items[1].length)};
        damage(&items[1], places[below(3)]);
        if (round % 5 == 0)
            edit(&items[1]);
        assert_false(round % 3 ? reads_back(&items[1])
                               : cache_check_now(&spool->cache, items[1].address, items[1].length));
        forget(&items[0]);
        forget(&items[1]);
    }
}

static void test_an_edit_during_the_write_is_not_lost(void **state)
{
    (void)state;
    invent(&items[0], 100000);
    invent(&items[1], 100);
    write_waiting();
    worker_wait(&spool->writer);
    items[0].expected[50000]++;
    settle();
    assert_null(items[0].address);
    assert_true(reads_back(&items[1]));

    struct item *item = &items[2];
    invent(item, 200000);
    item->buffer = buffer_open(spool, item->length);
    item->address = memcpy(item->buffer->bytes, item->expected, item->length);
    buffer_set_filled(spool, item->buffer, item->length);
    assert_true(buffers_write_some(spool));
    worker_wait(&spool->writer);
    item->address[100000] = ++item->expected[100000];
    for (settle(); buffers_write_some(spool);)
        settle();
    assert_int_equal(spool->buffer_bytes, 0);
    assert_true(reads_back(item));
}

/* Each has one payload, its socket takes a little at a time, and together they want many times the cache. */
static void test_slow_readers_read_at_most_twice_what_they_send(void **state)
{
    (void)state;
    for (size_t length = 128; length < LIMIT_BYTES / ITEMS; length += length / 2) {
        struct reader readers[ITEMS] = {0};
        size_t sent[ITEMS] = {0};
        for (int i = 0; i < ITEMS; i++)
            invent(&items[i], length);
        for (; !items[ITEMS - 1].address; settle())
            write_waiting();
        spool->cache.read_bytes = 0;
        for (size_t left = ITEMS * length; left > 0; await_cache()) {
            size_t i = below(ITEMS);
            for (size_t before = sent[i]; sent[i] == before && sent[i] < length; await_cache()) {
                if (sent[i] > 0 || reader_prepare(&readers[i], &spool->cache, span_of(&items[i])) > 0)
                    sent[i] += (size_t)send_some(&readers[i], &items[i], sent[i], 32 * KILOBYTE + below(8192));
                left -= sent[i] - before;
            }
        }
        assert_in_range(spool->cache.read_bytes, ITEMS * length, 2 * length * ITEMS);
        for (int i = 0; i < ITEMS; i++)
            forget(&items[i]);
    }
}

static void test_a_buffer_is_charged_for_what_has_come(void **state)
{
    (void)state;
    struct spool_buffer *first = buffer_open(spool, 4 * MEGABYTE), *second = buffer_open(spool, 4 * MEGABYTE);
    buffer_set_filled(spool, first, 100);
    assert_true(buffer_claim_disk(spool, first) && buffer_claim_disk(spool, second));
    assert_int_equal(spool->buffer_bytes + spool_used_bytes(spool), 100);

    buffer_set_filled(spool, first, 3 * MEGABYTE);
    assert_true(buffer_claim_disk(spool, first));
    assert_int_equal(spool_used_bytes(spool), 3 * MEGABYTE);
    assert_false(buffer_claim_disk(spool, second));
    buffer_close(spool, first);
    assert_true(buffer_claim_disk(spool, second));
}

static void test_the_index_is_small(void **state)
{
    (void)state;
    assert_true(pages_for(3 * GIGABYTE) * sizeof(struct page) < 2 * MEGABYTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_any_mix_reads_back_and_leaves_nothing, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_the_journal_shares_the_limit, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_damage_is_confined_to_its_page, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_damage_shows_in_any_byte_and_no_edit_hides_it, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_an_edit_during_the_write_is_not_lost, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_slow_readers_read_at_most_twice_what_they_send, open_spool, close_spool),
        cmocka_unit_test_setup_teardown(test_a_buffer_is_charged_for_what_has_come, open_spool, close_spool),
        cmocka_unit_test(test_the_index_is_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
