/* The budget's marks, and how they fit a process's limits. */
#include "memory/budget.h"
#include "spool/pages.h"
#include "unit.h"

static void test_marks_rise_for_every_budget(void **state)
{
    (void)state;
    for (uint64_t bytes = SMALLEST_BUDGET_BYTES; bytes < 4096 * GIGABYTE; bytes += bytes / 3) {
        struct budget budget = budget_of(bytes, UINT64_MAX);
        assert_true(budget.spill_bytes < budget.full_bytes && budget.full_bytes < budget.full_for_small_bytes);
        assert_true(budget.full_for_small_bytes < bytes && bytes <= budget.ceiling_bytes);
        assert_true(budget.ceiling_bytes < budget.last_bytes);
        assert_true(bytes < 128 * MEGABYTE || budget.ceiling_bytes == bytes);
    }
}

static void test_the_reserves_shrink_to_what_is_usable(void **state)
{
    (void)state;
    assert_int_equal(budget_of(64 * MEGABYTE, 128 * MEGABYTE).last_bytes, 80 * MEGABYTE);
    assert_int_equal(budget_of(0, 0).budget_bytes, SMALLEST_BUDGET_BYTES);
    for (uint64_t usable = MEGABYTE; usable < 4096 * GIGABYTE; usable += usable / 3) {
        struct budget automatic = budget_of(0, usable), too_much = budget_of(usable, usable);
        assert_int_equal(automatic.budget_bytes, usable / 2);
        assert_true(automatic.budget_bytes <= automatic.ceiling_bytes);
        assert_true(automatic.ceiling_bytes < automatic.last_bytes && automatic.last_bytes <= usable / 8 * 5);
        assert_true(usable <= too_much.ceiling_bytes && too_much.ceiling_bytes < too_much.last_bytes);
    }
}

static void test_heap_and_spool_fit_the_mapping_limits_together(void **state)
{
    (void)state;
    struct allowed_memory unlimited = allowed_memory(GIGABYTE, (struct mapping_limits){UINT64_MAX, UINT64_MAX});
    assert_int_equal(unlimited.usable_bytes, GIGABYTE);
    assert_true(unlimited.spool_address_bytes > 4096 * GIGABYTE);
    for (uint64_t limit = 4 * MEGABYTE; limit < 64 * GIGABYTE; limit += limit / 3) {
        struct allowed_memory allowed = allowed_memory(GIGABYTE, (struct mapping_limits){limit, UINT64_MAX});
        assert_true(allowed.usable_bytes <= GIGABYTE && allowed.usable_bytes + allowed.spool_address_bytes <= limit);
        allowed = allowed_memory(GIGABYTE, (struct mapping_limits){UINT64_MAX, limit});
        uint64_t index_bytes = allowed.spool_address_bytes / SPOOL_PAGE_BYTES * sizeof(struct page);
        assert_true(allowed.usable_bytes + index_bytes <= limit && allowed.spool_address_bytes > 100 * limit);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_marks_rise_for_every_budget),
        cmocka_unit_test(test_the_reserves_shrink_to_what_is_usable),
        cmocka_unit_test(test_heap_and_spool_fit_the_mapping_limits_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
