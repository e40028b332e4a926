#include "sched/choice.h"

/* The link would idle for this part of the time if it waited for the window to take all small messages first.
 * On `burst-far`'s satellite link, waiting made large messages 1.6 times as late. */
#define TOLERABLE_IDLENESS 0.15
/* However fast a link looks, it is not idle if the large lane stands still this long. */
#define LONGEST_STANDSTILL (100 * MILLISECOND)
/* Gigabit Ethernet's payload. Loopback reports far more, which says nothing of how fast a client takes it in. */
#define FASTEST_BYTES_PER_S 117e6
/* Bounds the work of one choice. With more than this ahead, the whole lane is taken to be. */
#define MOST_COUNTED 64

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

double time_to_send_s(const struct situation *at, uint64_t bytes, uint64_t slots)
{
    uint64_t window = at->limits.window_messages, free_slots = (uint64_t)at->free_slots;
    uint64_t round_trips = slots && slots >= free_slots ? 1 + (slots - free_slots) / (window ? window : 1) : 0;
    return (double)bytes / fmin(at->speed.bytes_per_s, FASTEST_BYTES_PER_S) +
           (double)round_trips * to_seconds(at->speed.round_trip);
}

/* What `follower` waits, if the large messages from `large` on go first. */
static double wait_behind_s(const struct situation *at, const struct queue_entry *large,
                            const struct queue_entry *follower)
{
    struct tally ahead = {0};
    uint64_t slots = follower->needs_slot;
    for (; large && large->sequence < follower->sequence; large = large->next) {
        if (ahead.messages == MOST_COUNTED) {
            ahead = at->queue->load[LANE_LARGE];
            slots = slots * ahead.messages / MOST_COUNTED;
            break;
        }
        gain(&ahead, (struct tally){1, large->bytes});
        slots += large->needs_slot;
    }
    return time_to_send_s(at, ahead.bytes, slots);
}

static instant_t patience_ends(const struct situation *at, const struct queue_entry *large)
{
    instant_t since = later(large->queued_at, at->connected_at);
    return earlier(since + earlier(PATIENCE, at->settings.max_hold),
                   later(since, at->large_sent_at) + LONGEST_STANDSTILL);
}

/* The one rule for overtaking: a message stays behind while the link should make that a brief wait, and does. */
static bool stays_behind(const struct situation *at, const struct queue_entry *large,
                         const struct queue_entry *follower)
{
    return follower && follower->sequence > large->sequence && at->speed.bytes_per_s > 0 &&
           at->now < patience_ends(at, large) && wait_behind_s(at, large, follower) < to_seconds(BRIEF_WAIT);
}

static instant_t overdue_at(const struct situation *at, const struct queue_entry *large)
{
    return large->queued_at + at->settings.max_hold + 1;
}

static bool lacks_slot(const struct situation *at, const struct queue_entry *large)
{
    int reserved_slots = at->now < overdue_at(at, large) && at->limits.window_messages > 1;
    return large->needs_slot && at->free_slots <= reserved_slots;
}

/* The head of the large lane, or one at QoS 0 that need not wait with it. */
static struct queue_entry *next_large(const struct situation *at, instant_t *until)
{
    struct queue_entry *head = queue_next_large(at->queue);
    struct queue_entry *qos0 = !head || lacks_slot(at, head) ? queue_next_large_qos0(at->queue) : NULL;
    if (!head || !qos0)
        return head ? head : qos0;
    if (at->free_slots > 0 && stays_behind(at, head, qos0)) {
        *until = patience_ends(at, head);
        return head;
    }
    if (at->now < overdue_at(at, head))
        *until = overdue_at(at, head);
    return qos0;
}

struct choice choose(const struct situation *at)
{
    struct choice choice = {WAIT_ORDER, .small = queue_next_small(at->queue, at->free_slots > 0), .until = NEVER};
    const struct queue_entry *large = choice.large = next_large(at, &choice.until);
    if (!large)
        return choice;
    bool overdue = at->now >= overdue_at(at, large);
    /* In stock too, QoS 0 passes what waits for a full window. */
    bool in_order = (at->free_slots > 0 || !large->needs_slot) && stays_behind(at, large, choice.small);
    bool yields = window_is_scarce(at, choice.small, large) && leaves_its_slot(at, choice.small);
    if (choice.small && !in_order && !yields && !queue_large_has_turn(at->queue, large, choice.small, overdue))
        return choice;

    if (!overdue)
        choice.until = earlier(choice.until, overdue_at(at, large));
    choice.pressing =
        overdue || large->sequence <= at->released_through || allowance_running_out(at->allowance, &at->limits);
    /* Until an ack has come, a fast link may only be the hop to a proxy. A backlog risks one message on it. */
    bool on_trial = in_order && at->first_ack_awaited && large->queued_at < at->connected_at;
    /* Those that pass it could keep the socket full for good. */
    if (on_trial || (at->large_in_socket && !(overdue && large->was_passed)))
        choice.large_waits = WAIT_SOCKET;
    else
        choice.large_waits = choice.pressing ? WAIT_NONE : hold_reason(at, large, &choice.until);

    if (choice.large_waits == WAIT_NONE && lacks_slot(at, large))
        choice.large_waits = WAIT_WINDOW;
    if (in_order && choice.large_waits != WAIT_CONGESTION) {
        choice.until = earlier(choice.until, patience_ends(at, large));
        choice.small = NULL;
    } else if (yields && (choice.large_waits == WAIT_SOCKET || choice.large_waits == WAIT_WINDOW)) {
        choice.until = earlier(choice.until, choice.small->queued_at + at->settings.max_hold + 1);
        choice.small = NULL;
    }
    return choice;
}
