/* How bridges share the disk and the memory.
 *
 * Half of the disk is promised to them in equal shares. Beyond its share a bridge may take what is not promised to
 * others, but for a last part that is left for bridges to come. Large messages stop a part earlier than
 * small ones. Urgent ones have a part of the share to themselves, even if others have gone past the limit. */
#include "outbox/flow.h"
#include "outbox/host/outlet.h"

#define PROMISED_PART 2
#define LAST_PART 16
/* Of a share, which makes a sixteenth of the disk for all bridges. */
#define KEPT_PART 8
/* On a connected bridge that is full, other publishers' messages may add this much before one of them is paused. */
#define GRACE_MIN_BYTES (32 << 10)
#define GRACE_MAX_BYTES (1 << 20)
/* Adding up the promises visits every bridge. */
#define PROMISES_LAST (20 * MILLISECOND)
/* The parts of memory_budget for messages that are kept ready to send, and for those that are being sent. */
#define READY_PART 4
#define SENDING_PART 2
#define SENDING_MIN_BYTES (256 << 10)
/* Of that, for urgent messages on top of it. */
#define URGENT_PART 4

static uint64_t share_bytes(const struct lanes *lanes)
{
    uint64_t count = HASH_CNT(by_id, lanes->outlets->by_id);
    return scribe_limit_bytes(lanes->scribe) / PROMISED_PART / (count ? count : 1);
}

static uint64_t promised_bytes(struct lanes *lanes)
{
    struct outlets *outlets = lanes->outlets;
    if (lanes->now < outlets->promises_last_until)
        return outlets->promised_bytes;
    uint64_t share = share_bytes(lanes);
    outlets->promised_bytes = 0;
    for (const struct outlet *each = outlets->by_id; each; each = each->by_id.next)
        outlets->promised_bytes += share - least(share, each->keeper.outbox.all.bytes);
    outlets->promises_last_until = lanes->now + PROMISES_LAST;
    return outlets->promised_bytes;
}

/* Beyond its share it must leave `kept_bytes` as well. */
static bool fits(const struct outlet *outlet, uint64_t bytes, uint64_t kept_bytes)
{
    struct lanes *lanes = outlet->lanes;
    const struct outbox *outbox = &outlet->keeper.outbox;
    uint64_t room = scribe_room_bytes(lanes->scribe), limit = scribe_limit_bytes(lanes->scribe);
    bool within_share = outbox->all.bytes + bytes <= share_bytes(lanes);
    if (room <= bytes || !scribe_can_index(lanes->scribe, outbox->all.bytes < outbox->live_bytes))
        return false;
    if (within_share || outbox->all.messages == 0 ||
        room - bytes >= limit / PROMISED_PART + limit / LAST_PART + kept_bytes)
        return true;
    uint64_t others = HASH_CNT(by_id, lanes->outlets->by_id) > 1 ? promised_bytes(lanes) : 0;
    return room - bytes >= most(others, limit / LAST_PART) + kept_bytes;
}

static uint64_t kept_bytes(const struct lanes *lanes)
{
    return share_bytes(lanes) / KEPT_PART;
}

bool outlet_has_room(const struct outlet *outlet, uint64_t bytes)
{
    return fits(outlet, bytes, kept_bytes(outlet->lanes));
}

static bool has_room_for(const struct outlet *outlet, const struct arrival *arrival, uint64_t bytes)
{
    const struct outbox *outbox = &outlet->keeper.outbox;
    struct tally urgent = outbox->waiting[FLOW_URGENT];
    if (arrival->urgent && urgent.bytes + bytes <= kept_bytes(outlet->lanes) &&
        scribe_can_index(outlet->lanes->scribe, true))
        return true;
    return fits(outlet, bytes, arrival->large ? kept_bytes(outlet->lanes) : 0);
}

