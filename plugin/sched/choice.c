#include "sched/choice.h"

/* The link would idle for this part of the time if it waited for the window to take all small messages first.
 * On `burst-far`'s satellite link, waiting made large messages 1.6 times as late. */
#define TOLERABLE_IDLENESS 0.15

const char *wait_reason_name(enum wait_reason reason)
{
    static const char *const names[WAIT_REASON_COUNT] = {
        [WAIT_NONE] = "none",     [WAIT_OFFLINE] = "offline", [WAIT_CONGESTION] = "congestion",
        [WAIT_PROBE] = "probe",   [WAIT_SITE] = "site",       [WAIT_WINDOW] = "window",
        [WAIT_SOCKET] = "socket", [WAIT_ORDER] = "order",     [WAIT_SPOOL] = "spool",
    };
    return names[reason];
}

static enum wait_reason hold_reason(const struct situation *at, const struct queue_entry *large, instant_t *until)
{
    if (at->probe_awaited_until > at->now && at->settings.policy != &policy_none) {
        *until = earlier(*until, at->probe_awaited_until);
        return WAIT_PROBE;
    }
    struct policy_question question = {
        .bytes = large->bytes,
        .waiting_since = large->queued_at,
        .small_per_s = at->small_per_s,
    };
    struct policy_decision decision = policy_decide(&at->settings, at->link, &question, at->now);
    if (!decision.hold)
        return WAIT_NONE;
    *until = earlier(*until, decision.until);
    return WAIT_CONGESTION;
}

/* On a long path small messages alone can fill the in-flight window, while the link is nearly empty. */
static bool window_is_scarce(const struct situation *at, const struct queue_entry *small,
                             const struct queue_entry *large)
{
    return small && small->needs_slot && large->needs_slot && at->limits.window_messages > 2 &&
           at->queue->load[LANE_SMALL].messages > 1 &&
           at->small_per_s * to_seconds(link_round_trip(at->link, 0)) >
               TOLERABLE_IDLENESS * (double)at->limits.window_messages;
}

/* The last two slots go to a large message and the small one after it, until small ones are overdue themselves. */
static bool leaves_its_slot(const struct situation *at, const struct queue_entry *small)
{
    return at->free_slots <= 2 && at->queue->small_bytes_since_large > 0 &&
           at->now - small->queued_at <= at->settings.max_hold;
}

struct choice choose(const struct situation *at)
{
    struct choice choice = {WAIT_ORDER, false, queue_next_small(at->queue, at->free_slots > 0), NEVER};
    const struct queue_entry *large = queue_next_large(at->queue);
    if (!large)
        return choice;
    instant_t overdue_at = large->queued_at + at->settings.max_hold + 1;
    bool overdue = at->now >= overdue_at;
    bool yields = window_is_scarce(at, choice.small, large) && leaves_its_slot(at, choice.small);
    if (choice.small && !yields && !queue_large_has_turn(at->queue, large, choice.small, overdue))
        return choice;

    if (!overdue)
        choice.until = overdue_at;
    choice.pressing = large->sequence <= at->released_through || allowance_running_out(at->allowance, &at->limits);
    if (at->large_in_socket)
        choice.large_waits = WAIT_SOCKET;
    else
        choice.large_waits = overdue || choice.pressing ? WAIT_NONE : hold_reason(at, large, &choice.until);

    int reserved_slots = !overdue && at->limits.window_messages > 1;
    if (choice.large_waits == WAIT_NONE && large->needs_slot && at->free_slots <= reserved_slots)
        choice.large_waits = WAIT_WINDOW;
    if (yields && (choice.large_waits == WAIT_SOCKET || choice.large_waits == WAIT_WINDOW)) {
        choice.until = earlier(choice.until, choice.small->queued_at + at->settings.max_hold + 1);
        choice.small = NULL;
    }
    return choice;
}
