#include "sched/allowance.h"

static enum account queue_account(bool needs_slot)
{
    return needs_slot ? ACCOUNT_QUEUE : ACCOUNT_QUEUE_QOS0;
}

static bool below(uint64_t used, uint64_t limit, uint64_t extra)
{
    return limit == 0 || used < limit + extra;
}

/* Stock applies no byte limit to a connected client's QoS 0. */
static uint64_t byte_limit(const struct session_limits *limits, bool needs_slot)
{
    return needs_slot || !limits->online ? limits->queued_bytes : 0;
}

enum account allowance_place(const struct allowance *allowance, const struct session_limits *limits, bool needs_slot)
{
    /* Stock takes an offline session's QoS 0 for as long as it would take QoS 1, and does not count it. */
    bool as_qos1 = needs_slot || !limits->online;
    struct tally extra = allowance->held[as_qos1];
    if (limits->online && needs_slot) {
        const struct tally *window = &allowance->accounts[ACCOUNT_WINDOW];
        if (below(window->messages, limits->window_messages, 0) && below(window->bytes, limits->window_bytes, 0))
            return ACCOUNT_WINDOW;
        /* Stock's queue for a connected client is longer by one more window. */
        extra.messages += limits->window_is_unset ? 0 : limits->window_messages;
        extra.bytes += limits->window_bytes;
    } else if (limits->online && allowance->accounts[ACCOUNT_SOCKET].bytes < limits->socket_bytes) {
        return ACCOUNT_SOCKET;
    }

    const struct tally *queued = &allowance->accounts[queue_account(as_qos1)];
    bool fits = below(queued->messages, limits->queued_messages, extra.messages) &&
                below(queued->bytes, byte_limit(limits, needs_slot), extra.bytes);
    return fits ? queue_account(needs_slot) : ACCOUNT_REFUSED;
}

enum account allowance_queue(bool needs_slot, bool urgent)
{
    return !urgent ? queue_account(needs_slot) : needs_slot ? ACCOUNT_URGENT : ACCOUNT_URGENT_QOS0;
}

enum account allowance_place_for(const struct allowance *allowance, const struct session_limits *limits,
                                 bool needs_slot, bool urgent)
{
    if (!urgent)
        return allowance_place(allowance, limits, needs_slot);
    struct allowance own = {0};
    own.accounts[ACCOUNT_SOCKET] = allowance->accounts[ACCOUNT_SOCKET];
    own.accounts[ACCOUNT_WINDOW] = allowance->accounts[ACCOUNT_WINDOW];
    own.accounts[ACCOUNT_QUEUE] = allowance->accounts[ACCOUNT_URGENT];
    own.accounts[ACCOUNT_QUEUE_QOS0] = allowance->accounts[ACCOUNT_URGENT_QOS0];
    enum account account = allowance_place(&own, limits, needs_slot);
    return account == queue_account(needs_slot) ? allowance_queue(needs_slot, true) : account;
}

void allowance_charge(struct allowance *allowance, enum account account, uint64_t bytes)
{
    allowance->accounts[account].messages++;
    allowance->accounts[account].bytes += bytes;
}

void allowance_refund(struct allowance *allowance, enum account account, uint64_t bytes)
{
    struct tally *load = &allowance->accounts[account];
    load->messages--;
    load->bytes -= bytes;
    if (account == ACCOUNT_QUEUE || account == ACCOUNT_QUEUE_QOS0) {
        struct tally *held = &allowance->held[account == ACCOUNT_QUEUE];
        if (held->messages > load->messages)
            *held = *load;
    }
}

static bool half_full(const struct allowance *allowance, const struct session_limits *limits, bool needs_slot)
{
    const struct tally *queued = &allowance->accounts[queue_account(needs_slot)];
    return !below(2 * queued->messages, limits->queued_messages, 0) ||
           !below(2 * queued->bytes, byte_limit(limits, needs_slot), 0);
}

bool allowance_running_out(const struct allowance *allowance, const struct session_limits *limits)
{
    return half_full(allowance, limits, false) || half_full(allowance, limits, true);
}

void allowance_excuse_held(struct allowance *allowance)
{
    allowance->held[false] = allowance->accounts[ACCOUNT_QUEUE_QOS0];
    allowance->held[true] = allowance->accounts[ACCOUNT_QUEUE];
}
