#include "sched/allowance.h"
#include "unit.h"

static const struct session_limits online = {
    .queued_messages = 10, .window_messages = 3, .socket_bytes = 1000, .online = true};

static int accepted(struct allowance *allowance, const struct session_limits *limits, bool needs_slot)
{
    int count = 0;
    for (enum account account; count < 5000 && (account = allowance_place(allowance, limits, needs_slot)); count++)
        allowance_charge(allowance, account, 100);
    return count;
}

TEST(test_connected_client_gets_the_room_that_stock_gives)
{
    struct allowance allowance = {0};
    assert_int_equal(accepted(&allowance, &online, true), 3 + 10 + 3);
    assert_int_equal(accepted(&allowance, &online, false), 1000 / 100 + 10);
}

TEST(test_offline_client_gets_the_bare_limit)
{
    struct session_limits limits = online;
    limits.online = false;
    assert_int_equal(accepted(&(struct allowance){0}, &limits, true), 10);
    limits.queued_bytes = 450;
    assert_int_equal(accepted(&(struct allowance){0}, &limits, true), 5);
}

TEST(test_zero_is_no_limit)
{
    struct allowance allowance = {0};
    struct session_limits limits = online;
    limits.queued_messages = 0;
    assert_int_equal(accepted(&allowance, &limits, true), 5000);
    assert_false(allowance_running_out(&allowance, &limits));
}

TEST(test_holding_ends_at_half_and_costs_no_room)
{
    struct allowance allowance = {0};
    int held = 0;
    for (; !allowance_running_out(&allowance, &online); held++) {
        allowance_excuse_held(&allowance);
        allowance_charge(&allowance, allowance_place(&allowance, &online, true), 100);
    }
    assert_int_equal(held, 3 + 5);
    assert_int_equal(accepted(&allowance, &online, true), 10 + 3 - 1);

    while (allowance.accounts[ACCOUNT_QUEUE].messages)
        allowance_refund(&allowance, ACCOUNT_QUEUE, 100);
    assert_int_equal(accepted(&allowance, &online, true), 10 + 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_connected_client_gets_the_room_that_stock_gives),
        cmocka_unit_test(test_offline_client_gets_the_bare_limit),
        cmocka_unit_test(test_zero_is_no_limit),
        cmocka_unit_test(test_holding_ends_at_half_and_costs_no_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
