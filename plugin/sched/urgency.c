#include "sched/urgency.h"

#include "base/numbers.h"

/* Where the window is what limits a link, each kept slot costs the others that much. */
#define KEPT_PART 16
#define MOST_KEPT_SLOTS 16
/* The alarms of an outage, 256 or fewer if they are long, go in one piece. */
#define BURST_BYTES (64 << 10)
#define LEAST_BURST_CHARGE 256
#define BYTES_SENT_PER_BYTE_OWED 3

uint32_t urgent_slots(uint64_t window_messages)
{
    return window_messages > 1 ? (uint32_t)least(most(window_messages / KEPT_PART, 1), MOST_KEPT_SLOTS) : 0;
}

int urgency_other_slots(const struct urgency *urgency, uint32_t kept_slots, int free_slots)
{
    int unused = (int)(kept_slots - least(kept_slots, urgency->in_flight));
    return free_slots > unused ? free_slots - unused : 0;
}

static int64_t cost_of(const struct queue_entry *entry)
{
    return (int64_t)entry->bytes + HEADER_BYTES;
}

/* A backlog that waited for this connection is not an idle link's. */
static bool all_leave_soon(const struct situation *at, instant_t until)
{
    const struct tally *load = at->queue->load;
    instant_t oldest = earlier(queue_oldest(at->queue, LANE_SMALL), queue_oldest(at->queue, LANE_LARGE));
    if (at->speed.bytes_per_s <= 0 || at->now >= until || oldest < at->connected_at || at->now - oldest >= PATIENCE)
        return false;
    uint64_t slots = load[LANE_SMALL].messages + load[LANE_LARGE].messages - at->queue->qos0_messages;
    return time_to_send_s(at, load[LANE_SMALL].bytes + load[LANE_LARGE].bytes, slots) < to_seconds(BRIEF_WAIT);
}

enum urgent_turn urgency_turn(const struct urgency *urgency, const struct situation *at,
                              const struct queue_entry *urgent, instant_t *until)
{
    /* In stock too, QoS 0 passes what waits for a full window. */
    bool passes_window = !urgent->needs_slot && at->free_slots == 0;
    const struct queue_entry *small = queue_next_small(at->queue, !passes_window), *large = at->queue->large;
    if (large && large->needs_slot && passes_window)
        large = queue_next_large_qos0(at->queue);
    if (!small && !large)
        return URGENT_GOES;
    if (all_leave_soon(at, urgent->queued_at + BRIEF_WAIT)) {
        *until = urgent->queued_at + BRIEF_WAIT;
        bool follows = (small && small->sequence < urgent->sequence) || (large && large->sequence < urgent->sequence);
        return follows ? URGENT_IN_LINE : URGENT_GOES;
    }
    bool overdue = urgency->passing_since && urgency->owed_bytes > 0 &&
                   at->now - later(urgency->passing_since, at->connected_at) > at->settings.max_hold;
    return overdue || urgency->owed_bytes >= cost_of(small ? small : large) ? URGENT_YIELDS : URGENT_GOES;
}

void urgency_sent(struct urgency *urgency, const struct queue *queue, const struct queue_entry *entry, instant_t now)
{
    uint64_t waiting = queue->load[LANE_SMALL].messages + queue->load[LANE_LARGE].messages;
    urgency->in_flight += entry->urgent && entry->needs_slot;
    if (queue->urgent_messages == 0 || queue->urgent_messages == waiting) {
        *urgency = (struct urgency){.in_flight = urgency->in_flight};
    } else if (!entry->urgent) {
        /* What is left over is from a time when the others could not go, and is not made up for. */
        int64_t left_bytes = urgency->owed_bytes - cost_of(entry);
        urgency->owed_bytes = left_bytes < BURST_BYTES ? left_bytes : BURST_BYTES;
        urgency->passing_since = now;
    } else if (urgency->burst_bytes < BURST_BYTES) {
        urgency->burst_bytes += most((uint64_t)cost_of(entry), LEAST_BURST_CHARGE);
        urgency->passing_since = urgency->passing_since ? urgency->passing_since : now;
    } else {
        urgency->owed_bytes += cost_of(entry) / BYTES_SENT_PER_BYTE_OWED;
    }
}
