/* One message may have more outputs than a subscriber's queue holds, or than one turn of the loop has time for. The
 * rest of them wait here, and the message stays in its intake until the last has gone. */
#include <utlist.h>

#include "transform/host/transform.h"

void remainder_keep(struct task *task, struct span outputs)
{
    struct transforms *transforms = task->intake->transforms;
    size_t bytes = sizeof(struct remainder) + outputs.bytes;
    struct remainder *remainder = outboxes_can_spare(transforms->lanes, bytes, NEED_TO_GO_ON) ? malloc(bytes) : NULL;
    if (!remainder) {
        while (outputs.bytes > 0)
            outputs = task_emit(task, outputs);
        return;
    }
    *remainder = (struct remainder){task, {remainder->data, outputs.bytes}, .bytes = bytes};
    memcpy(remainder->data, outputs.at, outputs.bytes);
    transforms->lanes->memory->bridge_bytes += bytes;
    DL_APPEND(transforms->remainders, remainder);
    task_hold_up_flow(task);
}

/* One that cannot go on is put back, and later run again whole. */
static void resume(struct transforms *transforms, struct remainder *remainder, bool can)
{
    struct task *task = remainder->task;
    outbox_sliced(&task->intake->keeper.outbox, task->parcel);
    if (!can) {
        task_put_back(task);
        free(task);
    } else if ((remainder->outputs = task_emit(task, remainder->outputs)).bytes > 0) {
        task_hold_up_flow(task);
        return;
    }
    transforms->lanes->memory->bridge_bytes -= remainder->bytes;
    DL_DELETE(transforms->remainders, remainder); // NOLINT(clang-analyzer-core.NullDereference): the list holds it
    free(remainder);
}

bool remainders_resume(struct transforms *transforms, duration_t most_time)
{
    struct remainder *remainder, *next;
    if (transforms->remainders)
        transforms->yields_at = lanes_read_clock(transforms->lanes) + most_time;
    DL_FOREACH_SAFE (transforms->remainders, remainder, next) {
        if (remainder->task->parcel->flow->held)
            continue;
        resume(transforms, remainder, intake_can_emit(remainder->task->intake));
        if (transforms->lanes->now >= transforms->yields_at)
            break;
    }
    for (remainder = transforms->remainders; remainder; remainder = remainder->next)
        if (!remainder->task->parcel->flow->held) // NOLINT(clang-analyzer-unix.Malloc): a freed one has left the list
            return true;
    return false;
}

void remainders_put_back(struct transforms *transforms)
{
    while (transforms->remainders)
        resume(transforms, transforms->remainders, false); // NOLINT(clang-analyzer-unix.Malloc): likewise
}