/* Whoever fills the bridge soon goes past this, and is paused. The mark then moves, so that the others are not. */
static bool is_within_grace(struct outlet *outlet, const struct arrival *arrival, uint64_t bytes)
{
    const struct outbox *outbox = &outlet->keeper.outbox;
    const struct flow *flow = flow_find(outbox, arrival->key);
    uint64_t grace_bytes = least(most(kept_bytes(outlet->lanes) / 2, GRACE_MIN_BYTES), GRACE_MAX_BYTES);
    bool quiet = (flow ? waiting_in(flow).bytes : 0) + bytes <= outbox->live_flow_bytes;
    if (!outlet->full_at_bytes)
        outlet->full_at_bytes = most(outbox->all.bytes, 1);
    if (arrival->large && !quiet)
        return false;
    return outbox->all.bytes + bytes <= outlet->full_at_bytes + grace_bytes + (quiet ? grace_bytes / 2 : 0);
}

void outlet_count_shed(struct outlet *outlet)
{
    uint64_t count = outlet->keeper.outbox.shed_messages;
    outlet->keeper.outbox.shed_messages = 0;
    outlet_count_discards(outlet, DISCARD_OVERFLOW, count);
}

/* For no one knows how long. */
static bool is_held_back(const struct outlet *outlet)
{
    return !outlet->keeper.outbox.online || outlet->keeper.outbox.pauses || outlet->session->rationed;
}

bool outlet_make_room(struct outlet *outlet, const struct mosquitto_entry_info *info, const struct arrival *arrival,
                      size_t sent_bytes)
{
    struct lanes *lanes = outlet->lanes;
    struct outbox *outbox = &outlet->keeper.outbox;
    bool flows_freely = outbox->online && outbox->all.bytes < outbox->live_bytes + sent_bytes;
    /* Another bridge may have paid for the one copy. */
    const struct body *shared = publish_of(lanes, info->msg)->body;
    uint64_t bytes = info->msg->payloadlen;
    if (flows_freely || has_room_for(outlet, arrival, shared && shared->references > 1 ? 0 : bytes))
        return true;

    /* Only a connected bridge can have its publishers paused. That loses nothing, unless the operator prefers to. */
    bool pauses = info->qos > 0 && !is_held_back(outlet) && lanes->memory->options.overflow != OVERFLOW_DROP;
    struct session *publisher = pauses ? publisher_of(info->msg) : NULL;
    bool is_paused = publisher && publisher->memory->pressure.causes & CAUSE_SPOOL;
    if (!pauses || arrival->keep_newest) {
        bool made_way =
            outbox_make_way(outbox, arrival, bytes + strlen(info->msg->topic) + packed_bytes(info->msg->properties));
        outlet_count_shed(outlet);
        if (made_way)
            return true;
    }
    if (outbox->online && is_within_grace(outlet, arrival, bytes) && !is_paused)
        return true;
    if (!pauses)
        return false;
    if (publisher)
        memory_pause_for_bridge(publisher, outlet);
    outlet->has_paused_publishers = true;
    outlet->full_at_bytes = most(outlet->full_at_bytes, outbox->all.bytes + bytes);
    return true;
}

bool outlet_can_spare(const struct outlet *outlet, size_t bytes, enum need need)
{
    return outboxes_can_spare(outlet->lanes, bytes, need);
}

bool outboxes_can_spare(const struct lanes *lanes, size_t bytes, enum need need)
{
    const struct memory *memory = lanes->memory;
    const struct scribe *scribe = lanes->scribe;
    uint64_t messages = memory->bridge_bytes - scribe->state.bytes - scribe->charged_bytes + bytes;
    if (need == NEED_USEFUL)
        return messages < memory->budget.budget_bytes / READY_PART &&
               memory_used(memory) + bytes < memory->budget.spill_bytes;
    /* What waits to be written may be waiting for the room that sending makes. */
    messages -= least(messages, journal_status(scribe->journal)->pending_bytes);
    uint64_t sending_bytes = most(memory->budget.budget_bytes / SENDING_PART, SENDING_MIN_BYTES);
    return messages < sending_bytes + (need == NEED_URGENT ? sending_bytes / URGENT_PART : 0);
}
