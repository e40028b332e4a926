/* How bridges share the disk and the memory.
 *
 * Half of the disk is promised to them in equal shares. Beyond its share a bridge may take what is not promised to
 * others, but for a last part that is left for bridges to come. */
#include "outbox/host/outlet.h"

#define PROMISED_PART 2
#define LAST_PART 16
/* Adding up the promises visits every bridge. */
#define PROMISES_LAST (20 * MILLISECOND)
/* The parts of memory_budget for messages that are kept ready to send, and for those that are being sent. */
#define READY_PART 4
#define SENDING_PART 2
#define SENDING_MIN_BYTES (256 << 10)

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

bool outlet_has_room(const struct outlet *outlet, uint64_t bytes)
{
    struct lanes *lanes = outlet->lanes;
    const struct outbox *outbox = &outlet->keeper.outbox;
    uint64_t room = scribe_room_bytes(lanes->scribe), limit = scribe_limit_bytes(lanes->scribe);
    bool within_share = outbox->all.bytes + bytes <= share_bytes(lanes);
    if (room <= bytes || !scribe_can_index(lanes->scribe, outbox->all.bytes < outbox->live_bytes))
        return false;
    if (within_share || outbox->all.messages == 0 || room - bytes >= limit / PROMISED_PART + limit / LAST_PART)
        return true;
    uint64_t others = HASH_CNT(by_id, lanes->outlets->by_id) > 1 ? promised_bytes(lanes) : 0;
    return room - bytes >= most(others, limit / LAST_PART);
}

bool outlet_can_spare(const struct outlet *outlet, size_t bytes, bool needed)
{
    const struct memory *memory = outlet->lanes->memory;
    const struct scribe *scribe = outlet->lanes->scribe;
    uint64_t messages = memory->bridge_bytes - scribe->state.bytes - scribe->charged_bytes + bytes;
    if (!needed)
        return messages < memory->budget.budget_bytes / READY_PART &&
               memory_used(memory) + bytes < memory->budget.spill_bytes;
    /* What waits to be written may be waiting for the room that sending makes. */
    messages -= least(messages, journal_status(scribe->journal)->pending_bytes);
    return messages < most(memory->budget.budget_bytes / SENDING_PART, SENDING_MIN_BYTES);
}
